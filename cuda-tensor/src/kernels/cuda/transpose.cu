// Transposes a batch of matrices through tiles of shared memory. The source is contiguous along x,
// and the destination along y.

#include "walk.cuh"

// All in words. A word holds V elements, so a thread turns squares of V by V in its registers.
struct Matrix {
    // Their lengths are the tiles along each side. Their steps are the two pitches.
    Axis x, y;
    int width, height;
    // Writing part of a sector is slow. So where the destination's rows are not aligned, each one's
    // share of a tile moves up to start on a sector, and a tile loads a halo of rows above it.
    u32 skews;
};

template <class Word>
__device__ inline void turn(Word (&)[1]) {}

__device__ inline void turn(u32 (&w)[2]) {
    u32 first = __byte_perm(w[0], w[1], 0x5410);
    w[1] = __byte_perm(w[0], w[1], 0x7632);
    w[0] = first;
}

__device__ inline void turn(u32 (&w)[4]) {
    u32 even[2] = {__byte_perm(w[0], w[1], 0x6240), __byte_perm(w[2], w[3], 0x6240)};
    u32 odd[2] = {__byte_perm(w[0], w[1], 0x7351), __byte_perm(w[2], w[3], 0x7351)};
    turn(even);
    turn(odd);
    w[0] = even[0], w[1] = odd[0], w[2] = even[1], w[3] = odd[1];
}

template <class Word, int V, int X, int Y>
__device__ void transpose(Word* __restrict__ dst, const Word* __restrict__ src, const Walk& batch,
                          const Matrix& matrix) {
    constexpr int HALO = SECTOR / sizeof(Word), DOWN = THREADS / X, ACROSS = THREADS / Y;
    constexpr int LOADS = (HALO + Y) / DOWN, STORES = X / ACROSS;
    static_assert(HALO % DOWN == 0, "a row of the block lies in the halo or below it");
    // The padding puts the words of a column in different banks.
    __shared__ Word tile[V][X][HALO + Y + 1];

    u32 index = blockIdx.x;
    int top = matrix.y.take(index) * Y, left = matrix.x.take(index) * X;
    const Place corner = locate(batch, index);
    const u32 src_pitch = matrix.y.step.src, dst_pitch = matrix.x.step.dst;

    int x = threadIdx.x % X, y = threadIdx.x / X;
    int row = top - HALO + y, rows = left + x < matrix.width ? matrix.height - row : 0;
    u32 first = corner.src + row * src_pitch * V + left + x;
    bool has_halo = matrix.skews && top != 0;
    Word words[LOADS][V] = {};
#pragma unroll
    for (int i = 0; i < LOADS; i++)
#pragma unroll
        for (int v = 0; v < V; v++)
            if (i * DOWN < rows && (i * DOWN >= HALO || has_halo))
                words[i][v] = at(src, first + (i * DOWN * V + v) * src_pitch);
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        turn(words[i]);
#pragma unroll
        for (int v = 0; v < V; v++) tile[v][x][y + i * DOWN] = words[i][v];
    }
    __syncthreads();

    x = threadIdx.x / Y, y = threadIdx.x % Y;
    int columns = matrix.width - (left + x);
    first = corner.dst + (left + x) * dst_pitch * V;
    u32 phase = (u64)dst / sizeof(Word), mask = matrix.skews ? HALO - 1 : 0;
#pragma unroll
    for (int i = 0; i < STORES; i++)
#pragma unroll
        for (int v = 0; v < V; v++) {
            u32 start = first + (i * ACROSS * V + v) * dst_pitch;
            int down = y - ((phase + start) & mask);
            Word word = tile[v][x + i * ACROSS][HALO + down];
            if (i * ACROSS < columns && u32(top + down) < matrix.height) at(dst, start + top + down) = word;
        }
}

// Named for the bytes of an element and of a word, and the tile's width and height in words.
#define KERNEL(element, word, Word, X, Y)                                            \
    extern "C" __global__ void __launch_bounds__(THREADS)                            \
        cuda_tensor_transpose_##element##_##word##_##X##_##Y(                        \
            Word* dst, const Word* src, const Walk batch, const Matrix matrix) {     \
        transpose<Word, word / element, X, Y>(dst, src, batch, matrix);              \
    }

KERNEL(1, 4, u32, 32, 32)
KERNEL(2, 4, u32, 32, 32)
KERNEL(4, 4, u32, 64, 64)
KERNEL(8, 8, u64, 64, 32)
