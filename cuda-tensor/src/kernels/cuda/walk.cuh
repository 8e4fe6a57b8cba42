// What the layout kernels share. The structs mirror those of ../walk.rs.
//
// Indices and offsets are 32 bits wide: the host cuts larger work into pieces. Offsets are computed
// unsigned, since those of idle threads may wrap, and are read as signed only where they are used.

#include "tuning.cuh"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef uint4 u128;

// Two offsets, and two counters whose meaning is the kernel's.
struct Place {
    u32 dst, src, along, entry;

    __device__ void advance(const Place& step, u32 steps) {
        dst += steps * step.dst, src += steps * step.src;
        along += steps * step.along, entry += steps * step.entry;
    }
};

struct Axis {
    u32 len, magic, shift;
    Place step;

    // Exact below 2^31, for a length of 2 or more.
    __device__ u32 divide(u32 index) const { return __umulhi(index, magic) >> shift; }

    // Removes this axis from `index`, and gives the position along it.
    __device__ u32 take(u32& index) const {
        u32 outer = len == 1 ? index : divide(index), inner = index - outer * len;
        index = outer;
        return inner;
    }
};

// Turns an index below `count` into a place. The first axis varies fastest, and the last has no end.
struct Walk {
    u32 count, rank;
    Axis axes[WALK_RANK];
};

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Locates `index(0)` to `index(N - 1)`.
template <int N, class Index>
__device__ inline void locate(const Walk& walk, Place (&places)[N], Index index) {
    u32 rest[N];
    EACH(i, N) rest[i] = index(i), places[i] = {};
#pragma unroll 1
    for (u32 a = 0; a + 1 < walk.rank; a++) {
        const Axis axis = walk.axes[a];
        EACH(i, N) {
            u32 outer = axis.divide(rest[i]);
            places[i].advance(axis.step, rest[i] - outer * axis.len);
            rest[i] = outer;
        }
    }
    const Place step = walk.axes[walk.rank - 1].step;
    EACH(i, N) places[i].advance(step, rest[i]);
}

// Locates `first`, `first + THREADS` and so on.
template <int N>
__device__ inline void locate_from(const Walk& walk, Place (&places)[N], u32 first) {
    locate(walk, places, [=](int i) { return first + i * THREADS; });
}

__device__ inline Place locate(const Walk& walk, u32 index) {
    Place place[1];
    locate_from(walk, place, index);
    return place[0];
}

// The tiles of a piece. The last one along an axis moves back to end with it, and repeats some of the
// one before.
struct Tiles {
    // Its steps are those of one element.
    Walk walk;
    u32 pitch[WALK_RANK], last_start[WALK_RANK];
};

__device__ inline Place locate(const Tiles& tiles, u32 index) {
    Place place = {};
#pragma unroll 1
    for (u32 a = 0; a < tiles.walk.rank; a++) {
        const Axis axis = tiles.walk.axes[a];
        u32 outer = axis.divide(index);
        place.advance(axis.step, min((index - outer * axis.len) * tiles.pitch[a], tiles.last_start[a]));
        index = outer;
    }
    return place;
}

// The word at an offset that may be negative.
template <class Word>
__device__ inline Word& at(Word* words, u32 offset) {
    return words[(int)offset];
}

// The words that a thread has in flight, given the most words and the most bytes.
template <class Word, int WORDS, int BYTES>
constexpr int IN_FLIGHT = BYTES / sizeof(Word) < WORDS ? BYTES / sizeof(Word) : WORDS;
