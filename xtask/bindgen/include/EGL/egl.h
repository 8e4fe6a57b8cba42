/* The EGL types that the driver's signatures name. */
typedef int EGLint;
