/* The OpenGL types that the driver's signatures name. */
typedef unsigned int GLenum;
typedef unsigned int GLuint;
