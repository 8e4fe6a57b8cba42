/* What bindgen reads. Other APIs' objects are opaque: the driver only takes pointers to them. */
#include <cuda.h>
#include <cudaProfiler.h>

/* Declares cuWGLGetDevice. After cuda.h, where it would change the calling convention's spelling. */
#define _WIN32
#include <cudaGL.h>
#undef _WIN32

#include <cudaEGL.h>

typedef uint32_t VdpDevice;
typedef uint32_t VdpOutputSurface;
typedef uint32_t VdpVideoSurface;
typedef int VdpGetProcAddress(VdpDevice device, uint32_t function_id, void **function_pointer);
#include <cudaVDPAU.h>

typedef struct IDXGIAdapter IDXGIAdapter;
typedef struct IDirect3DDevice9 IDirect3DDevice9;
typedef struct IDirect3DResource9 IDirect3DResource9;
typedef struct IDirect3DVertexBuffer9 IDirect3DVertexBuffer9;
typedef struct ID3D10Device ID3D10Device;
typedef struct ID3D10Resource ID3D10Resource;
typedef struct ID3D11Device ID3D11Device;
typedef struct ID3D11Resource ID3D11Resource;
#include <cudaD3D9.h>
#include <cudaD3D10.h>
#include <cudaD3D11.h>
