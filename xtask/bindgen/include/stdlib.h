/* Stands in for the C library, so that the bindings do not depend on the machine. */
typedef __SIZE_TYPE__ size_t;
