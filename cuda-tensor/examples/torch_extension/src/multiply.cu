extern "C" __global__ void multiply(float* product, const float* x, const float* y, size_t len) {
    size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
    if (i < len) product[i] = x[i] * y[i];
}
