// NVRTC itself declares size_t and ptrdiff_t.
#pragma once

#ifndef NULL
#define NULL 0
#endif
