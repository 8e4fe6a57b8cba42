//! Integer arithmetic.

use crate::kernel::interpreter::code::Operand;
use crate::kernel::interpreter::decode::Decoder;
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

pub(super) fn add(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let subtracts = d.statement.opcode.starts_with("sub");
    if let Some(carry) = Carry::take(d) {
        let (result, inputs) = d.result_and_inputs([t, t])?;
        let result = d.result(&result)?;
        carry.emit(d, t, result, inputs, subtracts);
        return Ok(());
    }
    match (subtracts, d.statement.flag("sat")) {
        (false, false) => d.compute([t, t], |[a, b]| a.wrapping_add(b)),
        (true, false) => d.compute([t, t], |[a, b]| a.wrapping_sub(b)),
        (false, true) => d.compute([t, t], move |[a, b]| t.saturate(t.value(a) + t.value(b))),
        (true, true) => d.compute([t, t], move |[a, b]| t.saturate(t.value(a) - t.value(b))),
    }
}

/// How an instruction of a multi-word sum uses the carry flag.
struct Carry {
    reads: bool,
    writes: bool,
}

impl Carry {
    fn take(d: &mut Decoder<'_>) -> Option<Self> {
        let reads = d.statement.opcode.ends_with('c');
        let writes = d.statement.flag("cc");
        (reads || writes).then_some(Self { reads, writes })
    }

    fn emit(self, d: &mut Decoder<'_>, t: Type, result: Operand, ab: [Operand; 2], borrows: bool) {
        let carry = if self.reads {
            Operand::CARRY
        } else {
            Operand::ZERO
        };
        let inputs = [ab[0], ab[1], carry];
        let total = move |[a, b, carry]: [u64; 3]| {
            let addend = i128::from(b & t.mask()) + i128::from(carry & 1);
            i128::from(a & t.mask()) + if borrows { -addend } else { addend }
        };
        let sum = d.temporary(inputs, move |inputs| total(inputs) as u64);
        if self.writes {
            d.assign(Operand::CARRY, inputs, move |inputs| {
                (total(inputs) >> t.bits) as u64
            });
        }
        d.copy(result, sum);
    }
}

pub(super) fn multiply(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let part = d.statement.required(&["lo", "hi", "wide"])?;
    let is_short = d.statement.opcode.ends_with("24");
    let addend = match d.statement.opcode.starts_with("mad") {
        true => d.statement.pop().and_then(|term| d.input(&term, t))?,
        false => Operand::ZERO,
    };
    let (result, [a, b]) = d.result_and_inputs([t, t])?;
    let result = d.result(&result)?;
    let factor = if is_short { Type { bits: 24, ..t } } else { t };
    let shift = match part {
        "hi" if is_short => 16,
        "hi" => t.bits,
        _ => 0,
    };
    let product = move |a, b| (factor.value(a).wrapping_mul(factor.value(b)) >> shift) as u64;
    let inputs = [a, b, addend];
    if let Some(carry) = Carry::take(d) {
        let product = d.temporary([a, b], move |[a, b]| product(a, b));
        carry.emit(d, t, result, [product, addend], false);
    } else if d.statement.flag("sat") {
        d.assign(result, inputs, move |[a, b, c]| {
            t.saturate(t.value(product(a, b)) + t.value(c))
        });
    } else if part == "lo" && !is_short {
        d.assign(result, inputs, |[a, b, c]| {
            a.wrapping_mul(b).wrapping_add(c)
        });
    } else if t.bits < 64 {
        // The same as the last case, and much faster.
        d.assign(result, inputs, move |[a, b, c]| {
            (factor.extend(a).wrapping_mul(factor.extend(b)) >> shift).wrapping_add(c)
        });
    } else {
        d.assign(result, inputs, move |[a, b, c]| {
            product(a, b).wrapping_add(c)
        });
    }
    Ok(())
}

pub(super) fn other(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let opcode = d.statement.opcode;
    match opcode {
        "div" => d.compute([t, t], move |[a, b]| divide(t, a, b).0),
        "rem" => d.compute([t, t], move |[a, b]| divide(t, a, b).1),
        "abs" => d.compute([t], move |[a]| (t.extend(a) as i64).unsigned_abs()),
        "neg" => d.compute([t], |[a]| a.wrapping_neg()),
        "sad" => d.compute([t, t, t], move |[a, b, c]| {
            t.rank(a).abs_diff(t.rank(b)).wrapping_add(c)
        }),
        "min" if d.statement.flag("relu") => d.compute([t, t], move |[a, b]| t.max(t.min(a, b), 0)),
        "max" if d.statement.flag("relu") => d.compute([t, t], move |[a, b]| t.max(t.max(a, b), 0)),
        "min" => d.compute([t, t], move |[a, b]| t.min(a, b)),
        _ => d.compute([t, t], move |[a, b]| t.max(a, b)),
    }
}

/// The type of each half of `s16x2` or `u16x2`.
pub(super) fn half_of_pair(name: &str) -> Option<Type> {
    Type::named(name.strip_suffix("x2")?).filter(|half| half.bits == 16)
}

pub(super) fn pair(d: &mut Decoder<'_>, half: Type) -> Parsed {
    let apply: fn(Type, u64, u64) -> u64 = match d.statement.opcode {
        "add" => |_, a, b| a.wrapping_add(b),
        "min" => Type::min,
        _ => Type::max,
    };
    let rectifies = d.statement.flag("relu");
    d.compute([Type::U32; 2], move |[a, b]| {
        let part = |shift: u32| match apply(half, a >> shift, b >> shift) {
            value if rectifies => half.max(value, 0),
            value => value,
        };
        part(0) & half.mask() | part(16) << 16
    })
}

/// The quotient and the remainder.
#[inline]
fn divide(t: Type, a: u64, b: u64) -> (u64, u64) {
    let [a, b] = [t.extend(a), t.extend(b)];
    let quotient = match b {
        0 => return (u64::MAX, u64::MAX),
        _ if t.is_signed => (a as i64).wrapping_div(b as i64) as u64,
        _ => a / b,
    };
    (quotient, a.wrapping_sub(quotient.wrapping_mul(b)))
}

pub(super) fn dot_product(d: &mut Decoder<'_>) -> Parsed {
    let opcode = d.statement.opcode;
    let (count, first_byte) = match opcode {
        "dp4a" => (4, 0),
        _ if d.statement.required(&["lo", "hi"])? == "lo" => (2, 0),
        _ => (2, 2),
    };
    let mut left = d.statement.take_type()?;
    let mut right = d.statement.take_type()?;
    left.bits = 32 / count;
    right.bits = 8;
    d.compute([Type::U32; 3], move |[a, b, c]| {
        (0..count).fold(c, |sum, index| {
            let a = left.extend(a >> (index * left.bits));
            let b = right.extend(b >> ((first_byte + index) * 8));
            sum.wrapping_add(a.wrapping_mul(b))
        })
    })
}

/// The video instructions behind intrinsics such as `__vsubss4`, on elements of `bits` bits.
pub(super) fn packed(d: &mut Decoder<'_>, bits: u32) -> Parsed {
    let operation = d.statement.opcode.trim_end_matches(['2', '4']);
    let mut element = || d.statement.take_type().map(|t| Type { bits, ..t });
    let result = match operation {
        "vset" => Type::unsigned(bits),
        _ => element()?,
    };
    let [left, right] = [element()?, element()?];
    let apply: fn(i128, i128) -> i128 = match operation {
        "vset" => match d
            .statement
            .required(&["eq", "ne", "lt", "le", "gt", "ge"])?
        {
            "eq" => |a, b| (a == b).into(),
            "ne" => |a, b| (a != b).into(),
            "lt" => |a, b| (a < b).into(),
            "le" => |a, b| (a <= b).into(),
            "gt" => |a, b| (a > b).into(),
            _ => |a, b| (a >= b).into(),
        },
        "vadd" => |a, b| a + b,
        "vsub" => |a, b| a - b,
        "vabsdiff" => |a, b| (a - b).abs(),
        "vmin" => i128::min,
        "vmax" => i128::max,
        _ => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
    };
    let ending = d.statement.one_of(&["sat", "add"]);
    let [saturates, sums] = [ending == Some("sat"), ending == Some("add")];
    d.compute([Type::U32; 3], move |[a, b, c]| {
        let start = if sums { c } else { 0 };
        (0..32).step_by(bits as usize).fold(start, |all, shift| {
            let value = apply(left.value(a >> shift), right.value(b >> shift));
            let value = if saturates {
                result.saturate(value)
            } else {
                value as u64
            };
            all.wrapping_add(if sums {
                value
            } else {
                (value & result.mask()) << shift
            })
        })
    })
}
