// Copies or casts with any strides, straight from the source to aligned vectors of the destination.
//
// The work is rows, which follow the destination. The source is read in vectors too where it lines up
// with them, and else an element at a time, through the cache.

#include "convert.cuh"

enum Loads : u32 { ELEMENTS, WHOLE_VECTORS, BROADCAST };

// All in elements.
struct Row {
    u32 len, dst_step, src_step;
    // A row may span two axes. After each `fold.len` elements, the source moves on by `fold.step.src`
    // more. A length of 1 means that there is one axis.
    Axis fold;
    // Whether the destination is adjacent elements, and else how far apart those of a vector are.
    u32 is_packed, spread;
    // The destination's address.
    u32 phase;
    Loads loads;
};

// The walk gives the start of a row, and in `along` the vector's place in it before it is aligned.
template <class Lane, int VECTORS>
__device__ void direct(u8* __restrict__ dst, const u8* __restrict__ src, const Walk& walk, const Row& row,
                       const Cast& cast) {
    constexpr int V = VECTOR<Lane>;
    u32 first = blockIdx.x * blockDim.x * VECTORS + threadIdx.x;
    Place places[VECTORS];
    // Threads past the end repeat the last vector.
    locate(walk, places, [&](int q) { return min(first + q * blockDim.x, walk.count - 1); });

    u32 start[VECTORS], mask = row.is_packed ? V - 1 : 0;
    u32 whole_starts = row.is_packed && row.len >= V ? row.len - V + 1 : 0;
    bool all_whole = true;
    EACH(q, VECTORS) {
        start[q] = places[q].along - (row.phase + places[q].dst & mask);
        all_whole &= start[q] < whole_starts;
    }

    // With a size known at run time, an address takes one instruction and serves every type.
    auto source = [&](u32 offset) { return src + (i64)(int)offset * (int)cast.src_size; };
    auto target = [&](u32 offset) { return dst + (i64)(int)offset * (int)cast.dst_size; };

    Lane lanes[VECTORS * V];
    if (row.loads == WHOLE_VECTORS && all_whole) {
        with_word<Lane>(cast.src_size, [&](auto word) {
            EACH(q, VECTORS) {
                auto vector = *(const Vector<decltype(word), V>*)source(places[q].src + start[q]);
                EACH(i, V) lanes[q * V + i] = vector.at[i];
            }
        });
    } else if (row.loads == BROADCAST) {
        with_word<Lane>(cast.src_size, [&](auto word) {
            EACH(q, VECTORS) lanes[q * V] = *(const decltype(word)*)source(places[q].src);
        });
        EACH(i, VECTORS * V) lanes[i] = lanes[i / V * V];
    } else {
        // What lies outside the row reads its last element.
        u32 along[VECTORS * V], from[VECTORS * V];
        EACH(i, VECTORS * V) {
            along[i] = min(start[i / V] + i % V * row.spread, row.len - 1);
            from[i] = places[i / V].src + along[i] * row.src_step;
        }
        if (row.fold.len != 1) EACH(i, VECTORS * V) from[i] += row.fold.divide(along[i]) * row.fold.step.src;
        const u8* addresses[VECTORS * V];
        EACH(i, VECTORS * V) addresses[i] = source(from[i]);
        with_word<Lane>(cast.src_size, [&](auto word) {
            EACH(i, VECTORS * V) lanes[i] = *(const decltype(word)*)addresses[i];
        });
    }

    convert(lanes, cast);

    with_word<Lane>(cast.dst_size, [&](auto word) {
        EACH(q, VECTORS) {
            auto to = (decltype(word)*)target(places[q].dst + start[q]);
            if (start[q] < whole_starts) store_vector(to, lanes + q * V);
        }
    });
    if (all_whole) return;
    // The ends of rows, and rows with gaps. The lanes move down, so that the loop need not be unrolled.
#pragma unroll 1
    for (int left = VECTORS; left > 0; left--) {
        if (start[0] >= whole_starts) {
            with_word<Lane>(cast.dst_size, [&](auto word) {
                EACH(i, V) {
                    u32 along = start[0] + i * row.spread;
                    if (along < row.len) *(decltype(word)*)target(places[0].dst + along * row.dst_step) = lanes[i];
                }
            });
        }
        EACH(q, VECTORS - 1) start[q] = start[q + 1], places[q] = places[q + 1];
        EACH(i, (VECTORS - 1) * V) lanes[i] = lanes[i + V];
    }
}

#define KERNEL(name, Lane, VECTORS)                                                \
    extern "C" __global__ void __launch_bounds__(THREADS) cuda_tensor_##name(      \
        u8* dst, const u8* src, const Walk walk, const Row row, const Cast cast) { \
        direct<Lane, VECTORS>(dst, src, walk, row, cast);                          \
    }

KERNEL(direct_4, u32, DIRECT_VECTORS)
KERNEL(direct_8, u64, DIRECT_VECTORS)
KERNEL(direct_small_4, u32, 1)
KERNEL(direct_small_8, u64, 1)
