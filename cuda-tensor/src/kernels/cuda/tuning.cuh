// The figures that the kernels and the host must agree on. ../tuning.rs reads them from this file,
// so each is a plain number.

// The threads of a block.
constexpr int THREADS = 256;
// The axes of a walk: those of a tensor, one within an element, and one that is split in two.
constexpr int WALK_RANK = 10;
// The widest access of a thread, in bytes.
constexpr int WIDEST = 16;
// The bytes that memory is written in.
constexpr int SECTOR = 32;

// general.cu: the most words, and the most bytes, that a thread has in flight.
constexpr int GENERAL_WORDS = 8;
constexpr int GENERAL_BYTES = 32;

// rows.cu: the words of a thread.
constexpr int ROW_WORDS = 2;

// convert.cuh: the elements of a vector, without and with a type of 8 bytes.
constexpr int NARROW_VECTOR = 4;
constexpr int WIDE_VECTOR = 2;

// direct.cu: the vectors of a thread, in all but small copies.
constexpr int DIRECT_VECTORS = 4;

// staged.cu: the words of a tile that a thread loads, and the vectors that it moves at once in a copy,
// and in a cast without and with a type of 8 bytes. More would take the driver too long to compile.
constexpr int STAGED_WORDS = 8;
constexpr int STAGED_COPIES = 4;
constexpr int STAGED_NARROW_CASTS = 2;
constexpr int STAGED_WIDE_CASTS = 1;

// indexed.cu: as for general.cu, and the 32-bit words of lists that fit among a launch's parameters.
constexpr int INDEXED_WORDS = 16;
constexpr int INDEXED_BYTES = 64;
constexpr int INLINE_WORDS = 896;
