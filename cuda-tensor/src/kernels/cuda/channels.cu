// Moves two to four channels between pixels and planes, in registers and 16 bytes at a time.

#include "walk.cuh"

template <int BYTES>
__device__ inline u32 element(const u32* words, int index) {
    return words[index * BYTES / 4] >> index * BYTES % 4 * 8 & u32((1ull << BYTES * 8) - 1);
}

// The walk counts words. Each index stands for one word of every plane, and C words of pixels.
template <bool SPLIT, int C, int BYTES>
__device__ void shuffle(u128* __restrict__ dst, const u128* __restrict__ src, const Walk& walk,
                        int plane_pitch) {
    constexpr int PER_WORD = 16 / BYTES;
    u32 index = blockIdx.x * THREADS + threadIdx.x;
    if (index >= walk.count) return;
    const Place place = locate(walk, index);

    u32 in[C * 4], out[C * 4] = {};
#pragma unroll
    for (int c = 0; c < C; c++) {
        u128 word = src[(int)place.src + c * (SPLIT ? 1 : plane_pitch)];
        in[c * 4] = word.x, in[c * 4 + 1] = word.y, in[c * 4 + 2] = word.z, in[c * 4 + 3] = word.w;
    }
#pragma unroll
    for (int i = 0; i < C * PER_WORD; i++) {
        int source = SPLIT ? i % PER_WORD * C + i / PER_WORD : i % C * PER_WORD + i / C;
        out[i * BYTES / 4] |= element<BYTES>(in, source) << i * BYTES % 4 * 8;
    }
#pragma unroll
    for (int c = 0; c < C; c++)
        dst[(int)place.dst + c * (SPLIT ? plane_pitch : 1)] =
            make_uint4(out[c * 4], out[c * 4 + 1], out[c * 4 + 2], out[c * 4 + 3]);
}

#define KERNEL(name, SPLIT, bytes, C)                                                     \
    extern "C" __global__ void __launch_bounds__(THREADS) cuda_tensor_##name##_##bytes##_##C( \
        u128* dst, const u128* src, const Walk walk, int plane_pitch) {                   \
        shuffle<SPLIT, C, bytes>(dst, src, walk, plane_pitch);                            \
    }
#define BOTH_WAYS(bytes, C) KERNEL(split, true, bytes, C) KERNEL(merge, false, bytes, C)
#define KERNELS(bytes) BOTH_WAYS(bytes, 2) BOTH_WAYS(bytes, 3) BOTH_WAYS(bytes, 4)

KERNELS(1)
KERNELS(2)
