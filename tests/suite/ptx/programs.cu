// arch: compute_70
// Right kernels of the kinds that people write. The emulator must run them and find no fault.

#define KERNEL(name) extern "C" __global__ void name(int* out, const int* in, int n)

__device__ __forceinline__ int thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

struct Range {
    char valid;
    int least, most;
    double mean;
};

__device__ __noinline__ Range widen(Range range, const int* values, int count) {
    for (int i = 0; i < count; i++) {
        range.least = min(range.least, values[i]);
        range.most = max(range.most, values[i]);
    }
    range.mean = (range.least + range.most) / 2.0;
    return range;
}

// One function reads global, shared and local memory through generic pointers.
KERNEL(calls) {
    __shared__ int staged[64];
    int own[4];
    for (int i = 0; i < 4; i++) own[i] = 1000 * i + thread();
    staged[threadIdx.x] = -thread();
    __syncthreads();
    Range range = widen(Range{1, 0, 0, 0}, in + thread(), 1);
    range = widen(widen(range, staged + 63 - threadIdx.x, 1), own, thread() % 5);
    out[thread()] = range.valid * int(2 * range.mean) + fibonacci(thread() % 12);
}

__constant__ short primes[6] = {2, 3, 5, 7, 11, 13};
__device__ const char* const words[2] = {"even", "odd"};

KERNEL(branches) {
    int steps = 0;
    for (int x = in[thread()] + 1; x != 1; steps++) x = x % 2 ? 3 * x + 1 : x / 2;
    switch (steps % 6) {
        case 0: steps += primes[thread() % 6]; break;
        case 1: steps *= 3; break;
        case 2: steps = words[thread() % 2][1]; break;
        case 4: return;
        default: steps = -steps;
    }
    out[thread()] = steps;
}

// The last block to finish adds up the sums of all blocks, which follow the total and a counter.
KERNEL(sum) {
    __shared__ int sums[32];
    __shared__ bool is_last;
    int value = 0;
    for (int i = thread(); i < n; i += gridDim.x * blockDim.x) value += in[i];
    for (int step = 16; step; step /= 2) value += __shfl_down_sync(~0u, value, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < blockDim.x / 32; warp++) value += sums[warp];
        out[2 + blockIdx.x] = value;
        __threadfence();
        is_last = atomicAdd(out + 1, 1) == gridDim.x - 1;
    }
    __syncthreads();
    if (is_last && threadIdx.x < gridDim.x) atomicAdd(out, ((volatile int*)out)[2 + threadIdx.x]);
}

KERNEL(histogram) {
    extern __shared__ int bins[];
    if (threadIdx.x < 16) bins[threadIdx.x] = 0;
    __syncthreads();
    if (thread() < n) {
        int bin = in[thread()] % 16;
        unsigned same = __match_any_sync(__activemask(), bin);
        if (__ffs(same) - 1 == threadIdx.x % 32) atomicAdd(bins + bin, __popc(same));
    }
    __syncthreads();
    if (threadIdx.x < 16) atomicAdd(out + threadIdx.x, bins[threadIdx.x]);
}

// The threads of one warp contend too, so the holder must go on while the others spin.
KERNEL(locks) {
    while (atomicCAS(out + 1, 0, 1) != 0) {}
    __threadfence();
    *(volatile int*)out += in[thread()];
    __threadfence();
    atomicExch(out + 1, 0);
}

// The halves of a warp meet at two different shuffles.
KERNEL(halves) {
    int value = in[thread()];
    if (threadIdx.x & 16) {
        out[thread()] = 2 * __shfl_xor_sync(~0u, value, 16);
    } else {
        value = __shfl_xor_sync(~0u, value + 1, 16);
        out[thread()] = value + __popc(__ballot_sync(0xFFFF, value % 2));
    }
}

// One warp hands values to another through named barriers.
KERNEL(hands_over) {
    __shared__ int slot[32];
    for (int round = 0; round < n; round++) {
        int i = 32 * round + threadIdx.x % 32;
        if (threadIdx.x < 32) {
            if (round) asm volatile("bar.sync 2, 64;" ::: "memory");
            slot[threadIdx.x] = in[i];
            asm volatile("bar.arrive 1, 64;" ::: "memory");
        } else {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            out[i] = slot[63 - threadIdx.x];
            if (round + 1 < n) asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

// Each block reads what the next one wrote before a barrier of the whole grid.
KERNEL(rotates) {
    int* staged = out + n;
    int* arrived = out + 2 * n;
    staged[thread()] = in[thread()];
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (*(volatile int*)arrived < gridDim.x) __nanosleep(20);
        __threadfence();
    }
    __syncthreads();
    out[thread()] = staged[(thread() + blockDim.x) % n];
}

KERNEL(prints) {
    printf("[%d|%5u|%-4x|%+lld|%c|%s|%.2s|%%]\n", -n, n, n, 1LL << 40, 'A' + n, words[n % 2], words[0]);
    printf("[%f|%08.2f|%e|%g|%g|%G]\n", n / 8.0f, -n / 3.0, n * 1e10, n * 1e-5, n * 100.0, n * 1e20);
}

KERNEL(asserts) { assert(thread() != n); }
