typedef unsigned long long u64;

__device__ inline u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Stands in for work of a known length. At the end it passes the first byte on, if there is an
// output, so that the host can check that the work ran after its input had arrived.
extern "C" __global__ void bench_spin(u64 duration, const char* input, char* output) {
    u64 start = nanoseconds();
    while (nanoseconds() - start < duration) {}
    if (output) *output = *input;
}
