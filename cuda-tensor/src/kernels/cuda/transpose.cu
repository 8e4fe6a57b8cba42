// Transposes a batch of matrices through tiles of shared memory. The source is contiguous along x,
// and the destination along y.

#include "walk.cuh"

// All in words. A word holds V elements, so a thread turns squares of V by V in its registers.
struct Matrix {
    // Their lengths are the tiles along each side. `x.dst` and `y.src` are the two pitches.
    Axis x, y;
    u32 width, height;
};

__device__ inline u32 take(const Axis& axis, u32& index) {
    u32 outer = axis.len == 1 ? index : axis.divide(index), inner = index - outer * axis.len;
    index = outer;
    return inner;
}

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

template <class Word, int V, int X, int Y, int BLOCK>
__device__ void transpose(Word* __restrict__ dst, const Word* __restrict__ src, const Walk& batch,
                          const Matrix& matrix) {
    // The padding puts the words of a column in different banks.
    __shared__ Word tile[V][X][Y + (sizeof(Word) < 4 ? 4 / sizeof(Word) : 1)];
    constexpr int N = X * Y / BLOCK;

    u32 index = blockIdx.x;
    u32 top = take(matrix.y, index) * Y, left = take(matrix.x, index) * X;
    int to[1], from[1];
    locate(batch, index, to, from);
    int width = matrix.width - left, height = matrix.height - top;

    int x = threadIdx.x % X, y = threadIdx.x / X;
    src += from[0] + int(top + y) * V * matrix.y.src + int(left + x);
    int rows = x < width ? height - y : 0;
    Word words[N][V] = {};
#pragma unroll
    for (int i = 0; i < N; i++)
#pragma unroll
        for (int v = 0; v < V; v++)
            if (i * (BLOCK / X) < rows) words[i][v] = src[(i * (BLOCK / X) * V + v) * matrix.y.src];
#pragma unroll
    for (int i = 0; i < N; i++) {
        turn(words[i]);
#pragma unroll
        for (int v = 0; v < V; v++) tile[v][x][y + i * (BLOCK / X)] = words[i][v];
    }
    __syncthreads();

    x = threadIdx.x / Y, y = threadIdx.x % Y;
    dst += to[0] + int(left + x) * V * matrix.x.dst + int(top + y);
    int columns = y < height ? width - x : 0;
#pragma unroll
    for (int i = 0; i < N; i++)
#pragma unroll
        for (int v = 0; v < V; v++) {
            Word word = tile[v][x + i * (BLOCK / Y)][y];
            if (i * (BLOCK / Y) < columns) dst[(i * (BLOCK / Y) * V + v) * matrix.x.dst] = word;
        }
}

// Named for the bytes of an element and of a word, and the tile's width and height in words.
#define KERNEL(element, word, Word, X, Y, BLOCK)                                                \
    extern "C" __global__ void __launch_bounds__(BLOCK)                                         \
        cuda_tensor_transpose_##element##_##word##_##X##_##Y(Word* dst, const Word* src,        \
                                                             const Walk batch, const Matrix m) { \
        transpose<Word, word / element, X, Y, BLOCK>(dst, src, batch, m);                       \
    }

KERNEL(1, 1, u8, 64, 128, 256)
KERNEL(1, 4, u32, 32, 32, 256)
KERNEL(2, 2, u16, 64, 128, 256)
KERNEL(2, 4, u32, 32, 32, 256)
KERNEL(4, 4, u32, 64, 64, 256)
KERNEL(8, 8, u64, 32, 32, 256)
