// Copies rows that are contiguous on both sides, 16 bytes at a time whatever their alignment.

#include "walk.cuh"

struct Rows {
    // Its length is the most aligned words that one row touches in the destination.
    Axis words;
    u32 bytes;
    // The source's extent from its pointer. Aligned loads may go past a row, but not past this.
    int lowest, end;
};

// The 16 bytes from `skip` on.
__device__ inline u128 shifted(u128 low, u128 high, u32 skip) {
    u32 w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) w[i] = skip & 8 ? w[i + 2] : w[i];
#pragma unroll
    for (int i = 0; i < 5; i++) w[i] = skip & 4 ? w[i + 1] : w[i];
#pragma unroll
    for (int i = 0; i < 4; i++) w[i] = __funnelshift_r(w[i], w[i + 1], skip * 8);
    return make_uint4(w[0], w[1], w[2], w[3]);
}

// Stores those parts of a word, `at` bytes into a row, that belong to the row.
template <class Unit>
__device__ inline void store_part(u8* to, u128 word, int at, u32 bytes) {
    u32 w[4] = {word.x, word.y, word.z, word.w};
#pragma unroll
    for (int i = 0; i < 16; i += sizeof(Unit))
        if (u32(at + i) < bytes) *(Unit*)(to + i) = w[i / 4] >> i % 4 * 8;
}

// `Unit` is a word that every row's start and length are aligned to.
template <class Unit, int N = 2>
__device__ void copy_rows(u8* __restrict__ dst, const u8* __restrict__ src, const Walk& walk,
                          const Rows& rows) {
    int to[N], from[N], at[N];
    bool wanted[N], inside[N];
    u128 low[N] = {}, high[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++) {
        u32 index = (blockIdx.x * N + i) * THREADS + threadIdx.x, row = rows.words.divide(index);
        int row_to[1], row_from[1];
        locate(walk, row, row_to, row_from);
        at[i] = (index - row * rows.words.len) * 16 - (u32)(u64)(dst + row_to[0]) % 16;
        to[i] = row_to[0] + at[i];
        from[i] = row_from[0] + at[i];
        int aligned = from[i] - (u32)(u64)(src + from[i]) % 16;
        wanted[i] = row < walk.count && at[i] < (int)rows.bytes;
        inside[i] = aligned >= rows.lowest && aligned + 32 <= rows.end;
        if (wanted[i] && inside[i]) {
            low[i] = *(const u128*)(src + aligned);
            high[i] = *(const u128*)(src + aligned + 16);
        }
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (!wanted[i]) continue;
        u128 word = shifted(low[i], high[i], (u32)(u64)(src + from[i]) % 16);
        if (!inside[i]) {
#pragma unroll 1
            for (int byte = 0; byte < 16; byte++)
                if (u32(at[i] + byte) < rows.bytes) dst[to[i] + byte] = src[from[i] + byte];
        } else if (at[i] >= 0 && at[i] + 16 <= rows.bytes) {
            *(u128*)(dst + to[i]) = word;
        } else {
            store_part<Unit>(dst + to[i], word, at[i], rows.bytes);
        }
    }
}

#define KERNEL(bytes, Unit)                                                                  \
    extern "C" __global__ void __launch_bounds__(THREADS)                                    \
        cuda_tensor_rows_##bytes(u8* dst, const u8* src, const Walk walk, const Rows rows) { \
        copy_rows<Unit>(dst, src, walk, rows);                                               \
    }

KERNEL(1, u8)
KERNEL(2, u16)
KERNEL(4, u32)
