//! Logic, shifts, bit fields and moves.

use crate::kernel::interpreter::code::Operand;
use crate::kernel::interpreter::decode::Decoder;
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

const U32: Type = Type::U32;

/// A mask of the lowest `count` bits.
#[inline]
fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

pub(super) fn logic(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    match d.statement.opcode {
        "and" => d.compute([t, t], |[a, b]| a & b),
        "or" => d.compute([t, t], |[a, b]| a | b),
        "xor" => d.compute([t, t], |[a, b]| a ^ b),
        "not" => d.compute([t], |[a]| !a),
        "cnot" => d.compute([t], move |[a]| (a & t.mask() == 0).into()),
        _ => d.compute([t; 4], |[a, b, c, table]| {
            let pick = |value: u64, is_set: u64| if is_set != 0 { value } else { !value };
            let rows = (0..8).filter(|row| table >> row & 1 != 0);
            rows.fold(0, |all, row| {
                all | pick(a, row & 4) & pick(b, row & 2) & pick(c, row & 1)
            })
        }),
    }
}

/// Takes `.clamp` or `.wrap`, and gives the function that brings a bit count into range.
fn bit_count(d: &mut Decoder<'_>) -> Parsed<impl Fn(u64) -> u32 + use<>> {
    let clamps = d.statement.required(&["clamp", "wrap"])? == "clamp";
    Ok(move |count: u64| {
        if clamps {
            (count as u32).min(32)
        } else {
            count as u32 % 32
        }
    })
}

pub(super) fn shift(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    match d.statement.opcode {
        "shl" => d.compute([t, U32], |[a, count]| a.unbounded_shl(count as u32)),
        "shr" if t.is_signed => d.compute([t, U32], move |[a, count]| {
            (t.extend(a) as i64).unbounded_shr(count as u32) as u64
        }),
        "shr" => d.compute([t, U32], move |[a, count]| {
            (a & t.mask()).unbounded_shr(count as u32)
        }),
        _ => {
            let goes_left = d.statement.required(&["l", "r"])? == "l";
            let limit = bit_count(d)?;
            d.compute([t; 3], move |[low, high, count]| {
                let both = high << 32 | low & U32.mask();
                both >> if goes_left {
                    32 - limit(count)
                } else {
                    limit(count)
                }
            })
        }
    }
}

pub(super) fn count(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let unused = 64 - t.bits;
    match d.statement.opcode {
        "popc" => d.compute([t], move |[a]| (a & t.mask()).count_ones().into()),
        "clz" => d.compute([t], move |[a]| {
            ((a & t.mask()).leading_zeros() - unused).into()
        }),
        "brev" => d.compute([t], move |[a]| a.reverse_bits() >> unused),
        "bfind" => {
            let from_top = d.statement.flag("shiftamt");
            d.compute([t], move |[a]| {
                let value = t.value(a);
                match value.max(!value).checked_ilog2() {
                    Some(bit) if from_top => (t.bits - 1 - bit).into(),
                    Some(bit) => bit.into(),
                    None => u64::MAX,
                }
            })
        }
        _ => d.compute([t; 3], |[mask, base, offset]| {
            let is_set = |bit: &u64| mask >> bit & 1 != 0;
            let base = base % 32;
            let found = match offset as i32 {
                0 => Some(base).filter(is_set),
                up @ 1.. => (base..32).filter(is_set).nth(up as usize - 1),
                down => (0..=base).rev().filter(is_set).nth(!down as usize),
            };
            found.unwrap_or(u64::MAX)
        }),
    }
}

pub(super) fn field(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    match d.statement.opcode {
        "bfe" => d.compute([t, U32, U32], move |[a, start, len]| {
            let shifted = (t.value(a) >> (start as u8).min(64)) as u64;
            lowest(t, shifted, (len as u8).into())
        }),
        "bfi" => d.compute([t, t, U32, U32], |[field, into, start, len]| {
            let start = (start as u8).into();
            let mask = low_bits((len as u8).into()).unbounded_shl(start);
            into & !mask | field.unbounded_shl(start) & mask
        }),
        "bmsk" => {
            let limit = bit_count(d)?;
            d.compute([t, t], move |[start, len]| {
                low_bits(limit(len)) << limit(start)
            })
        }
        _ => {
            let limit = bit_count(d)?;
            d.compute([t, U32], move |[a, len]| lowest(t, a, limit(len)))
        }
    }
}

/// Extends the lowest `bits` bits of a value as its type asks.
#[inline]
fn lowest(t: Type, value: u64, bits: u32) -> u64 {
    match bits.min(64) {
        0 => 0,
        bits => Type { bits, ..t }.extend(value),
    }
}

pub(super) fn permute(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    // Each mode stands for four selectors of the general form.
    let selectors: Option<[u64; 4]> = d.statement.take(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    d.compute([t; 3], move |[low, high, selector]| {
        let selector = selectors.map_or(selector, |table| table[selector as usize % 4]);
        let both = high << 32 | low & U32.mask();
        (0..4).fold(0, |all, place| {
            let choice = selector >> (4 * place);
            let byte = (both >> (8 * (choice & 7))) as i8;
            let byte = if choice & 8 == 0 { byte } else { byte >> 7 };
            all | u64::from(byte as u8) << (8 * place)
        })
    })
}

/// A plain move, or one that packs a vector into a register or unpacks it.
pub(super) fn mov(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let [to, from] = d.statement.operands()?;
    let part = |count: usize| Type::unsigned(t.bits / count as u32);
    match (to.elements(), from.elements()) {
        ([_], [_]) => {
            let input = d.input(&from, t)?;
            let result = d.result(&to)?;
            d.copy(result, input);
        }
        ([_], parts) if matches!(parts.len(), 2 | 4) && t.bits >= 16 => {
            let part = part(parts.len());
            let mut inputs = [Operand::ZERO; 4];
            for (input, term) in inputs.iter_mut().zip(parts) {
                *input = d.input(term, part)?;
            }
            let result = d.result(&to)?;
            d.assign(result, inputs, move |parts| {
                let append = |all: u64, next: &u64| all << part.bits | next & part.mask();
                parts.iter().rev().fold(0, append)
            });
        }
        (parts, [_]) if matches!(parts.len(), 2 | 4) => {
            let whole = d.input(&from, t)?;
            for (index, term) in parts.iter().enumerate() {
                let shift = index as u32 * part(parts.len()).bits;
                let result = d.result(term)?;
                d.assign(result, [whole], move |[whole]| whole >> shift);
            }
        }
        _ => return Err(d.statement.unknown_form()),
    }
    Ok(())
}
