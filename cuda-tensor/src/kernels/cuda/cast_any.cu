// Casts between any two different types, with any strides.

#include "convert.cuh"

constexpr int N = 4;

template <class Word>
__device__ inline void load(u64 (&bits)[N], const void* src, const int (&from)[N], int mine) {
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i * (int)THREADS < mine) bits[i] = ((const Word*)src)[from[i]];
}

template <class Word>
__device__ inline void store(void* dst, const int (&to)[N], const u64 (&bits)[N], int mine) {
#pragma unroll
    for (int i = 0; i < N; i++)
        if (i * (int)THREADS < mine) ((Word*)dst)[to[i]] = bits[i];
}

#define BY_SIZE(type, function, ...)                             \
    switch (size_of(type)) {                                     \
        case 1: function<u8>(__VA_ARGS__); break;                \
        case 2: function<u16>(__VA_ARGS__); break;               \
        case 4: function<u32>(__VA_ARGS__); break;               \
        default: function<u64>(__VA_ARGS__);                     \
    }

extern "C" __global__ void __launch_bounds__(THREADS)
    cuda_tensor_cast(void* dst, const void* src, const Walk walk, Type dst_type, Type src_type) {
    u32 first = blockIdx.x * (THREADS * N) + threadIdx.x;
    int to[N], from[N], mine = walk.count - first;
    locate(walk, first, to, from);
    u64 bits[N] = {};
    BY_SIZE(src_type, load, bits, src, from, mine)
#pragma unroll
    for (int i = 0; i < N; i++) bits[i] = convert(dst_type, src_type, bits[i]);
    BY_SIZE(dst_type, store, dst, to, bits, mine)
}
