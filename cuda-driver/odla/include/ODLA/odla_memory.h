/* The ODLA memory API on an NVIDIA GPU. Link with -lcuda_odla.
 *
 * The first call that needs the driver starts it. All memory is on device 0, in its primary
 * context. Any thread may call any function. Sizes are bytes.
 */
#ifndef CUDA_ODLA_MEMORY_H
#define CUDA_ODLA_MEMORY_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef size_t odla_size_t;
typedef void odla_void;

typedef enum {
  ODLA_SUCCESS = 0,
  ODLA_DL_ERROR = 1,      /* no usable CUDA driver could be loaded */
  ODLA_INVALID_PARAM = 3, /* an argument is wrong, and nothing was changed */
  ODLA_MEM_ERROR = 4,     /* out of device or pinned memory */
  ODLA_FAILURE = 14       /* anything else, such as no device or a device fault */
} odla_status;

typedef enum {
  ODLA_MEMCPY_H2H = 0,
  ODLA_MEMCPY_H2D = 1,
  ODLA_MEMCPY_D2H = 2,
  ODLA_MEMCPY_D2D = 3
} odla_memcpy_type;

/* Allocates device memory that holds arbitrary bytes. *ptr is NULL for a size of 0, or on an error. */
odla_status odla_AllocateDeviceMemory(void **ptr, size_t size);

/* Waits for the device, and frees what odla_AllocateDeviceMemory gave. NULL is allowed. */
odla_status odla_FreeDeviceMemory(void *ptr);

/* Allocates zeroed, pinned host memory. *ptr is NULL for a size of 0, or on an error. */
odla_status odla_AllocateHostMemory(void **ptr, size_t size);

/* Waits for the device, and frees what odla_AllocateHostMemory gave. NULL is allowed. */
odla_status odla_FreeHostMemory(void *ptr);

/* Copies, and returns when the copy is complete. With a size of 0 the pointers may be NULL.
 * Only ODLA_MEMCPY_H2H allows the ranges to overlap. */
odla_status odla_CopyMemory(void *dst, const void *src, size_t size, odla_memcpy_type type);

#ifdef __cplusplus
}
#endif

#endif
