// Copies along an axis whose positions come from a list, in the source, the destination or both.

#include "walk.cuh"

enum Entries : u32 { COUNTED, UNSIGNED_32, SIGNED_32, ANY_64 };

// The listed axis of one side.
struct List {
    // Zero if the entries are among the parameters, from word `first` on.
    u64 address;
    // A position counts only if it is below `len`. The stride is in bytes.
    u64 len, stride;
    Entries entries;
    u32 first;
};

struct Inline {
    u32 words[INLINE_WORDS];
};

// A thread moves several words of one entry, as long as `along` stays below `len`.
struct Repeat {
    Place step;
    u32 len;
};

// A negative entry becomes a position beyond any axis.
__device__ inline u64 position(const List& list, const Inline& carried, u32 entry) {
    if (list.entries == COUNTED) return entry;
    if (list.entries == ANY_64) {
        if (list.address) return ((const u64*)list.address)[entry];
        return carried.words[list.first + 2 * entry] | (u64)carried.words[list.first + 2 * entry + 1] << 32;
    }
    u32 word = list.address ? ((const u32*)list.address)[entry] : carried.words[list.first + entry];
    return list.entries == SIGNED_32 ? (u64)(int)word : word;
}

// The walk counts words. A bad position in the destination is skipped, and one in the source reads zeros.
template <class Word, int N = IN_FLIGHT<Word, INDEXED_WORDS, INDEXED_BYTES>>
__device__ void indexed(u8* dst, const u8* src, const Walk& walk, const Repeat& repeat, const List& to, const List& from,
                        const Inline& carried) {
#pragma unroll 1
    for (u32 index = blockIdx.x * THREADS + threadIdx.x; index < walk.count; index += gridDim.x * THREADS) {
        const Place place = locate(walk, index);
        const u64 written = position(to, carried, place.entry), read = position(from, carried, place.entry);
        if (written >= to.len) continue;
        Word* target = (Word*)(dst + written * to.stride);
        const Word* source = (const Word*)(src + read * from.stride);
        const u32 readable = read < from.len ? repeat.len : 0;
        Word words[N] = {};
        EACH(i, N) {
            if (place.along + i * repeat.step.along < readable) words[i] = at(source, place.src + i * repeat.step.src);
        }
        EACH(i, N) {
            if (place.along + i * repeat.step.along < repeat.len) at(target, place.dst + i * repeat.step.dst) = words[i];
        }
    }
}

#define KERNEL(bytes, Word)                                                                       \
    extern "C" __global__ void __launch_bounds__(THREADS)                                         \
        cuda_tensor_indexed_##bytes(u8* dst, const u8* src, const Walk walk, const Repeat repeat,       \
                                    const List to, const List from, const Inline carried) {       \
        indexed<Word>(dst, src, walk, repeat, to, from, carried);                                 \
    }

KERNEL(1, u8)
KERNEL(2, u16)
KERNEL(4, u32)
KERNEL(8, u64)
KERNEL(16, u128)
