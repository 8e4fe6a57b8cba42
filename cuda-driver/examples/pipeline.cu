// Makes the negative of an RGBA image, and leaves its alpha as it is.
extern "C" __global__ void pipeline_invert(unsigned* pixels, unsigned long long len) {
    unsigned long long i = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) pixels[i] ^= 0x00ffffff;
}
