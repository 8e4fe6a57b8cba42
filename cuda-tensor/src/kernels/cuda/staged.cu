// Copies or casts through a tile in shared memory, with wide accesses on both sides at any alignment.
//
// A block first copies the tile's runs of the source as they are, in aligned words. The tile's strides
// equal the source's modulo 4, so nothing needs shifting. Each thread then picks the elements of an
// aligned vector of the destination out of the tile. It goes on along one axis, in steps that keep
// the alignment, so it works the elements' places out only once.

#include "convert.cuh"

// All offsets are in bytes. `src` is an offset in the tile, except in `tiles` and `loads`.
struct Stage {
    // `along` is the position on the axis that cuts the destination's runs.
    Tiles tiles;
    // The words to load. `src` and `dst` give a run in the source and in the tile, and `along` the word.
    Walk loads;
    // Where the first tile's first run starts, the length of a run, and the first element's place in it.
    u32 first, span, origin;
    // The source's pointer is its lowest byte. Aligned loads may go past a run, but not past `extent`.
    u32 extent;

    // The elements of a run of the destination, and those runs.
    Walk run, rows;
    // A task is one of `vectors` places in a run, in one of the first rows.
    Axis vectors;
    u32 tasks;
    // From one vector of a task to its next. `along` counts rows, or elements if the task follows the
    // run, and `entry` bytes of the run. The task ends after `last_along`.
    Place step;
    u32 last_along;
    // The runs that may start or end within a vector: all or none.
    u32 ragged_rows;
    // Writing part of a sector is slow. If tiles overlap, each writes only the sectors that it has whole.
    u32 overlaps;
    // Whether threads take a vector's elements in different orders, to reach different banks.
    u32 rotates;
};

extern __shared__ u32 tile_words[];

// Shared memory is reached by plain addresses, since the compiler would add the base to each again.
template <class Word, class Lane>
__device__ inline Lane load_shared(u32 address) {
    if constexpr (sizeof(Word) == 8) {
        u64 value;
        asm volatile("ld.shared.u64 %0, [%1];" : "=l"(value) : "r"(address));
        return value;
    }
    u32 value;
    if (sizeof(Word) == 1) asm volatile("ld.shared.u8 %0, [%1];" : "=r"(value) : "r"(address));
    if (sizeof(Word) == 2) asm volatile("ld.shared.u16 %0, [%1];" : "=r"(value) : "r"(address));
    if (sizeof(Word) == 4) asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(address));
    return value;
}

// Loads the runs from offset `from` on, and gives the address of the first in shared memory.
__device__ inline u32 load_tile(const u8* __restrict__ src, u32 from, const Stage& stage) {
    // The tile starts with room for the part of a word that comes before the first run.
    const u32 phase = (u32)(u64)src + from;
    const u32 tile = opaque(__cvta_generic_to_shared(tile_words) + WIDEST + phase % 4);
    // Moves a place to its aligned word, and tells whether the run reaches that word.
    auto align = [&](Place& place, u32 index) {
        u32 along = place.along - (phase + place.src) % WIDEST;
        place.src += from + along, place.dst += tile + along;
        return index < stage.loads.count && (int)along < (int)stage.span;
    };
    const u32 whole_starts = max(stage.extent, WIDEST - 1) - (WIDEST - 1);

    Place places[STAGED_WORDS];
    locate_from(stage.loads, places, threadIdx.x);
    u128 words[STAGED_WORDS];
    u32 furthest = 0;
    EACH(i, STAGED_WORDS) {
        const bool wanted = align(places[i], threadIdx.x + i * THREADS);
        if (wanted) furthest = max(furthest, places[i].src);
        const bool loads = wanted && places[i].src < whole_starts;
        if (loads) words[i] = *(const u128*)(src + places[i].src);
        // There are too few predicates to keep one for each word, so the address tells.
        places[i].dst = opaque(loads ? places[i].dst : 0);
    }
    EACH(i, STAGED_WORDS) {
        u32* to = (u32*)__cvta_shared_to_generic(places[i].dst);
        if (places[i].dst != 0) to[0] = words[i].x, to[1] = words[i].y, to[2] = words[i].z, to[3] = words[i].w;
    }

    // The source's first and last word, if they lie partly outside it.
#pragma unroll 1
    for (u32 index = threadIdx.x; furthest >= whole_starts && index < stage.loads.count; index += THREADS) {
        Place place = locate(stage.loads, index);
        if (!align(place, index) || place.src < whole_starts) continue;
#pragma unroll 1
        for (u32 byte = 0; byte < WIDEST; byte++) {
            u8* to = (u8*)__cvta_shared_to_generic(place.dst + byte);
            if (place.src + byte < stage.extent) *to = src[place.src + byte];
        }
    }
    __syncthreads();
    return tile;
}

// Packs a vector whose lane `i` holds element `(i + turn) % 4`.
__device__ inline u32 packed(u8, const u32* v, u32 turn) {
    u32 bytes = __byte_perm(__byte_perm(v[0], v[1], 0x40), __byte_perm(v[2], v[3], 0x40), 0x5410);
    return opaque(__funnelshift_l(bytes, bytes, turn * 8));
}

__device__ inline uint2 packed(u16, const u32* v, u32 turn) {
    u32 low = __byte_perm(v[0], v[1], 0x5410), high = __byte_perm(v[2], v[3], 0x5410);
    u32 order = __funnelshift_l(0x76543210, 0x76543210, turn * 8);
    uint2 halves;
    asm volatile("prmt.b32 %0, %1, %2, %3;" : "=r"(halves.x) : "r"(low), "r"(high), "r"(order));
    asm volatile("prmt.b32 %0, %1, %2, %3;" : "=r"(halves.y) : "r"(low), "r"(high), "r"(order >> 16));
    return halves;
}

__device__ inline uint4 packed(u32, const u32* v, u32 turn) {
    u32 once[4], twice[4];
    EACH(i, 4) once[i] = turn & 1 ? v[(i + 3) % 4] : v[i];
    EACH(i, 4) twice[i] = opaque(turn & 2 ? once[(i + 2) % 4] : once[i]);
    return make_uint4(twice[0], twice[1], twice[2], twice[3]);
}

// Wide lanes are never turned: there are so few that their bank conflicts do not count.
template <class Word>
__device__ inline Vector<Word, WIDE_VECTOR> packed(Word, const u64* v, u32) {
    return {(Word)v[0], (Word)v[1]};
}

// `COPIED` is the size of the words of a copy, or zero for a cast.
template <class Lane, u32 COPIED>
__device__ void staged(u8* __restrict__ dst, const u8* __restrict__ src, const Stage& stage, const Cast& given) {
    constexpr int V = VECTOR<Lane>;
    constexpr int Q = COPIED ? STAGED_COPIES : sizeof(Lane) == 8 ? STAGED_WIDE_CASTS : STAGED_NARROW_CASTS;
    const Cast cast = COPIED ? Cast{U8, U8, COPIED, COPIED} : given;
    const Place corner = locate(stage.tiles, blockIdx.x);
    const u32 tile = load_tile(src, stage.first + corner.src, stage) + stage.origin;

    // From here on, the destination's offsets count from the start of a sector.
    const u32 first = ((u32)(u64)dst + corner.dst) % SECTOR;
    dst += (i64)corner.dst - first;
    const u32 len = stage.run.count, size_bits = __popc(cast.dst_size - 1);
    auto head_of = [&](u32 row) { return (0 - row >> size_bits) % V; };
    const bool owns_head = !stage.overlaps || corner.along == 0;
    const bool owns_tail = !stage.overlaps || corner.along == stage.tiles.last_start[0];
    // The sectors to write start at most `owned` bytes after the place `lead` bytes before the run.
    const u32 lead = owns_head ? SECTOR : 0, owned = lead + len * cast.dst_size - (owns_tail ? 0 : SECTOR);
    const u32 turn = sizeof(Lane) == 4 && stage.rotates ? threadIdx.x / 8 % V : 0;
    const Place step = stage.step;

#pragma unroll 1
    for (u32 task = threadIdx.x; task < stage.tasks; task += THREADS) {
        u32 index = task, start = stage.vectors.take(index) * V;
        const Place row = locate(stage.rows, index);
        start += head_of(first + row.dst);
        if (start + V > len) continue;
        Place elements[V];
        locate(stage.run, elements, [&](int i) { return start + (i + turn) % V; });
        u32 from[V], to = first + row.dst + start * cast.dst_size, lowest = first + row.dst - lead;
        EACH(i, V) from[i] = tile + row.src + elements[i].src;

        int left = stage.last_along - (step.entry != 0 ? start : row.along);
#pragma unroll 1
        for (; left >= 0; left -= Q * step.along) {
            auto exists = [&](int q) { return q == 0 || left >= (int)(q * step.along); };
            u32 addresses[Q * V];
            EACH(i, Q * V) addresses[i] = from[i % V] + (exists(i / V) ? i / V * step.src : 0);
            EACH(i, V) from[i] += Q * step.src;
            Lane lanes[Q * V];
            with_word<Lane>(cast.src_size, [&](auto word) {
                EACH(i, Q * V) lanes[i] = load_shared<decltype(word), Lane>(addresses[i]);
            });
            convert(lanes, cast);

            u8* targets[Q];
            bool wanted[Q];
            EACH(q, Q) {
                targets[q] = dst + to;
                wanted[q] = exists(q) && to / SECTOR * SECTOR - lowest <= owned;
                to += step.dst, lowest += step.dst - step.entry;
            }
            with_word<Lane>(cast.dst_size, [&](auto word) {
                EACH(q, Q) {
                    auto vector = packed(word, lanes + q * V, turn);
                    if (wanted[q]) *(decltype(vector)*)targets[q] = vector;
                }
            });
        }
    }

    // The elements before a run's first whole vector and after its last, one for each thread.
    if (!owns_head && !owns_tail) return;
#pragma unroll 1
    for (u32 task = threadIdx.x; task < stage.ragged_rows * 2 * V; task += THREADS) {
        const Place row = locate(stage.rows, task / (2 * V));
        const u32 head = head_of(first + row.dst);
        const bool in_head = task / V % 2 == 0;
        const u32 along = task % V + (in_head ? 0 : len - (len - head) % V);
        if (in_head ? !owns_head || along >= head : !owns_tail || along >= len) continue;
        const u32 from = tile + row.src + locate(stage.run, along).src;
        u8* to = dst + (first + row.dst + along * cast.dst_size);
        Lane lane[1];
        with_word<Lane>(cast.src_size, [&](auto word) { lane[0] = load_shared<decltype(word), Lane>(from); });
        convert(lane, cast);
        with_word<Lane>(cast.dst_size, [&](auto word) { *(decltype(word)*)to = lane[0]; });
    }
}

#define KERNEL(name, Lane, COPIED)                                                               \
    extern "C" __global__ void __launch_bounds__(THREADS, 4)                                     \
        cuda_tensor_staged_##name(u8* dst, const u8* src, const Stage stage, const Cast cast) {  \
        staged<Lane, COPIED>(dst, src, stage, cast);                                             \
    }

KERNEL(copy_1, u32, 1)
KERNEL(copy_2, u32, 2)
KERNEL(copy_4, u32, 4)
KERNEL(copy_8, u64, 8)
KERNEL(cast_4, u32, 0)
KERNEL(cast_8, u64, 0)
