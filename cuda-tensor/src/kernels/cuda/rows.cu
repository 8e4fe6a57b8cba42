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

// Stores those parts of a word, `along` bytes into a row, that belong to the row.
template <class Unit>
__device__ inline void store_part(u8* to, u128 word, int along, u32 bytes) {
    u32 w[4] = {word.x, word.y, word.z, word.w};
#pragma unroll
    for (int i = 0; i < 16; i += sizeof(Unit))
        if (u32(along + i) < bytes) *(Unit*)(to + i) = w[i / 4] >> i % 4 * 8;
}

// `Unit` is a word that every row's start and length are aligned to.
template <class Unit, int N = ROW_WORDS>
__device__ void copy_rows(u8* __restrict__ dst, const u8* __restrict__ src, const Walk& walk,
                          const Rows& rows) {
    u32 to[N], from[N];
    int along[N];
    bool wanted[N], inside[N];
    u128 low[N] = {}, high[N] = {};
#pragma unroll
    for (int i = 0; i < N; i++) {
        u32 index = (blockIdx.x * N + i) * THREADS + threadIdx.x, row = rows.words.divide(index);
        const Place place = locate(walk, row);
        along[i] = (index - row * rows.words.len) * 16 - ((u32)(u64)dst + place.dst) % 16;
        to[i] = place.dst + along[i];
        from[i] = place.src + along[i];
        int aligned = from[i] - ((u32)(u64)src + from[i]) % 16;
        wanted[i] = row < walk.count && along[i] < (int)rows.bytes;
        inside[i] = aligned >= rows.lowest && aligned <= rows.end - 32;
        if (wanted[i] && inside[i]) {
            low[i] = *(const u128*)(src + aligned);
            high[i] = *(const u128*)(src + aligned + 16);
        }
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        if (!wanted[i]) continue;
        u128 word = shifted(low[i], high[i], ((u32)(u64)src + from[i]) % 16);
        if (!inside[i]) {
#pragma unroll 1
            for (int byte = 0; byte < 16; byte++)
                if (u32(along[i] + byte) < rows.bytes) at(dst, to[i] + byte) = at(src, from[i] + byte);
        } else if (along[i] >= 0 && along[i] + 16 <= rows.bytes) {
            (u128&)at(dst, to[i]) = word;
        } else {
            store_part<Unit>(&at(dst, to[i]), word, along[i], rows.bytes);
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
