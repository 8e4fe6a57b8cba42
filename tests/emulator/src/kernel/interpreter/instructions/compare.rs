//! Comparisons and selections.

use std::cmp::Ordering;

use super::arithmetic::Mode;
use crate::kernel::interpreter::code::Operand;
use crate::kernel::interpreter::decode::Decoder;
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

/// The outcomes for which a comparison is true, as a set of bits.
#[derive(Clone, Copy)]
struct Relation(u8);

impl Relation {
    const LESS: u8 = 1;
    const EQUAL: u8 = 2;
    const GREATER: u8 = 4;
    const UNORDERED: u8 = 8;

    fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "eq" => Self::EQUAL,
            "ne" => Self::LESS | Self::GREATER,
            "lt" | "lo" => Self::LESS,
            "le" | "ls" => Self::LESS | Self::EQUAL,
            "gt" | "hi" => Self::GREATER,
            "ge" | "hs" => Self::GREATER | Self::EQUAL,
            "num" => Self::LESS | Self::EQUAL | Self::GREATER,
            "nan" => Self::UNORDERED,
            "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => {
                Self::named(&name[..2])?.0 | Self::UNORDERED
            }
            _ => return None,
        }))
    }

    #[inline]
    fn holds(self, outcome: Option<Ordering>) -> u64 {
        let bit = outcome.map_or(3, |ordering| (ordering as i8 + 1) as u8);
        u64::from(self.0 >> bit & 1)
    }

    /// Emits the comparison of two integers, or of the floats that start at bit `shift`.
    fn emit(self, d: &mut Decoder<'_>, to: Operand, ab: [Operand; 2], of: Compared, shift: u32) {
        match of {
            Compared::Integers(t) => {
                d.assign(to, ab, move |[a, b]| {
                    self.holds(Some(t.rank(a).cmp(&t.rank(b))))
                });
            }
            Compared::Floats(mode) => d.assign(to, ab, move |[a, b]| {
                self.holds(mode.read(a >> shift).partial_cmp(&mode.read(b >> shift)))
            }),
        }
    }
}

#[derive(Clone, Copy)]
enum Compared {
    Integers(Type),
    Floats(Mode),
}

impl Compared {
    fn take(d: &mut Decoder<'_>, t: Type) -> Self {
        Mode::plain(t).map_or(Self::Integers(t), |mode| {
            let flushes = d.statement.flag("ftz");
            Self::Floats(Mode { flushes, ..mode })
        })
    }
}

/// `setp` gives predicates, and `set` gives numbers.
pub(super) fn compare(d: &mut Decoder<'_>) -> Parsed {
    let relation = d.statement.take(Relation::named);
    let relation = relation.ok_or_else(|| d.statement.unknown_form())?;
    let number = (d.statement.opcode == "set").then(|| d.statement.take_type());
    let number = number.transpose()?;
    let t = d.statement.take_type()?;
    let compared = Compared::take(d, t);
    let logic = d.statement.one_of(&["and", "or", "xor"]);
    let other = match logic {
        Some(_) => d
            .statement
            .pop()
            .and_then(|term| d.input(&term, Type::PREDICATE))?,
        None => Operand::ZERO,
    };
    let (result, inputs) = d.result_and_inputs([t, t])?;
    let results = d.results(&result)?;
    if logic.is_none() && number.is_none() && results[1] == Operand::SINK {
        relation.emit(d, results[0], inputs, compared, 0);
        return Ok(());
    }
    // The second outcome is that of a pair's upper halves, or else the opposite of the first.
    let second = if t.is_pair() {
        (relation, 16)
    } else {
        (Relation(!relation.0), 0)
    };
    let combine: fn(u64, u64) -> u64 = match logic {
        Some("and") => |a, b| a & b,
        Some("xor") => |a, b| a ^ b,
        _ => |a, b| a | b,
    };
    let outcomes = [(relation, 0), second].map(|(relation, shift)| {
        relation.emit(d, Operand::SINK, inputs, compared, shift);
        d.temporary([Operand::SINK, other], move |[a, b]| combine(a, b) & 1)
    });
    if let Some(number) = number {
        let truth = Mode::plain(number).map_or(u64::MAX, |mode| mode.encode(1.0));
        d.assign(results[0], outcomes, move |[low, high]| match t.is_pair() {
            true => (truth & 0xFFFF) * (low | high << 16),
            false => truth * low,
        });
        return Ok(());
    }
    // The first result may be the instruction's own guard.
    if let Some((guard, wanted)) = d.statement.guard.take() {
        d.statement.guard = Some((d.temporary([guard], |[guard]| guard), wanted));
    }
    d.copy(results[0], outcomes[0]);
    d.copy(results[1], outcomes[1]);
    Ok(())
}

pub(super) fn select(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let last = d.statement.pop()?;
    let condition = if d.statement.opcode == "selp" {
        d.input(&last, Type::PREDICATE)?
    } else {
        let tested = d.statement.take_type()?;
        let inputs = [d.input(&last, tested)?, Operand::ZERO];
        let compared = Compared::take(d, tested);
        Relation(Relation::GREATER | Relation::EQUAL).emit(d, Operand::SINK, inputs, compared, 0);
        Operand::SINK
    };
    let (result, [a, b]) = d.result_and_inputs([t, t])?;
    let result = d.result(&result)?;
    d.assign(
        result,
        [a, b, condition],
        |[a, b, p]| if p & 1 != 0 { a } else { b },
    );
    Ok(())
}

pub(super) fn classify(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let format = Mode::plain(t)?.format;
    let classes = [
        "finite",
        "infinite",
        "number",
        "notanumber",
        "normal",
        "subnormal",
    ];
    let class = d.statement.required(&classes)?;
    d.compute([t], move |[a]| {
        let value = format.decode(a);
        let is_subnormal = value != 0.0 && format.flush(a) & format.nan() == 0;
        u64::from(match class {
            "finite" => value.is_finite(),
            "infinite" => value.is_infinite(),
            "number" => !value.is_nan(),
            "notanumber" => value.is_nan(),
            "normal" => value.is_finite() && !is_subnormal,
            _ => is_subnormal,
        })
    })
}
