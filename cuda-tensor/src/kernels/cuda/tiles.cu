// Permutes through tiles that span several axes, for axes too short to fill a square tile.
//
// A block reads a tile in the source's order and writes it in the destination's. Where each of a
// thread's words goes is the same for every tile, so it is worked out once.

#include "walk.cuh"

struct Tiling {
    // Within a tile, in the source's order.
    Walk loads;
    // Within a tile, in the destination's order. `src` counts positions in the order of `loads`.
    Walk stores;
    // From tile to tile. Strides are those of one element.
    Walk tiles;
    // The last tile along an axis moves back to end with it, and repeats some of the one before.
    u32 extent[MAX_RANK], last_start[MAX_RANK];
};

__device__ inline void locate_tile(const Tiling& tiling, u32 index, int& to, int& from) {
    to = from = 0;
#pragma unroll 1
    for (u32 a = 0; a < tiling.tiles.rank; a++) {
        const Axis axis = tiling.tiles.axes[a];
        u32 outer = axis.divide(index);
        u32 start = min((index - outer * axis.len) * tiling.extent[a], tiling.last_start[a]);
        to += start * axis.dst;
        from += start * axis.src;
        index = outer;
    }
}

// Spreads positions that are a power of two apart over the banks.
__device__ inline u32 scatter(u32 position) { return position ^ (position >> 5 & 31); }

template <class Word, class Slot, int N>
__device__ void permute(Word* __restrict__ dst, const Word* __restrict__ src, const Tiling& tiling) {
    __shared__ Slot tile[THREADS * N];
    int from[N], to[N], slot[N];
    locate(tiling.loads, threadIdx.x, to, from);
    locate(tiling.stores, threadIdx.x, to, slot);
    int mine = tiling.loads.count - threadIdx.x;
#pragma unroll
    for (int i = 0; i < N; i++) slot[i] = i * (int)THREADS < mine ? scatter(slot[i]) : 0;

    Slot words[N] = {};
    int next_to = 0;
    // Each turn starts the loads of one tile, and stores the one before while they are in flight.
    for (u32 index = blockIdx.x;; index += gridDim.x) {
        int tile_to = next_to, tile_from;
        bool more = index < tiling.tiles.count;
        locate_tile(tiling, index, next_to, tile_from);
        int loads = more ? mine : 0, stores = index == blockIdx.x ? 0 : mine;
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i * (int)THREADS < loads) words[i] = src[tile_from + from[i]];
#pragma unroll
        for (int i = 0; i < N; i++) {
            Slot word = tile[slot[i]];
            if (i * (int)THREADS < stores) dst[tile_to + to[i]] = word;
        }
        if (!more) return;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++) tile[scatter(threadIdx.x + i * THREADS)] = words[i];
        __syncthreads();
    }
}

#define KERNEL(bytes, Word, Slot, N)                                                 \
    extern "C" __global__ void __launch_bounds__(THREADS, 2)                         \
        cuda_tensor_tiles_##bytes(Word* dst, const Word* src, const Tiling tiling) { \
        permute<Word, Slot, N>(dst, src, tiling);                                    \
    }

KERNEL(1, u8, u32, 16)
KERNEL(2, u16, u32, 16)
KERNEL(4, u32, u32, 16)
KERNEL(8, u64, u64, 8)
