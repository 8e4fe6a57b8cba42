/* What `cuda_sys::nvrtc` is generated from. */
#include <nvrtc.h>
