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

// Narrow words alone keep too few bytes in flight to hide memory's latency. So a block moves a group
// of G tiles at once, whose words share a slot. A short last group repeats the last tile.
template <class Word, class Slot, int N, int G>
__device__ void permute(Word* __restrict__ dst, const Word* __restrict__ src, const Tiling& tiling) {
    constexpr int T = THREADS, BITS = 8 * sizeof(Word);
    __shared__ Slot tile[T * N];
    int from[N], to[N], slot[N];
    locate(tiling.loads, threadIdx.x, to, from);
    locate(tiling.stores, threadIdx.x, to, slot);
    int mine = tiling.loads.count - threadIdx.x;
#pragma unroll
    for (int i = 0; i < N; i++) slot[i] = i * T < mine ? scatter(slot[i]) : 0;

    Slot words[N][G] = {};
    int next_to[G] = {};
    u32 first = blockIdx.x * G, step = gridDim.x * G, last = tiling.tiles.count - 1;
    // Each turn starts the loads of one group, and stores the one before while they are in flight.
    for (u32 index = first;; index += step) {
        int tile_to[G], tile_from[G];
        bool more = index <= last;
#pragma unroll
        for (int g = 0; g < G; g++) {
            tile_to[g] = next_to[g];
            locate_tile(tiling, min(index + g, last), next_to[g], tile_from[g]);
        }
        int loads = more ? mine : 0, stores = index == first ? 0 : mine;
#pragma unroll
        for (int i = 0; i < N; i++)
#pragma unroll
            for (int g = 0; g < G; g++)
                if (i * T < loads) words[i][g] = src[tile_from[g] + from[i]];
#pragma unroll
        for (int i = 0; i < N; i++) {
            Slot packed = tile[slot[i]];
#pragma unroll
            for (int g = 0; g < G; g++)
                if (i * T < stores) dst[tile_to[g] + to[i]] = packed >> g * BITS;
        }
        if (!more) return;
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++) {
            Slot packed = 0;
#pragma unroll
            for (int g = 0; g < G; g++) packed |= words[i][g] << g * BITS;
            tile[scatter(threadIdx.x + i * T)] = packed;
        }
        __syncthreads();
    }
}

#define KERNEL(bytes, Word, Slot, N, G)                                              \
    extern "C" __global__ void __launch_bounds__(THREADS, 2)                         \
        cuda_tensor_tiles_##bytes(Word* dst, const Word* src, const Tiling tiling) { \
        permute<Word, Slot, N, G>(dst, src, tiling);                                 \
    }

KERNEL(1, u8, u32, 16, 3)
KERNEL(2, u16, u32, 16, 2)
KERNEL(4, u32, u32, 16, 1)
KERNEL(8, u64, u64, 8, 1)
