// The common casts of contiguous, aligned elements, 16 bytes of the wider type at a time.

#include "convert.cuh"

constexpr int N = 2;

template <Type TO, class To, Type FROM, class From>
__device__ void cast(To* __restrict__ dst, const From* __restrict__ src, u32 len) {
    constexpr int V = 16 / (sizeof(To) > sizeof(From) ? sizeof(To) : sizeof(From));
    u32 first = blockIdx.x * (THREADS * N) + threadIdx.x, vectors = len / V;
    Vector<From, V> in[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
        if (first + i * THREADS < vectors) in[i] = ((const Vector<From, V>*)src)[first + i * THREADS];
#pragma unroll
    for (int i = 0; i < N; i++) {
        Vector<To, V> out;
#pragma unroll
        for (int v = 0; v < V; v++) out.at[v] = convert(TO, FROM, in[i].at[v]);
        if (first + i * THREADS < vectors) ((Vector<To, V>*)dst)[first + i * THREADS] = out;
    }
    if (first < len % V) dst[vectors * V + first] = convert(TO, FROM, src[vectors * V + first]);
}

#define KERNEL(from, FROM, From, to, TO, To)                                   \
    extern "C" __global__ void __launch_bounds__(THREADS)                      \
        cuda_tensor_cast_##from##_##to(To* dst, const From* src, u32 len) {    \
        cast<TO, To, FROM, From>(dst, src, len);                               \
    }
#define BOTH_WAYS(a, A, WordA, b, B, WordB) \
    KERNEL(a, A, WordA, b, B, WordB) KERNEL(b, B, WordB, a, A, WordA)

BOTH_WAYS(f32, F32, u32, bf16, BF16, u16)
BOTH_WAYS(f32, F32, u32, f16, F16, u16)
BOTH_WAYS(f32, F32, u32, f64, F64, u64)
BOTH_WAYS(f32, F32, u32, u8, U8, u8)
BOTH_WAYS(f16, F16, u16, bf16, BF16, u16)
BOTH_WAYS(f16, F16, u16, u8, U8, u8)
BOTH_WAYS(bf16, BF16, u16, f8e4m3, F8E4M3, u8)
