//! Arithmetic on floats.
//!
//! An approximate instruction gets the correctly rounded result, which lies within its error bound.

use crate::kernel::interpreter::decode::{Decoder, Statement};
use crate::kernel::interpreter::float::{Exact, Format, Rounding};
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

const QUIET_BIT: u64 = 1 << 51;
/// What an invalid operation on doubles gives.
const DOUBLE_NAN: u64 = 0xFFF8 << 48;

/// How an instruction reads floats and finishes its result.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mode {
    pub(super) format: Format,
    pub(super) is_pair: bool,
    pub(super) rounding: Rounding,
    /// `.ftz`: subnormal inputs and results become zero.
    pub(super) flushes: bool,
    /// `.sat`: the result is clamped to 0..=1.
    pub(super) saturates: bool,
    /// `.relu`: a negative result becomes zero.
    pub(super) rectifies: bool,
}

pub(super) fn rounding_named(name: &str) -> Option<Rounding> {
    match name {
        "rn" => Some(Rounding::NearestEven),
        "rz" => Some(Rounding::TowardZero),
        "rm" => Some(Rounding::Down),
        "rp" => Some(Rounding::Up),
        _ => None,
    }
}

impl Mode {
    pub(super) fn plain(t: Type) -> Parsed<Self> {
        Ok(Self {
            format: t.format.ok_or("its type is not a float")?,
            is_pair: t.is_pair(),
            rounding: Rounding::NearestEven,
            flushes: false,
            saturates: false,
            rectifies: false,
        })
    }

    /// Takes the modifiers that shape a result, apart from `.ftz`.
    pub(super) fn with_modifiers(mut self, statement: &mut Statement<'_>) -> Self {
        self.rounding = statement.take(rounding_named).unwrap_or(self.rounding);
        self.saturates = statement.flag("sat");
        self.rectifies = statement.flag("relu");
        self
    }

    #[inline]
    pub(super) fn read(self, bits: u64) -> f64 {
        self.format.decode(if self.flushes {
            self.format.flush(bits)
        } else {
            bits
        })
    }

    #[inline]
    pub(super) fn finish(self, bits: u64) -> u64 {
        let bits = if self.flushes {
            self.format.flush(bits)
        } else {
            bits
        };
        if !self.saturates && !self.rectifies {
            return bits;
        }
        match self.format.decode(bits) {
            ..=0.0 => 0,
            value if self.saturates && value.is_nan() => 0,
            1.0.. if self.saturates => self.encode(1.0),
            _ => bits,
        }
    }

    #[inline]
    pub(super) fn encode(self, value: f64) -> u64 {
        self.format.encode(value, self.rounding)
    }

    /// Applies `function` to the inputs, or to each half of them if they are pairs.
    #[inline]
    pub(super) fn apply<const N: usize>(
        self,
        inputs: [u64; N],
        function: &dyn Fn(Self, [f64; N]) -> u64,
    ) -> u64 {
        let part = |shift: u32| {
            let values = inputs.map(|bits| self.read(bits >> shift));
            self.finish(function(self, values))
        };
        match self.is_pair {
            true => part(0) & 0xFFFF | part(16) << 16,
            false => part(0),
        }
    }

    /// Encodes the result of an operation. `nearest` is what the host makes of it in `f64`, which
    /// is right for infinite inputs, and is precise enough to be rounded again to a narrower float.
    #[inline]
    fn result(self, inputs: &[f64], nearest: f64, exact: impl Fn() -> Exact) -> u64 {
        if nearest.is_nan() && self.format == Format::F64 {
            let nan = inputs.iter().find(|input| input.is_nan());
            return nan.map_or(DOUBLE_NAN, |nan| nan.to_bits() | QUIET_BIT);
        }
        let is_special = nearest.is_nan() || inputs.iter().any(|input| input.is_infinite());
        // A value between two narrower floats rounds, in any direction, as the exact result does.
        let is_between = self.format != Format::F64 && nearest.to_bits() << 36 != 0;
        match is_special || is_between || self.rounding == Rounding::NearestEven {
            true => self.flush_if_tiny(self.encode(nearest), exact),
            false => self.flush_if_tiny(self.format.round(exact(), self.rounding), exact),
        }
    }

    /// `.ftz` rounds to the full precision first, so it also flushes a result that would reach the
    /// smallest normal number only by the coarser steps of the subnormal ones.
    #[inline]
    fn flush_if_tiny(self, bits: u64, exact: impl Fn() -> Exact) -> u64 {
        let smallest = 1 << self.format.fraction_bits;
        let magnitude = |bits: u64| bits & !self.format.sign();
        let doubled = || self.format.round(exact().doubled(), self.rounding);
        match self.flushes && magnitude(bits) == smallest && magnitude(doubled()) < 2 * smallest {
            true => bits & self.format.sign(),
            false => bits,
        }
    }

    /// Encodes `value`, or passes `input` on if that is a NaN.
    pub(super) fn nearest(self, input: f64, value: f64) -> u64 {
        self.result(&[input], value, || value.into())
    }
}

pub(super) fn add(mode: Mode, [a, b]: [f64; 2]) -> u64 {
    mode.result(&[b, a], a + b, || {
        Exact::from(a).plus(b.into(), mode.rounding)
    })
}

fn subtract(mode: Mode, [a, b]: [f64; 2]) -> u64 {
    add(mode, [a, if b.is_nan() { b } else { -b }])
}

fn multiply(mode: Mode, [a, b]: [f64; 2]) -> u64 {
    mode.result(&[b, a], a * b, || Exact::from(a).times(b.into()))
}

fn multiply_add(mode: Mode, [a, b, c]: [f64; 3]) -> u64 {
    let exact = || Exact::from(a).times(b.into()).plus(c.into(), mode.rounding);
    match (mode.format, mode.rounding) {
        (Format::F32, Rounding::NearestEven) => {
            mode.flush_if_tiny(single((a as f32).mul_add(b as f32, c as f32)), exact)
        }
        // Unlike the other operations, this one cannot be rounded twice.
        (Format::F16 | Format::BF16, _) if (a + b + c).is_finite() => {
            mode.flush_if_tiny(mode.format.round(exact(), mode.rounding), exact)
        }
        _ => mode.result(&[b, c, a], a.mul_add(b, c), exact),
    }
}

fn divide(mode: Mode, [a, b]: [f64; 2]) -> u64 {
    match b == 0.0 && !(a / b).is_nan() {
        true => mode.encode(a / b),
        false => mode.result(&[a, b], a / b, || Exact::from(a).over(b.into())),
    }
}

/// `div.approx` multiplies by a reciprocal, which is zero for the largest divisors.
fn divide_quickly(mode: Mode, [a, b]: [f64; 2]) -> u64 {
    match b.abs() > 2f64.powi(126) {
        true => mode.encode(a * 0f64.copysign(b)),
        false => divide(mode, [a, b]),
    }
}

fn square_root(mode: Mode, [a]: [f64; 1]) -> u64 {
    mode.result(&[a], a.sqrt(), || Exact::from(a).square_root())
}

/// As `mul_add`, which is a call into the C library on most targets. A product of singles is exact
/// in a double, so rounding the sum twice goes wrong only from a tie or among subnormal numbers.
#[inline]
fn fused(a: f32, b: f32, c: f32) -> f32 {
    let sum = f64::from(a) * f64::from(b) + f64::from(c);
    let is_tie = sum.to_bits() << 35 == 1 << 63;
    match is_tie || sum.abs() < f32::MIN_POSITIVE.into() {
        true => a.mul_add(b, c),
        false => sum as f32,
    }
}

#[inline]
fn single(value: f32) -> u64 {
    if value.is_nan() {
        Format::F32.nan()
    } else {
        value.to_bits().into()
    }
}

#[inline]
fn as_single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

fn emit<const N: usize>(
    d: &mut Decoder<'_>,
    t: Type,
    mode: Mode,
    function: impl Fn(Mode, [f64; N]) -> u64 + 'static,
) -> Parsed {
    // Behind a pointer, all operations share one compiled loop.
    emit_boxed(d, t, mode, Box::new(function))
}

fn emit_boxed<const N: usize>(
    d: &mut Decoder<'_>,
    t: Type,
    mode: Mode,
    function: Box<dyn Fn(Mode, [f64; N]) -> u64>,
) -> Parsed {
    d.compute([t; N], move |inputs| mode.apply(inputs, &*function))
}

pub(super) fn decode(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let mut mode = Mode::plain(t)?;
    if mode.format.bits() == 8 {
        return Err(d.statement.unknown_form());
    }
    mode.flushes = d.statement.flag("ftz");
    let approximates = d.statement.flag("approx");
    let opcode = d.statement.opcode;
    if !approximates && !matches!(opcode, "abs" | "neg" | "min" | "max" | "copysign") {
        mode = mode.with_modifiers(&mut d.statement);
    }
    // Most arithmetic is of this kind, and the host does it directly.
    let is_plain_single = mode.format == Format::F32 && mode == Mode::plain(t)?;
    match (opcode, approximates) {
        ("add", false) if is_plain_single => {
            d.compute([t; 2], |[a, b]| single(as_single(a) + as_single(b)))
        }
        ("sub", false) if is_plain_single => {
            d.compute([t; 2], |[a, b]| single(as_single(a) - as_single(b)))
        }
        ("mul", false) if is_plain_single => {
            d.compute([t; 2], |[a, b]| single(as_single(a) * as_single(b)))
        }
        ("fma" | "mad", false) if is_plain_single => d.compute([t; 3], |[a, b, c]| {
            single(fused(as_single(a), as_single(b), as_single(c)))
        }),
        ("div", false) if is_plain_single => {
            d.statement.flag("full");
            d.compute([t; 2], |[a, b]| single(as_single(a) / as_single(b)))
        }
        ("add", false) => emit(d, t, mode, add),
        ("sub", false) => emit(d, t, mode, subtract),
        ("mul", false) => emit(d, t, mode, multiply),
        ("fma" | "mad", false) => emit(d, t, mode, multiply_add),
        ("div", true) => emit(d, t, mode, divide_quickly),
        ("div", false) => {
            d.statement.flag("full");
            emit(d, t, mode, divide)
        }
        ("rcp", _) => emit(d, t, mode, |mode, [a]| divide(mode, [1.0, a])),
        ("sqrt", _) => emit(d, t, mode, square_root),
        ("rsqrt", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, 1.0 / a.sqrt())),
        ("sin", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.sin())),
        ("cos", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.cos())),
        ("lg2", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.log2())),
        ("ex2", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.exp2())),
        ("tanh", true) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.tanh())),
        ("abs", false) => emit(d, t, mode, |mode, [a]| mode.nearest(a, a.abs())),
        ("neg", false) => emit(d, t, mode, |mode, [a]| mode.nearest(a, -a)),
        ("copysign", false) => {
            let sign = mode.format.sign();
            d.compute([t; 2], move |[a, b]| a & sign | b & !sign)
        }
        ("min" | "max", false) => extreme(d, t, mode),
        _ => Err(d.statement.unknown_form()),
    }
}

fn extreme(d: &mut Decoder<'_>, t: Type, mode: Mode) -> Parsed {
    let wants_larger = d.statement.opcode == "max";
    let keeps_nan = d.statement.flag("NaN");
    let compares_sizes = d.statement.flag("xorsign") && d.statement.flag("abs");
    emit(d, t, mode, move |mode, [a, b]| {
        let negates = compares_sizes && a.is_sign_negative() != b.is_sign_negative();
        let [x, y] = if compares_sizes {
            [a.abs(), b.abs()]
        } else {
            [a, b]
        };
        let chosen = match (x.is_nan(), y.is_nan()) {
            (true, _) | (_, true) if keeps_nan => f64::NAN,
            (true, _) => y,
            (_, true) => x,
            // This order puts -0 below +0.
            _ if x.total_cmp(&y).is_gt() == wants_larger => x,
            _ => y,
        };
        mode.nearest(b, if negates { -chosen } else { chosen })
    })
}
