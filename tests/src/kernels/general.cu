typedef unsigned long long u64;

__device__ inline u64 element() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

extern "C" __global__ void test_add(float* sum, const float* a, const float* b, u64 len) {
    u64 i = element();
    if (i < len) sum[i] = a[i] + b[i];
}

extern "C" __global__ void test_scale(float* data, float factor, u64 len) {
    u64 i = element();
    if (i < len) data[i] *= factor;
}

extern "C" __global__ void test_increment(unsigned* data, u64 len) {
    u64 i = element();
    if (i < len) data[i] += 1;
}

extern "C" __global__ void test_spin(u64 duration) {
    u64 start = nanoseconds();
    while (nanoseconds() - start < duration) {}
}

extern "C" __global__ void test_sm_ids(unsigned* ids) {
    unsigned id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    if (threadIdx.x == 0) ids[blockIdx.x] = id;
}

extern "C" __global__ void test_trap() { __trap(); }
