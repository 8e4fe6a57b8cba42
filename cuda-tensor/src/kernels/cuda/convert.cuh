// Converts a thread's elements, as Rust's `as` and the half and float8 crates do.
//
// The types are known only at run time. An element is decoded to i32, u32 or f32 and encoded from
// that, so the code grows with the number of types and not of pairs. Each branch is the same for all
// threads and is taken once for all of a thread's elements, which makes it almost free.

#include "walk.cuh"

// In the order of `DType`.
enum Type : u32 { BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, F8E4M3, F8E5M2 };

// With equal types it is a copy, of words of any type.
struct Cast {
    Type to, from;
    u32 dst_size, src_size;
};

// Elements that move in one access.
template <class T, int N>
struct alignas(sizeof(T) * N) Vector {
    T at[N];
};

// A lane is the register that holds an element: u32, or u64 if either type has 8 bytes.
template <class Lane>
constexpr int VECTOR = sizeof(Lane) == 8 ? WIDE_VECTOR : NARROW_VECTOR;

// Calls `f` with a word of `size` bytes, which stands for its type.
template <class Lane, class F>
__device__ inline void with_word(u32 size, F f) {
    if (size == 1) f(u8());
    else if (size == 2) f(u16());
    else if (sizeof(Lane) == 4 || size == 4) f(u32());
    else f(Lane());
}

template <class Word, class Lane>
__device__ inline void store_vector(Word* to, const Lane* lanes) {
    Vector<Word, VECTOR<Lane>> vector;
    EACH(i, VECTOR<Lane>) vector.at[i] = lanes[i];
    *(Vector<Word, VECTOR<Lane>>*)to = vector;
}

__device__ inline float as_float(u32 bits) { return __uint_as_float(bits); }
__device__ inline u32 bits_of(float value) { return __float_as_uint(value); }
__device__ inline double as_double(u64 bits) { return __longlong_as_double(bits); }
__device__ inline u64 bits_of(double value) { return __double_as_longlong(value); }

// Makes the compiler compute its argument right here, and neither move it nor merge it with others.
__device__ inline u32 opaque(u32 bits) {
    asm volatile("" : "+r"(bits));
    return bits;
}

__device__ inline u32 from_f16(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
    return bits_of(value);
}

__device__ inline u32 to_f16(u32 bits) {
    u16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(as_float(bits)));
    return rounded;
}

// To the nearest, and ties to even. The result is the upper half.
__device__ inline u32 round_to_bf16(u32 bits) {
    bool is_number = as_float(bits) == as_float(bits);
    return is_number ? bits + 0x7fff + (bits >> 16 & 1) : 0x7fc00000;
}

// The fields move to those of an f32, and a product corrects the bias. The code of 480 means NaN.
__device__ inline u32 from_e4m3(u32 bits) {
    float value = as_float((int)(bits << 24) >> 4 & 0x87f00000) * 0x1p120f;
    return fabsf(value) == 480 ? 0x7fc00000 : bits_of(value);
}

// Gives the result in the low byte. What is too large becomes the largest finite value, infinity too.
// Adding a power of two that is `dropped` bits larger makes the hardware round the mantissa.
__device__ inline u32 to_fp8(u32 bits, u32 dropped, u32 least_normal, float largest) {
    float size = fminf(fabsf(as_float(bits)), largest);
    u32 exponent = max(bits_of(size) & 0x7f800000, least_normal);
    u32 code = bits_of(size + as_float(exponent + (dropped << 23))) + (exponent - least_normal >> dropped);
    return (as_float(bits) == as_float(bits) ? code : 0x7f) | (bits >> 24 & 0x80);
}

// Gives the type that the elements have afterwards: I32, U32 or F32.
template <int N>
__device__ inline Type decode(u32 (&v)[N], Type from) {
    if (from == BOOL) {
        EACH(i, N) v[i] = min(v[i], 1u);
    } else if (from == I8 || from == I16) {
        u32 unused = from == I8 ? 24 : 16;
        EACH(i, N) v[i] = (int)(v[i] << unused) >> unused;
    } else if (from == BF16) {
        EACH(i, N) v[i] <<= 16;
    } else if (from == F8E4M3) {
        EACH(i, N) v[i] = from_e4m3(v[i]);
    } else if (from == F16 || from == F8E5M2) {
        if (from == F8E5M2) EACH(i, N) v[i] = opaque(v[i] << 8);
        EACH(i, N) v[i] = from_f16(v[i]);
    }
    return from == U32 ? U32 : from <= I64 ? I32 : F32;
}

// For an integer type of up to 32 bits, other than U32.
template <int N>
__device__ inline void clamp(u32 (&v)[N], Type to) {
    int largest = to == U8 ? 255 : to == U16 ? 65535 : to == I8 ? 127 : to == I16 ? 32767 : ~0u >> 1;
    int least = to < I8 ? 0 : ~largest;
    EACH(i, N) v[i] = max(min((int)v[i], largest), least);
}

// `from` is what `decode` gave. The bits above a narrow type's are left as they fall.
template <int N>
__device__ inline void encode(u32 (&v)[N], const Cast& cast, Type from) {
    const Type to = cast.to;
    if (to == BOOL) {
        u32 counted = from == F32 ? ~0u >> 1 : ~0u;
        EACH(i, N) v[i] = min(v[i] & counted, 1u);
    } else if (to <= I64) {
        // From f32 to 32 bits, the hardware saturates and takes NaN to zero.
        if (from == F32 && to == U32) {
            EACH(i, N) v[i] = __float2uint_rz(as_float(v[i]));
        } else if (from == F32) {
            EACH(i, N) v[i] = __float2int_rz(as_float(v[i]));
            clamp(v, to);
        }
    } else {
        if (from == U32) {
            EACH(i, N) v[i] = bits_of((float)v[i]);
        } else if (from == I32) {
            EACH(i, N) v[i] = bits_of((float)(int)v[i]);
        }
        if (to == F16) {
            EACH(i, N) v[i] = to_f16(v[i]);
        } else if (to == BF16) {
            // Every value of one byte is exact.
            if (cast.src_size != 1) EACH(i, N) v[i] = opaque(round_to_bf16(v[i]));
            EACH(i, N) v[i] >>= 16;
        } else if (to != F32) {
            bool e4m3 = to == F8E4M3;
            u32 least_normal = bits_of(e4m3 ? 0x1p-6f : 0x1p-14f);
            EACH(i, N) v[i] = to_fp8(v[i], e4m3 ? 20 : 21, least_normal, e4m3 ? 448 : 57344);
        }
    }
}

template <int N>
__device__ inline void convert(u32 (&v)[N], const Cast& cast) {
    if (cast.to != cast.from) encode(v, cast, decode(v, cast.from));
}

// Keeps a trace of what it drops, so that a second rounding gives what a single one would.
__device__ inline u32 round_to_odd(double value) {
    float cut = __double2float_rz(value);
    return bits_of(cut) | (cut != value);
}

// As `decode`, from 8 bytes and with only as much kept as `to` needs.
template <int N>
__device__ inline Type narrow(u32 (&v)[N], const u64 (&wide)[N], Type to, Type from) {
    if (to == BOOL) {
        u32 counted = from == F64 ? ~0u >> 1 : ~0u;
        EACH(i, N) v[i] |= wide[i] >> 32 & counted;
    } else if (to <= I64 && from == F64) {
        if (to == U32) {
            EACH(i, N) v[i] = __double2uint_rz(as_double(wide[i]));
        } else {
            EACH(i, N) v[i] = __double2int_rz(as_double(wide[i]));
            clamp(v, to);
        }
        EACH(i, N) v[i] = as_double(wide[i]) == as_double(wide[i]) ? v[i] : 0;
    } else if (to <= I64) {
        // The low word is the result.
    } else if (from == U64) {
        EACH(i, N) v[i] = bits_of((float)wide[i]);
    } else if (from == I64) {
        EACH(i, N) v[i] = bits_of((float)(i64)wide[i]);
    } else if (to == F32 || to == F16) {
        EACH(i, N) v[i] = bits_of((float)as_double(wide[i]));
    } else {
        // half goes to f16 by way of f32, and to bf16 from the upper word alone.
        EACH(i, N) {
            bool is_cut = to == BF16 && as_double(wide[i]) == as_double(wide[i]);
            v[i] = round_to_odd(as_double(is_cut ? wide[i] >> 32 << 32 : wide[i]));
        }
    }
    return to <= I64 ? U32 : F32;
}

// As `decode`, to I64 or F64.
template <int N>
__device__ inline Type widen(u64 (&wide)[N], const u32 (&v)[N], Type from) {
    if (from == F32) {
        EACH(i, N) wide[i] = bits_of((double)as_float(v[i]));
        return F64;
    }
    EACH(i, N) wide[i] = from == U32 ? (i64)v[i] : (i64)(int)v[i];
    return I64;
}

// As `encode`, between types of 8 bytes.
template <int N>
__device__ inline void encode(u64 (&v)[N], Type to, Type from) {
    if (to == F64 && from == U64) {
        EACH(i, N) v[i] = bits_of((double)v[i]);
    } else if (to == F64 && from == I64) {
        EACH(i, N) v[i] = bits_of((double)(i64)v[i]);
    } else if (to != F64 && from == F64) {
        EACH(i, N) v[i] = as_double(v[i]) == as_double(v[i]) ? v[i] : 0;
        if (to == U64) {
            EACH(i, N) v[i] = __double2ull_rz(as_double(v[i]));
        } else {
            EACH(i, N) v[i] = __double2ll_rz(as_double(v[i]));
        }
    }
}

template <int N>
__device__ inline void convert(u64 (&wide)[N], const Cast& cast) {
    if (cast.to == cast.from) return;
    u32 v[N];
    EACH(i, N) v[i] = wide[i];
    if (cast.dst_size == 8) {
        encode(wide, cast.to, cast.src_size == 8 ? cast.from : widen(wide, v, decode(v, cast.from)));
    } else {
        encode(v, cast, narrow(v, wide, cast.to, cast.from));
        EACH(i, N) wide[i] = v[i];
    }
}
