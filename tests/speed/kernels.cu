// Kernels of the usual kinds, for square matrices whose side `n` is a multiple of 256.

#define KERNEL(name) extern "C" __global__ void name(float* out, const float* in, int n)

KERNEL(elementwise) {
    int i = blockIdx.x * 256 + threadIdx.x;
    out[i] = 2 * in[i] + 1;
}

KERNEL(transpose) {
    __shared__ float tile[16][17];
    int x = threadIdx.x % 16, y = threadIdx.x / 16;
    int left = blockIdx.x % (n / 16) * 16, top = blockIdx.x / (n / 16) * 16;
    tile[y][x] = in[(top + y) * n + left + x];
    __syncthreads();
    out[(left + y) * n + top + x] = tile[x][y];
}

KERNEL(softmax) {
    __shared__ float sums[8];
    int i = blockIdx.x * 256 + threadIdx.x;
    float power = expf(in[i]), sum = power;
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    sum = 0;
    for (int warp = 0; warp < 8; warp++) sum += sums[warp];
    out[i] = power / sum;
}

KERNEL(product) {
    __shared__ float a[16][16], b[16][16];
    int x = threadIdx.x % 16, y = threadIdx.x / 16;
    int column = blockIdx.x % (n / 16) * 16 + x, row = blockIdx.x / (n / 16) * 16 + y;
    float sum = 0;
    for (int start = 0; start < n; start += 16) {
        a[y][x] = in[row * n + start + x];
        b[y][x] = in[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
        __syncthreads();
    }
    out[row * n + column] = sum;
}
