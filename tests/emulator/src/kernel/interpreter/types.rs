//! The types that instructions name.

use super::float::Format;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Type {
    pub(super) bits: u32,
    pub(super) is_signed: bool,
    /// For a pair such as `f16x2`, the format of each half.
    pub(super) format: Option<Format>,
}

impl Type {
    pub(super) const PREDICATE: Self = Self::unsigned(1);
    pub(super) const U32: Self = Self::unsigned(32);
    pub(super) const U64: Self = Self::unsigned(64);

    pub(super) const fn unsigned(bits: u32) -> Self {
        Self {
            bits,
            is_signed: false,
            format: None,
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let (format, bits) = match name {
            "pred" => return Some(Self::PREDICATE),
            "f64" => (Format::F64, 64),
            "f32" => (Format::F32, 32),
            "f16" => (Format::F16, 16),
            "f16x2" => (Format::F16, 32),
            "bf16" => (Format::BF16, 16),
            "bf16x2" => (Format::BF16, 32),
            "e4m3x2" => (Format::E4M3, 16),
            "e5m2x2" => (Format::E5M2, 16),
            _ => {
                let bits = name.strip_prefix(['b', 'u', 's'])?.parse().ok()?;
                return matches!(bits, 8 | 16 | 32 | 64).then_some(Self {
                    is_signed: name.starts_with('s'),
                    ..Self::unsigned(bits)
                });
            }
        };
        Some(Self {
            format: Some(format),
            ..Self::unsigned(bits)
        })
    }

    pub(super) fn is_pair(self) -> bool {
        self.format.is_some_and(|format| format.bits() != self.bits)
    }

    #[inline]
    pub(super) fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The value in a register, extended to 64 bits with its sign or with zeros.
    #[inline]
    pub(super) fn extend(self, register: u64) -> u64 {
        let sign = u64::from(self.is_signed) << (self.bits - 1);
        ((register & self.mask()) ^ sign).wrapping_sub(sign)
    }

    /// A number that sorts as the integer in the register does.
    #[inline]
    pub(super) fn rank(self, register: u64) -> u64 {
        (register & self.mask()) ^ u64::from(self.is_signed) << (self.bits - 1)
    }

    /// The integer in a register.
    #[inline]
    pub(super) fn value(self, register: u64) -> i128 {
        match self.is_signed {
            true => (self.extend(register) as i64).into(),
            false => (register & self.mask()).into(),
        }
    }

    /// The integer of this type that is nearest to `value`.
    #[inline]
    pub(super) fn saturate(self, value: i128) -> u64 {
        let least = -(i128::from(self.is_signed) << (self.bits - 1));
        value.clamp(least, least + i128::from(self.mask())) as u64
    }

    #[inline]
    pub(super) fn min(self, a: u64, b: u64) -> u64 {
        if self.rank(a) < self.rank(b) { a } else { b }
    }

    #[inline]
    pub(super) fn max(self, a: u64, b: u64) -> u64 {
        if self.rank(a) > self.rank(b) { a } else { b }
    }
}
