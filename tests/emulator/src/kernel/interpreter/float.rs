//! Floats of every width, in every rounding mode.
//!
//! An `f64` holds any narrower float exactly, so it carries the inputs. The host rounds only to
//! nearest, so other results are computed as integers and rounded once, by [`Format::round`].

use std::cmp::Ordering;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    NearestEven,
    NearestAway,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub(super) fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::TowardZero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Format {
    exponent_bits: u32,
    pub(super) fraction_bits: u32,
}

impl Format {
    pub(super) const F64: Self = Self::new(11, 52);
    pub(super) const F32: Self = Self::new(8, 23);
    pub(super) const TF32: Self = Self::new(8, 10);
    pub(super) const F16: Self = Self::new(5, 10);
    pub(super) const BF16: Self = Self::new(8, 7);
    pub(super) const E5M2: Self = Self::new(5, 2);
    /// It has no infinity, and only its largest magnitude is NaN.
    pub(super) const E4M3: Self = Self::new(4, 3);

    const fn new(exponent_bits: u32, fraction_bits: u32) -> Self {
        Self {
            exponent_bits,
            fraction_bits,
        }
    }

    #[inline]
    pub(super) fn bits(self) -> u32 {
        1 + self.exponent_bits + self.fraction_bits
    }

    #[inline]
    pub(super) fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that a GPU produces in every format but `f64`, which keeps payloads.
    #[inline]
    pub(super) fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The largest finite magnitude. Infinity is the next.
    #[inline]
    pub(super) fn largest(self) -> u64 {
        match self {
            Self::E4M3 => self.nan() - 1,
            _ => self.nan() - (1 << self.fraction_bits),
        }
    }

    /// The exponent of the smallest normal number.
    #[inline]
    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// Replaces a subnormal number with the zero of its sign.
    #[inline]
    pub(super) fn flush(self, bits: u64) -> u64 {
        match (bits & self.nan()) >> self.fraction_bits {
            0 => bits & self.sign(),
            _ => bits,
        }
    }

    #[inline]
    pub(super) fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            _ => self.decode_narrow(bits),
        }
    }

    fn decode_narrow(self, bits: u64) -> f64 {
        let magnitude = bits & self.nan();
        let value = if magnitude <= self.largest() {
            let exact = self.split(bits);
            exact.mantissa as u32 as f64 * f64::from_bits(((exact.exponent + 1023) as u64) << 52)
        } else if magnitude == self.largest() + 1 && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::from_bits(f64::NAN.to_bits() | magnitude << (52 - self.fraction_bits) & !(1 << 63))
        };
        if bits & self.sign() == 0 {
            value
        } else {
            -value
        }
    }

    #[inline]
    fn split(self, bits: u64) -> Exact {
        let magnitude = bits & self.nan();
        let steps = (magnitude >> self.fraction_bits).saturating_sub(1);
        Exact {
            is_negative: bits & self.sign() != 0,
            mantissa: (magnitude - (steps << self.fraction_bits)).into(),
            exponent: steps as i32 + self.least_exponent() - self.fraction_bits as i32,
        }
    }

    #[inline]
    pub(super) fn encode(self, value: f64, rounding: Rounding) -> u64 {
        match self {
            Self::F64 => value.to_bits(),
            _ if value.is_nan() => self.nan(),
            Self::F32 if rounding == Rounding::NearestEven => (value as f32).to_bits().into(),
            _ if value.is_infinite() => self.signed(value < 0.0, self.largest() + 1),
            _ => self.round(value.into(), rounding),
        }
    }

    #[inline]
    fn signed(self, is_negative: bool, magnitude: u64) -> u64 {
        magnitude | u64::from(is_negative) << (self.bits() - 1)
    }

    pub(super) fn round(self, exact: Exact, rounding: Rounding) -> u64 {
        let Some(top_bit) = exact.mantissa.checked_ilog2() else {
            return self.signed(exact.is_negative, 0);
        };
        let exponent = (top_bit as i32 + exact.exponent).max(self.least_exponent());
        let dropped = exponent - self.fraction_bits as i32 - exact.exponent;
        let (kept, rest, half) = match dropped {
            ..=0 => (exact.mantissa << -dropped, 0, 1),
            128.. => (0, 1, 2),
            _ => {
                let kept = exact.mantissa >> dropped;
                (kept, exact.mantissa - (kept << dropped), 1 << (dropped - 1))
            }
        };
        let is_outward = match rounding {
            Rounding::TowardZero => false,
            Rounding::Down => exact.is_negative,
            Rounding::Up => !exact.is_negative,
            Rounding::NearestEven | Rounding::NearestAway => true,
        };
        let grows = match rounding {
            Rounding::NearestEven => rest + (kept & 1) > half,
            Rounding::NearestAway => rest >= half,
            _ => is_outward && rest != 0,
        };
        // The leading bit of `kept`, and a carry out of it, add to the exponent.
        let steps = (exponent - self.least_exponent()) as u128;
        let magnitude = (steps << self.fraction_bits) + kept + u128::from(grows);
        let limit = self.largest() + u64::from(is_outward);
        self.signed(exact.is_negative, magnitude.min(limit.into()) as u64)
    }
}

/// `mantissa` × 2^`exponent`. Where bits were lost, the mantissa is long and its lowest bit is set.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    is_negative: bool,
    mantissa: u128,
    exponent: i32,
}

impl From<f64> for Exact {
    /// The value is finite.
    #[inline]
    fn from(value: f64) -> Self {
        Format::F64.split(value.to_bits())
    }
}

impl From<i128> for Exact {
    #[inline]
    fn from(value: i128) -> Self {
        Self {
            is_negative: value < 0,
            mantissa: value.unsigned_abs(),
            exponent: 0,
        }
    }
}

impl Exact {
    /// Moves the leading bit to bit 125, which leaves room for a carry.
    fn widened(self) -> Self {
        let shift = self.mantissa.leading_zeros() - 2;
        Self {
            mantissa: self.mantissa << shift,
            exponent: self.exponent - shift as i32,
            ..self
        }
    }

    pub(super) fn doubled(mut self) -> Self {
        self.exponent += 1;
        self
    }

    pub(super) fn times(self, other: Self) -> Self {
        Self {
            is_negative: self.is_negative != other.is_negative,
            mantissa: self.mantissa * other.mantissa,
            exponent: self.exponent + other.exponent,
        }
    }

    /// The rounding decides only the sign of a sum that cancels.
    pub(super) fn plus(self, other: Self, rounding: Rounding) -> Self {
        let mut terms = [self.widened(), other.widened()];
        terms.sort_by_key(|term| (term.mantissa != 0, term.exponent, term.mantissa));
        let [small, mut sum] = terms;
        let distance = (sum.exponent - small.exponent).clamp(0, 127);
        let mut aligned = small.mantissa >> distance;
        aligned |= u128::from(aligned << distance != small.mantissa);
        match (
            sum.is_negative == small.is_negative,
            sum.mantissa.cmp(&aligned),
        ) {
            (true, _) => sum.mantissa += aligned,
            (false, Ordering::Equal) => {
                sum.mantissa = 0;
                sum.is_negative = rounding == Rounding::Down;
            }
            (false, _) => sum.mantissa -= aligned,
        }
        sum
    }

    /// The divisor is not zero.
    pub(super) fn over(self, divisor: Self) -> Self {
        let dividend = self.widened();
        let is_inexact = !dividend.mantissa.is_multiple_of(divisor.mantissa);
        Self {
            is_negative: self.is_negative != divisor.is_negative,
            mantissa: (dividend.mantissa / divisor.mantissa) | u128::from(is_inexact),
            exponent: dividend.exponent - divisor.exponent,
        }
    }

    pub(super) fn square_root(self) -> Self {
        let wide = self.widened();
        let square = wide.mantissa << (wide.exponent & 1);
        let root = square.isqrt();
        Self {
            mantissa: root | u128::from(root * root != square),
            exponent: wide.exponent >> 1,
            ..self
        }
    }
}
