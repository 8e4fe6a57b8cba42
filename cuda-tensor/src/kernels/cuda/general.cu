// Copies and fills with any strides, a word for each index.

#include "walk.cuh"

template <class Word>
constexpr int ITEMS = IN_FLIGHT<Word, GENERAL_WORDS, GENERAL_BYTES>;

template <class Word, int N = ITEMS<Word>>
__device__ void copy(Word* __restrict__ dst, const Word* __restrict__ src, const Walk& walk) {
    u32 first = blockIdx.x * (THREADS * N) + threadIdx.x;
    Place places[N];
    locate_from(walk, places, first);
    Word words[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        if (first + i * THREADS < walk.count) words[i] = at(src, places[i].src);
#pragma unroll
    for (int i = 0; i < N; i++)
        if (first + i * THREADS < walk.count) at(dst, places[i].dst) = words[i];
}

template <class Word, int N = ITEMS<Word>>
__device__ void fill(Word* dst, Word word, const Walk& walk) {
    u32 first = blockIdx.x * (THREADS * N) + threadIdx.x;
    Place places[N];
    locate_from(walk, places, first);
#pragma unroll
    for (int i = 0; i < N; i++)
        if (first + i * THREADS < walk.count) at(dst, places[i].dst) = word;
}

template <class Word>
__device__ Word repeat(u64 pattern) {
    return pattern;
}

template <>
__device__ u128 repeat(u64 pattern) {
    return make_uint4(pattern, pattern >> 32, pattern, pattern >> 32);
}

#define KERNELS(bytes, Word)                                                   \
    extern "C" __global__ void __launch_bounds__(THREADS)                      \
        cuda_tensor_copy_##bytes(Word* dst, const Word* src, const Walk walk) { \
        copy(dst, src, walk);                                                  \
    }                                                                          \
    extern "C" __global__ void __launch_bounds__(THREADS)                      \
        cuda_tensor_fill_##bytes(Word* dst, u64 pattern, const Walk walk) {    \
        fill(dst, repeat<Word>(pattern), walk);                                \
    }

KERNELS(1, u8)
KERNELS(2, u16)
KERNELS(4, u32)
KERNELS(8, u64)
KERNELS(16, u128)
