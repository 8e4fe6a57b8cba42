// Makes many independent copies in one launch. It takes a grid and blocks of any size.

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

// As in piece.rs.
struct Piece {
    u64 dst, src;
    u32 width, rows, dst_pitch, src_pitch;
};

// As many as fit beside the other parameters.
struct Carried {
    Piece pieces[4096 / sizeof(Piece) - 1];
};

// The words that a thread has in flight.
constexpr int WORDS = 4;

template <class Word>
__device__ void copy(const Piece& piece, u32 share, u32 shares) {
    const u32 width = piece.width / sizeof(Word), count = width * piece.rows;
#pragma unroll 1
    for (u32 first = share * WORDS * blockDim.x + threadIdx.x; first < count; first += shares * WORDS * blockDim.x) {
        Word words[WORDS];
        Word* to[WORDS];
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            // Past the end, a thread reads the last word again and writes nothing.
            const u32 index = min(first + i * blockDim.x, count - 1);
            const u32 row = piece.rows == 1 ? 0 : index / width, column = index - row * width;
            to[i] = (Word*)(piece.dst + (u64)row * piece.dst_pitch) + column;
            words[i] = ((const Word*)(piece.src + (u64)row * piece.src_pitch))[column];
        }
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            if (first + i * blockDim.x < count) *to[i] = words[i];
    }
}

// Each piece is `shares` tasks. The list is `uploaded`, or else among the parameters.
extern "C" __global__ void cuda_driver_copy_pieces(const Piece* uploaded, u32 tasks, u32 shares, const Carried carried) {
#pragma unroll 1
    for (u32 task = blockIdx.x; task < tasks; task += gridDim.x) {
        const u32 index = task / shares, share = task % shares;
        Piece piece;
        if (uploaded) piece = uploaded[index];
        else piece = carried.pieces[index];
        const u32 bits = piece.dst | piece.src | piece.width | piece.dst_pitch | piece.src_pitch;
        if (bits % 16 == 0) copy<uint4>(piece, share, shares);
        else if (bits % 4 == 0) copy<u32>(piece, share, shares);
        else if (bits % 2 == 0) copy<unsigned short>(piece, share, shares);
        else copy<u8>(piece, share, shares);
    }
}
