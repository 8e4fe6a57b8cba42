// Fills with a pattern of up to 16 bytes, for the elements that the driver's memset cannot write.

typedef unsigned long long u64;

// The byte at address `a` becomes byte `a % 16` of the little-endian pair (low, high).
extern "C" __global__ void cuda_driver_fill(u64 start, u64 bytes, u64 low, u64 high, u64 words_per_block) {
    const u64 end = start + bytes;
    const u64 body_start = min((start + 15) & ~15ull, end);
    const u64 body_end = max(end & ~15ull, body_start);
    const u64 words = (body_end - body_start) / 16;

    const u64 first = blockIdx.x * words_per_block, last = min(first + words_per_block, words);
#pragma unroll 1
    for (u64 word = first + threadIdx.x; word < last; word += blockDim.x) {
        reinterpret_cast<ulonglong2*>(body_start)[word] = make_ulonglong2(low, high);
    }

    // The first warp writes the unaligned ends, half of it each.
    if (blockIdx.x == 0 && threadIdx.x < 32) {
        const bool head = threadIdx.x < 16;
        const u64 address = (head ? start : body_end) + threadIdx.x % 16;
        if (address < (head ? body_start : end)) {
            *reinterpret_cast<unsigned char*>(address) = (address & 8 ? high : low) >> (address % 8 * 8);
        }
    }
}
