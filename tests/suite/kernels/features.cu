typedef unsigned long long u64;

__device__ unsigned counter = 5;
__constant__ float table[4] = {1, 2, 3, 4};
__managed__ int tally = 40;

extern "C" __global__ void features_count() { counter += 1; }

extern "C" __global__ void features_tally() { tally += 2; }

extern "C" __global__ void features_table(float* copy) { copy[threadIdx.x] = table[threadIdx.x]; }

struct Job {
    float* to;
    const float* from;
    u64 len;
};

extern "C" __global__ void features_job(Job job) {
    if (threadIdx.x < job.len) job.to[threadIdx.x] = job.from[threadIdx.x];
}

extern "C" __global__ void features_widths(
    unsigned char a, double* sum, short b, float c, u64 d, signed char e, double f, int g) {
    *sum = (double)a + b + c + d + e + f + g;
}

// Writes its grid, its block, and the size of its dynamic shared memory, whose last byte it uses.
extern "C" __global__ void features_shape(unsigned* shape) {
    extern __shared__ volatile unsigned char room[];
    if (blockIdx.x | blockIdx.y | blockIdx.z | threadIdx.x | threadIdx.y | threadIdx.z) return;
    unsigned bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    if (bytes) room[bytes - 1] = 1;
    unsigned values[7] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z, bytes};
    for (int i = 0; i < 7; i++) shape[i] = values[i];
}

// Each block waits for all the others, which ends only if they all run at once.
extern "C" __global__ void features_meet(unsigned* arrived) {
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (atomicAdd(arrived, 0) < gridDim.x) {}
    }
    __syncthreads();
}
