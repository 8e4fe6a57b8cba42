// Kernels that use textures and surfaces. Each block handles the texel of its own position.

typedef unsigned long long Handle;

__device__ unsigned position() {
    return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

extern "C" __global__ void texels_fetch(unsigned* out, Handle texture) {
    out[position()] = tex1Dfetch<unsigned>(texture, blockIdx.x);
}

extern "C" __global__ void texels_1d(unsigned* out, Handle texture) {
    out[position()] = tex1D<unsigned>(texture, blockIdx.x + 0.5f);
}

extern "C" __global__ void texels_2d(unsigned* out, Handle texture) {
    out[position()] = tex2D<unsigned>(texture, blockIdx.x + 0.5f, blockIdx.y + 0.5f);
}

extern "C" __global__ void texels_3d(unsigned* out, Handle texture) {
    out[position()] = tex3D<unsigned>(texture, blockIdx.x + 0.5f, blockIdx.y + 0.5f, blockIdx.z + 0.5f);
}

extern "C" __global__ void texels_layered(unsigned* out, Handle texture) {
    out[position()] = tex2DLayered<unsigned>(texture, blockIdx.x + 0.5f, blockIdx.y + 0.5f, blockIdx.z);
}

// For normalized coordinates.
extern "C" __global__ void texels_level(unsigned* out, Handle texture, unsigned level) {
    const float x = (blockIdx.x + 0.5f) / gridDim.x, y = (blockIdx.y + 0.5f) / gridDim.y;
    out[position()] = tex2DLod<unsigned>(texture, x, y, level);
}

extern "C" __global__ void texels_sample(float* out, Handle texture, const float2* at) {
    out[position()] = tex2D<float>(texture, at[position()].x, at[position()].y);
}

extern "C" __global__ void texels_add_position(Handle surface) {
    const unsigned x = blockIdx.x * sizeof(unsigned);
    surf2Dwrite(surf2Dread<unsigned>(surface, x, blockIdx.y) + position(), surface, x, blockIdx.y);
}
