//! Conversions.

use super::arithmetic::{Mode, rounding_named};
use crate::kernel::interpreter::decode::Decoder;
use crate::kernel::interpreter::float::{Format, Rounding};
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

pub(super) fn decode(d: &mut Decoder<'_>) -> Parsed {
    if d.statement.flag("tf32") {
        return to_tf32(d);
    }
    if d.statement.flag("pack") {
        return pack_integers(d);
    }
    let to = d.statement.take_type()?;
    let from = d.statement.take_type()?;
    // `.ftz` concerns only the sides that are `f32`, and a GPU ignores it on the way to `f16`.
    let flushes = d.statement.flag("ftz") && to.format != Some(Format::F16);
    let [target, source] = [to, from].map(|t| {
        let mode = Mode::plain(t).ok()?;
        let flushes = flushes && mode.format == Format::F32;
        Some(Mode { flushes, ..mode })
    });
    match (target, source) {
        (None, None) if d.statement.flag("sat") => {
            d.compute([from], move |[a]| to.saturate(from.value(a)))
        }
        (None, None) => d.compute([from], move |[a]| to.extend(from.extend(a))),
        (None, Some(source)) => to_integer(d, to, from, source),
        (Some(target), None) => {
            let target = target.with_modifiers(&mut d.statement);
            d.compute([from], move |[a]| {
                target.finish(target.format.round(from.value(a).into(), target.rounding))
            })
        }
        (Some(target), Some(source)) => between_floats(d, from, target, source),
    }
}

/// Clamps two integers, and puts them side by side, below a third operand if there is room.
fn pack_integers(d: &mut Decoder<'_>) -> Parsed {
    d.statement.required(&["sat"])?;
    let name = d
        .statement
        .required(&["s16", "u16", "s8", "u8", "s4", "u4", "s2", "u2"])?;
    let to = Type {
        is_signed: name.starts_with('s'),
        ..Type::unsigned(name[1..].parse().expect("one of those above"))
    };
    let from = d.statement.take_type()?;
    let append =
        move |all: u64, next: u64| all << to.bits | to.saturate(from.value(next)) & to.mask();
    match d.statement.flag("b32") {
        true => d.compute([from; 3], move |[a, b, rest]| append(append(rest, a), b)),
        false => d.compute([from; 2], move |[a, b]| append(append(0, a), b)),
    }
}

/// Takes `.rni` or one of its kin.
fn integer_rounding(d: &mut Decoder<'_>) -> Option<Rounding> {
    d.statement
        .take(|name| rounding_named(name.strip_suffix('i')?))
}

fn to_integer(d: &mut Decoder<'_>, to: Type, from: Type, source: Mode) -> Parsed {
    let rounding = integer_rounding(d).ok_or_else(|| d.statement.unknown_form())?;
    // It saturates with or without this.
    d.statement.flag("sat");
    let nan = match from.bits == 64 || to.bits == 64 {
        true => to.extend(1 << (to.bits - 1)),
        false => 0,
    };
    d.compute([from], move |[a]| match source.read(a) {
        value if value.is_nan() => nan,
        value => to.saturate(rounding.to_integer(value) as i128),
    })
}

fn between_floats(d: &mut Decoder<'_>, from: Type, target: Mode, source: Mode) -> Parsed {
    let to_whole = integer_rounding(d);
    let target = target.with_modifiers(&mut d.statement);
    let stays_finite = d.statement.flag("satfinite");
    let convert = move |bits: u64| {
        let value = source.read(bits);
        if value.is_nan() {
            return target.finish(converted_nan(bits, target, source));
        }
        let bits = target.encode(to_whole.map_or(value, |rounding| rounding.to_integer(value)));
        target.finish(if stays_finite {
            finite(target.format, bits)
        } else {
            bits
        })
    };
    let width = target.format.bits();
    let pack = move |high: u64, low: u64| convert(high) << width | convert(low);
    match (target.is_pair, source.is_pair) {
        (false, false) => d.compute([from], move |[a]| convert(a)),
        (true, false) => d.compute([from; 2], move |[a, b]| pack(a, b)),
        (true, true) => d.compute([from], move |[a]| pack(a >> source.format.bits(), a)),
        (false, true) => Err(d.statement.unknown_form()),
    }
}

/// Conversions to and from `f64` keep what they can of a NaN's sign and payload, and the plain one
/// from `bf16` to `f32` is only a shift.
fn converted_nan(bits: u64, target: Mode, source: Mode) -> u64 {
    let to = target.format;
    let nan = match (source.format, to) {
        (Format::BF16, Format::F32) if !target.flushes => return bits << 16,
        (Format::F32, Format::F64) if source.flushes => source.read(Format::F32.nan()),
        (Format::F64, _) | (_, Format::F64) => source.read(bits),
        _ => return to.nan(),
    };
    let fraction = (nan.to_bits() & ((1 << 52) - 1) | 1 << 51) >> (52 - to.fraction_bits);
    let sign = if nan.is_sign_negative() { to.sign() } else { 0 };
    sign | (to.largest() + 1) | fraction
}

/// Replaces an infinity with the largest number of its sign.
fn finite(format: Format, bits: u64) -> u64 {
    bits & format.sign() | (bits & format.nan()).min(format.largest())
}

/// A `tf32` lies in the upper bits of an `f32`.
fn to_tf32(d: &mut Decoder<'_>) -> Parsed {
    let from = d.statement.take_type()?;
    let source = Mode::plain(from)?;
    let mut target = source.with_modifiers(&mut d.statement);
    target.format = Format::TF32;
    if d.statement.flag("rna") {
        target.rounding = Rounding::NearestAway;
    }
    let stays_finite = d.statement.flag("satfinite");
    d.compute([from], move |[a]| {
        let value = source.read(a);
        if value.is_nan() && target.rounding == Rounding::NearestAway {
            // A GPU cuts a NaN short here, and steps back from it as it does from an infinity.
            return ((a >> 13) - u64::from(stays_finite)) << 13;
        }
        let bits = target.encode(value);
        let is_clamped = stays_finite && !value.is_nan();
        target.finish(if is_clamped {
            finite(target.format, bits)
        } else {
            bits
        }) << 13
    })
}
