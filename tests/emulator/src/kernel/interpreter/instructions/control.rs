//! Branches, calls, barriers, and the instructions that a warp executes together.

use std::ops::Range;

use crate::kernel::interpreter::code::{
    Action, Barrier, Call, Collective, Exchange, Operand, Reduction, Shuffle, Special,
};
use crate::kernel::interpreter::decode::{Decoder, Term};
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

fn name<'a>(term: &Term<'a>) -> Parsed<&'a str> {
    match *term {
        Term::Name(name, 0) => Ok(name),
        _ => Err("its target is not a name".to_owned()),
    }
}

pub(super) fn branch(d: &mut Decoder<'_>) -> Parsed {
    d.statement.flag("uni");
    if d.statement.opcode == "bra" {
        let [label] = d.statement.operands()?;
        d.branch(name(&label)?);
        return Ok(());
    }
    d.statement.required(&["idx"])?;
    let [index, table] = d.statement.operands()?;
    let index = d.input(&index, Type::U32)?;
    let (guard, wanted) = d.statement.guard.unwrap_or((Operand::ZERO, false));
    for (case, label) in d.branch_table(name(&table)?)?.into_iter().enumerate() {
        d.statement.guard = None;
        d.assign(Operand::SINK, [index, guard], move |[index, guard]| {
            u64::from(index as u32 == case as u32 && (guard & 1 != 0) == wanted)
        });
        d.statement.guard = Some((Operand::SINK, true));
        d.branch(label);
    }
    // The index lies outside the table.
    d.statement.guard = Some((guard, wanted));
    d.emit(Action::Trap);
    Ok(())
}

pub(super) fn call(d: &mut Decoder<'_>) -> Parsed {
    d.statement.flag("uni");
    let mut terms = Vec::new();
    while let Ok(term) = d.statement.pop() {
        terms.insert(0, term);
    }
    let (results, rest) = match &terms[..] {
        [Term::List(results), rest @ ..] => (&results[..], rest),
        rest => (&[][..], rest),
    };
    let (function, arguments) = match rest {
        [function] => (function, &[][..]),
        [function, Term::List(arguments)] => (function, &arguments[..]),
        _ => return Err("it calls through a pointer".to_owned()),
    };
    let arguments = d.call_slots(arguments)?;
    let results = d.call_slots(results)?;
    let sizes = [&arguments, &results].map(|slots| slots.iter().map(Range::len).collect());
    let callee = d.callee(name(function)?, sizes)?;
    d.emit(Action::Call(Call {
        callee,
        arguments,
        results,
    }));
    Ok(())
}

pub(super) fn other(d: &mut Decoder<'_>) -> Parsed {
    let action = match d.statement.opcode {
        "ret" => {
            d.statement.flag("uni");
            Action::Return
        }
        "exit" => Action::Exit,
        "nanosleep" => {
            d.statement.required(&["u32"])?;
            d.statement.pop()?;
            Action::Sleep
        }
        // A kernel starts only when the one before it has ended, so there is nothing to wait for.
        "griddepcontrol" => {
            return d
                .statement
                .required(&["wait", "launch_dependents"])
                .map(drop);
        }
        _ => Action::Trap,
    };
    d.statement.operands::<0>()?;
    d.emit(action);
    Ok(())
}

pub(super) fn barrier(d: &mut Decoder<'_>) -> Parsed {
    if d.statement.flag("warp") {
        let members = members(d)?;
        d.statement.operands::<0>()?;
        d.emit(Action::Collective(Collective {
            exchange: Exchange::Nothing,
            members,
            inputs: [Operand::ZERO; 3],
            results: [Operand::SINK; 2],
        }));
        return Ok(());
    }
    if d.statement.flag("cluster") {
        return Err("barriers of clusters are not modelled".to_owned());
    }
    d.statement.flag("cta");
    let kind = d.statement.required(&["sync", "arrive", "red"])?;
    let pop = |d: &mut Decoder<'_>, t| d.statement.pop().and_then(|term| d.input(&term, t));
    let reduces = kind == "red";
    let predicate = reduces.then(|| pop(d, Type::PREDICATE)).transpose()?;
    let has_count = d.statement.operand_count() > 1 + usize::from(reduces);
    let threads = has_count.then(|| pop(d, Type::U32)).transpose()?;
    let number = pop(d, Type::U32)?;
    let reduction = predicate.map(|predicate| reduction(d, predicate));
    d.statement.operands::<0>()?;
    let barrier = Barrier {
        number,
        threads,
        waits: kind != "arrive",
        is_aligned: d.statement.flag("aligned") || d.statement.opcode == "bar",
        reduction: reduction.transpose()?,
    };
    d.emit(Action::Barrier(barrier));
    Ok(())
}

fn reduction(d: &mut Decoder<'_>, predicate: Operand) -> Parsed<Reduction> {
    d.statement.take_type()?;
    Ok(Reduction {
        result: d.statement.pop().and_then(|term| d.result(&term))?,
        predicate,
        apply: match d.statement.required(&["popc", "and", "or"])? {
            "popc" => |count, _| count.into(),
            "and" => |count, threads| (count == threads).into(),
            _ => |count, _| (count != 0).into(),
        },
    })
}

/// The forms without `.sync` are for the threads that happen to run together.
fn members(d: &mut Decoder<'_>) -> Parsed<Operand> {
    match d.statement.flag("sync") {
        true => d.statement.pop().and_then(|term| d.input(&term, Type::U32)),
        false => Ok(d.special(Special::ActiveMask)),
    }
}

pub(super) fn collective(d: &mut Decoder<'_>) -> Parsed {
    let t = d.statement.take_type()?;
    let opcode = d.statement.opcode;
    let members = members(d)?;
    if opcode == "activemask" {
        let [result] = d.statement.operands()?;
        return d.result(&result).map(|result| d.copy(result, members));
    }
    let exchange = d.statement.take(|mode| {
        Some(match (opcode, mode) {
            ("shfl", "up") => Exchange::Shuffle(Shuffle::Up),
            ("shfl", "down") => Exchange::Shuffle(Shuffle::Down),
            ("shfl", "bfly") => Exchange::Shuffle(Shuffle::Butterfly),
            ("shfl", "idx") => Exchange::Shuffle(Shuffle::Index),
            ("vote", "all") => Exchange::All,
            ("vote", "any") => Exchange::Any,
            ("vote", "uni") => Exchange::Uniform,
            ("vote", "ballot") => Exchange::Ballot,
            ("match", "any") => Exchange::MatchAny(t),
            ("match", "all") => Exchange::MatchAll(t),
            ("redux", "add") => Exchange::Sum,
            ("redux", "min") => Exchange::Min(t),
            ("redux", "max") => Exchange::Max(t),
            ("redux", "and") => Exchange::And,
            ("redux", "or") => Exchange::Or,
            ("redux", "xor") => Exchange::Xor,
            _ => return None,
        })
    });
    let exchange = exchange.filter(|_| t.format.is_none());
    let exchange = exchange.ok_or_else(|| d.statement.unknown_form())?;
    let (result, inputs) = if opcode == "shfl" {
        d.result_and_inputs([t; 3])?
    } else {
        let offered = if opcode == "vote" { Type::PREDICATE } else { t };
        let (result, [value]) = d.result_and_inputs([offered])?;
        (result, [value, Operand::ZERO, Operand::ZERO])
    };
    let results = d.results(&result)?;
    d.emit(Action::Collective(Collective {
        exchange,
        members,
        inputs,
        results,
    }));
    Ok(())
}
