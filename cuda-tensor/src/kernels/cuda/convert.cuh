// Converts one element, as Rust's `as` and the half and float8 crates do.

#include "walk.cuh"

// In the order of `DType`.
enum Type : u32 { BOOL, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, F8E4M3, F8E5M2 };

__device__ constexpr int size_of(Type type) {
    return type == U64 || type == I64 || type == F64                  ? 8
           : type == U32 || type == I32 || type == F32                ? 4
           : type == U16 || type == I16 || type == F16 || type == BF16 ? 2
                                                                       : 1;
}

__device__ inline float from_f16(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
    return value == value ? value : __uint_as_float((bits & 0x8000) << 16 | bits << 13 | 0x7fc00000);
}

__device__ inline u32 to_f16(float value) {
    u16 rounded;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    u32 bits = __float_as_uint(value);
    return value == value ? rounded : (bits >> 16 & 0x8000) | 0x7e00 | (bits >> 13 & 0x3ff);
}

// Drops the low `DROPPED` bits, to the nearest and ties to even.
template <int DROPPED>
__device__ inline u32 round_off(u32 bits) {
    return (bits + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
}

__device__ inline u32 to_bf16(float value) {
    u32 bits = __float_as_uint(value);
    return value == value ? round_off<16>(bits) : bits >> 16 | 0x40;
}

__device__ inline float from_e4m3(u32 bits) {
    if ((bits & 0x7f) == 0x7f) return __uint_as_float(0x7fc00000);
    return from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

// What is too large becomes the largest finite value, infinity too.
template <int MANTISSA, int BIAS, int LARGEST>
__device__ inline u32 to_fp8(float value) {
    u32 sign = __float_as_uint(value) >> 24 & 0x80;
    if (value != value) return sign | 0x7f;
    float size = fminf(fabsf(value), LARGEST);
    if (size < 1.0f / (1 << (BIAS - 1)))
        return sign | __float2uint_rn(size * (1 << (BIAS - 1 + MANTISSA)));
    return sign | round_off<23 - MANTISSA>(__float_as_uint(size) - ((127 - BIAS) << 23));
}

// Keeps a trace of what it drops, so that a second rounding gives what a single one would.
__device__ inline float round_to_odd(double value) {
    float cut = __double2float_rz(value);
    return __uint_as_float(__float_as_uint(cut) | (cut != value));
}

// As half does: to f16 by way of f32, and to bf16 from the upper word alone.
__device__ inline float narrow(Type to, double value) {
    if (to == F32 || to == F16 || value != value) return value;
    return round_to_odd(to == BF16 ? __hiloint2double(__double2hiint(value), 0) : value);
}

__device__ inline u32 to_narrow_float(Type to, float value) {
    if (to == F32) return __float_as_uint(value);
    if (to == F16) return to_f16(value);
    if (to == BF16) return to_bf16(value);
    return to == F8E4M3 ? to_fp8<3, 7, 448>(value) : to_fp8<2, 15, 57344>(value);
}

// The hardware's conversions saturate, but not all of them take NaN to zero.
template <class Float>
__device__ inline u64 saturate(Type to, Float value) {
    if (value != value) return 0;
    if (to == U64) return (u64)value;
    if (to == I64) return (i64)value;
    if (to == U32) return (u32)value;
    int largest = to == U8 ? 255 : to == U16 ? 65535 : to == I8 ? 127 : to == I16 ? 32767 : ~0u >> 1;
    return max(min((int)value, largest), to < I8 ? 0 : ~largest);
}

__device__ inline u64 convert(Type to, Type from, u64 bits) {
    float value;
    if (from <= I64) {
        i64 integer = from == BOOL  ? bits != 0
                      : from == I8  ? (i64)(signed char)bits
                      : from == I16 ? (i64)(short)bits
                      : from == I32 ? (i64)(int)bits
                                    : (i64)bits;
        if (to <= I64) return to == BOOL ? integer != 0 : integer;
        if (to == F64) return __double_as_longlong(from == U64 ? (double)bits : (double)integer);
        value = from == U64 ? (float)bits : (float)integer;
    } else if (from == F64) {
        double wide = __longlong_as_double(bits);
        if (to <= I64) return to == BOOL ? wide != 0 : saturate(to, wide);
        value = narrow(to, wide);
    } else {
        value = from == F32      ? __uint_as_float(bits)
                : from == BF16   ? __uint_as_float(bits << 16)
                : from == F8E4M3 ? from_e4m3(bits)
                                 : from_f16(from == F16 ? bits : bits << 8);
        if (to <= I64) return to == BOOL ? value != 0 : saturate(to, value);
        if (to == F64) return __double_as_longlong(value);
    }
    return to_narrow_float(to, value);
}
