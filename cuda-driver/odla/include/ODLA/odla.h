/* The header that ODLA programs include. libcuda_odla provides the memory API alone. */
#include "odla_memory.h"
