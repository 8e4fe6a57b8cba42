// What the layout kernels share. The structs mirror those of ../walk.rs.
//
// Indices and offsets are 32 bits wide: the host cuts larger work into pieces.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef uint4 u128;

constexpr int MAX_RANK = 8;
constexpr u32 THREADS = 256;

struct Axis {
    u32 len, magic, shift;
    int dst, src;

    // Exact below 2^31, for a length of 2 or more.
    __device__ u32 divide(u32 index) const { return __umulhi(index, magic) >> shift; }
};

// Turns an index below `count` into two offsets. The first axis varies fastest.
struct Walk {
    u32 count, rank;
    Axis axes[MAX_RANK];
};

// Locates the indices `first`, `first + THREADS` and so on.
template <int N>
__device__ inline void locate(const Walk& walk, u32 first, int (&dst)[N], int (&src)[N]) {
    u32 rest[N];
#pragma unroll
    for (int i = 0; i < N; i++) rest[i] = first + i * THREADS, dst[i] = src[i] = 0;
#pragma unroll 1
    for (u32 a = 0; a + 1 < walk.rank; a++) {
        const Axis axis = walk.axes[a];
#pragma unroll
        for (int i = 0; i < N; i++) {
            u32 outer = axis.divide(rest[i]), index = rest[i] - outer * axis.len;
            dst[i] += index * axis.dst;
            src[i] += index * axis.src;
            rest[i] = outer;
        }
    }
    const Axis last = walk.axes[walk.rank - 1];
#pragma unroll
    for (int i = 0; i < N; i++) dst[i] += rest[i] * last.dst, src[i] += rest[i] * last.src;
}

// Elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
    T at[N];
};
