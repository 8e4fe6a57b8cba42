//! Loads, stores, atomics, fences and addresses.

use super::arithmetic::{self, Mode};
use crate::kernel::interpreter::code::{Action, Direction, Operand, Transfer, Update, window};
use crate::kernel::interpreter::decode::{Decoder, Statement, Term};
use crate::kernel::interpreter::float::Format;
use crate::kernel::interpreter::types::Type;
use crate::kernel::ptx::Parsed;

const SCOPES: [&str; 4] = ["cta", "cluster", "gpu", "sys"];

/// Advice for the caches, which changes no result.
const CACHE_HINTS: [&str; 21] = [
    "nc",
    "ca",
    "cg",
    "cs",
    "lu",
    "cv",
    "wb",
    "wt",
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::evict_normal",
    "L2::evict_unchanged",
    "L2::evict_first",
    "L2::evict_last",
    "L2::64B",
    "L2::128B",
    "L2::256B",
    "weak",
];

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Generic,
    /// Constant memory is global memory here.
    Global,
    Shared,
    Local,
    /// The address of a parameter is already a generic one.
    Parameter,
}

impl Space {
    fn take(statement: &mut Statement<'_>) -> Self {
        let named = statement.take(|name| match name {
            "global" | "const" => Some(Self::Global),
            "shared" | "shared::cta" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" | "param::entry" | "param::func" => Some(Self::Parameter),
            _ => None,
        });
        named.unwrap_or(Self::Generic)
    }

    /// Where its addresses lie among the generic ones, if they differ from them.
    fn window(self) -> Option<u64> {
        match self {
            Self::Shared => Some(window::SHARED),
            Self::Local => Some(window::LOCAL),
            _ => None,
        }
    }
}

/// The modifiers that loads, stores and atomics share.
struct Form {
    space: Space,
    element: Type,
    len: usize,
    is_strong: bool,
}

impl Form {
    fn take(d: &mut Decoder<'_>) -> Parsed<Self> {
        let s = &mut d.statement;
        while s.one_of(&CACHE_HINTS).is_some() {}
        if s.flag("L2::cache_hint") {
            s.pop()?;
        }
        s.one_of(&SCOPES);
        let order = s.one_of(&["volatile", "relaxed", "acquire", "release", "acq_rel"]);
        let vector = s.one_of(&["v2", "v4", "v8"]);
        let form = Self {
            space: Space::take(s),
            element: s.take_type()?,
            len: vector.map_or(1, |name| usize::from(name.as_bytes()[1] - b'0')),
            is_strong: order.is_some(),
        };
        if !(1..=32).contains(&form.bytes()) {
            return Err(s.unknown_form());
        }
        if matches!(order, Some("release" | "acq_rel")) {
            d.emit(Action::Fence);
        }
        Ok(form)
    }

    fn bytes(&self) -> usize {
        self.len * (self.element.bits / 8) as usize
    }

    fn elements<'t, 'a>(
        &self,
        term: &'t Term<'a>,
    ) -> Parsed<impl Iterator<Item = &'t Term<'a>> + use<'t, 'a>> {
        match term.elements() {
            elements if elements.len() == self.len => Ok(elements.iter()),
            _ => Err(format!("an operand does not have {} elements", self.len)),
        }
    }

    fn inputs<'a>(&self, d: &mut Decoder<'a>, term: &Term<'a>) -> Parsed<Vec<Operand>> {
        self.elements(term)?
            .map(|term| d.input(term, self.element))
            .collect()
    }

    fn results<'a>(&self, d: &mut Decoder<'a>, term: &Term<'a>) -> Parsed<Vec<Operand>> {
        self.elements(term)?.map(|term| d.result(term)).collect()
    }

    fn emit<'a>(
        &self,
        d: &mut Decoder<'a>,
        address: &Term<'a>,
        registers: Vec<Operand>,
        direction: Direction,
    ) -> Parsed {
        let transfer = Transfer {
            address: d.address(address, self.space.window())?,
            element: self.element,
            registers,
            is_strong: self.is_strong || matches!(direction, Direction::Update(_)),
            direction,
        };
        d.emit(Action::Memory(transfer));
        Ok(())
    }
}

pub(super) fn load_or_store(d: &mut Decoder<'_>) -> Parsed {
    let form = Form::take(d)?;
    let [to, from] = d.statement.operands()?;
    if d.statement.opcode == "st" {
        let values = form.inputs(d, &from)?;
        return form.emit(d, &to, values, Direction::Store);
    }
    let results = form.results(d, &to)?;
    let Some(start) = d.argument(&from, form.bytes()) else {
        return form.emit(d, &from, results, Direction::Load);
    };
    for (index, result) in results.into_iter().enumerate() {
        let offset = start + index * form.bytes() / form.len;
        d.emit(Action::Argument(result, offset, form.element));
    }
    Ok(())
}

pub(super) fn atomic(d: &mut Decoder<'_>) -> Parsed {
    let form = Form::take(d)?;
    let t = form.element;
    let operations = [
        "add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas",
    ];
    let operation = d.statement.required(&operations)?;
    let apply: Box<dyn Fn(u64, u64, bool) -> u64> = match (operation, Mode::plain(t)) {
        ("add", Ok(mode)) => {
            d.statement.flag("noftz");
            Box::new(move |old, input, is_shared| {
                let flushes = mode.format == Format::F32 && !is_shared;
                // In global memory a double's NaN passes unchanged, even a signalling one.
                let is_passed =
                    |&bits: &u64| t.bits == 64 && !is_shared && mode.read(bits).is_nan();
                let add = || Mode { flushes, ..mode }.apply([input, old], &arithmetic::add);
                [input, old].into_iter().find(is_passed).unwrap_or_else(add)
            })
        }
        (_, Ok(_)) => return Err(d.statement.unknown_form()),
        ("add", _) => Box::new(|old, input, _| old.wrapping_add(input)),
        ("min", _) => Box::new(move |old, input, _| t.min(old, input)),
        ("max", _) => Box::new(move |old, input, _| t.max(old, input)),
        ("inc", _) => {
            Box::new(move |old, limit, _| if old >= t.extend(limit) { 0 } else { old + 1 })
        }
        ("dec", _) => Box::new(move |old, limit, _| old.wrapping_sub(1).min(t.extend(limit))),
        ("and", _) => Box::new(|old, input, _| old & input),
        ("or", _) => Box::new(|old, input, _| old | input),
        ("xor", _) => Box::new(|old, input, _| old ^ input),
        _ => Box::new(|_, input, _| input),
    };
    let inputs = d.statement.pop().and_then(|term| form.inputs(d, &term))?;
    let expected =
        (operation == "cas").then(|| d.statement.pop().and_then(|term| d.input(&term, t)));
    let update = Update {
        inputs,
        expected: expected.transpose()?,
        apply,
    };
    let (results, address) = if d.statement.opcode == "atom" {
        let [results, address] = d.statement.operands()?;
        (form.results(d, &results)?, address)
    } else {
        let [address] = d.statement.operands()?;
        (vec![Operand::SINK; form.len], address)
    };
    form.emit(d, &address, results, Direction::Update(update))
}

pub(super) fn address_space(d: &mut Decoder<'_>) -> Parsed {
    let space = Space::take(&mut d.statement);
    if d.statement.opcode == "isspacep" {
        return d.compute([Type::U64], move |[address]| {
            u64::from(match window::of(address) {
                window::SHARED => space == Space::Shared,
                window::LOCAL => space == Space::Local,
                window::ARGUMENTS => space == Space::Parameter || space == Space::Global,
                _ => space == Space::Global,
            })
        });
    }
    d.statement.required(&["u64"])?;
    let (mask, start) = match (space.window(), d.statement.flag("to")) {
        (None, _) => (u64::MAX, 0),
        (Some(_), true) => (window::OFFSET, 0),
        (Some(start), false) => (window::OFFSET, start),
    };
    d.compute([Type::U64], move |[address]| address & mask | start)
}

pub(super) fn fence(d: &mut Decoder<'_>) -> Parsed {
    d.statement.one_of(&["sc", "acq_rel", "acquire", "release"]);
    if !d.statement.flag("gl") {
        d.statement.required(&SCOPES)?;
    }
    d.statement.operands::<0>()?;
    d.emit(Action::Fence);
    Ok(())
}

/// There are no caches, so these do nothing. A policy is only ever passed back as a hint.
pub(super) fn cache_hint(d: &mut Decoder<'_>) -> Parsed {
    Space::take(&mut d.statement);
    while d.statement.one_of(&CACHE_HINTS).is_some() {}
    while d
        .statement
        .one_of(&["L1", "L2", "fractional", "range", "b64"])
        .is_some()
    {}
    Ok(())
}
