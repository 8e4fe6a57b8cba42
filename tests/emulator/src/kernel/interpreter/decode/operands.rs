//! Turns operands into registers and constants, and emits instructions.

use std::iter::zip;
use std::ops::Range;

use super::names::Symbol;
use super::{Decoder, Term};
use crate::kernel::interpreter::code::{
    Action, Address, Callee, Instruction, Lanes, Operand, Operation, Special, WARP_SIZE, each_lane,
    splat, window,
};
use crate::kernel::interpreter::types::Type;
use crate::kernel::occupancy::PROCESSORS;
use crate::kernel::ptx::Parsed;

/// Lifts a function of one thread's inputs to a warp.
fn operation<const N: usize>(function: impl Fn([u64; N]) -> u64 + 'static) -> Operation {
    Box::new(move |result: &Lanes, inputs: [&Lanes; 4], mask| {
        each_lane(mask, |lane| {
            result[lane].set(function(std::array::from_fn(|index| {
                inputs[index][lane].get()
            })));
        });
    })
}

impl<'a> Decoder<'a> {
    pub(crate) fn emit(&mut self, action: Action) {
        self.code.instructions.push(Instruction {
            guard: self.statement.guard,
            action,
            starts_statement: !std::mem::replace(&mut self.statement.has_emitted, true),
            ptx_line: self.statement.line,
            source: self.source,
        });
    }

    /// Emits `result = function(inputs)`.
    pub(crate) fn assign<const N: usize>(
        &mut self,
        result: Operand,
        inputs: [Operand; N],
        function: impl Fn([u64; N]) -> u64 + 'static,
    ) {
        let inputs = std::array::from_fn(|index| *inputs.get(index).unwrap_or(&Operand::ZERO));
        self.emit(Action::Compute(result, inputs, operation(function)));
    }

    pub(crate) fn copy(&mut self, result: Operand, input: Operand) {
        self.assign(result, [input], |[a]| a);
    }

    /// As [`assign`](Self::assign), into a new register.
    pub(crate) fn temporary<const N: usize>(
        &mut self,
        inputs: [Operand; N],
        function: impl Fn([u64; N]) -> u64 + 'static,
    ) -> Operand {
        let result = self.names.new_register();
        self.assign(result, inputs, function);
        result
    }

    /// Decodes the usual instruction: a result, and inputs of these types.
    pub(crate) fn compute<const N: usize>(
        &mut self,
        types: [Type; N],
        function: impl Fn([u64; N]) -> u64 + 'static,
    ) -> Parsed {
        let (result, inputs) = self.result_and_inputs(types)?;
        let result = self.result(&result)?;
        self.assign(result, inputs, function);
        Ok(())
    }

    pub(crate) fn result_and_inputs<const N: usize>(
        &mut self,
        types: [Type; N],
    ) -> Parsed<(Term<'a>, [Operand; N])> {
        let mut inputs = [Operand::ZERO; N];
        for (input, wanted) in zip(&mut inputs, types).rev() {
            let term = self.statement.pop()?;
            *input = self.input(&term, wanted)?;
        }
        match self.statement.operands() {
            Ok([result]) => Ok((result, inputs)),
            Err(_) => Err(format!("it does not have {} operands", N + 1)),
        }
    }

    pub(crate) fn constant(&mut self, value: u64) -> Operand {
        *self.constants.entry(value).or_insert_with(|| {
            self.code.constants.push(splat(value));
            Operand::Constant(self.code.constants.len() as u32 - 1)
        })
    }

    pub(crate) fn register(&mut self, name: &'a str) -> Parsed<Operand> {
        if name == "_" {
            return Ok(Operand::SINK);
        }
        match self.symbol(name)? {
            Symbol::Register { operand, .. } => Ok(operand),
            _ => Err(format!("`{name}` is not a register")),
        }
    }

    pub(crate) fn result(&mut self, term: &Term<'a>) -> Parsed<Operand> {
        match term.elements() {
            [Term::Name(name, 0)] => self.register(name),
            _ => Err("its result is not a register".to_owned()),
        }
    }

    /// The results of `a|p`, of which the second is optional.
    pub(crate) fn results(&mut self, term: &Term<'a>) -> Parsed<[Operand; 2]> {
        match *term {
            Term::Both(first, second) => Ok([self.register(first)?, self.register(second)?]),
            _ => Ok([self.result(term)?, Operand::SINK]),
        }
    }

    pub(crate) fn input(&mut self, term: &Term<'a>, wanted: Type) -> Parsed<Operand> {
        match *term.elements() {
            [Term::Literal(literal)] => {
                let bits = literal.bits(wanted.format.is_some() && !wanted.is_pair(), wanted.bits);
                let is_predicate = wanted == Type::PREDICATE;
                Ok(self.constant(if is_predicate {
                    (bits != 0).into()
                } else {
                    bits
                }))
            }
            [Term::Negated(name)] => {
                let predicate = self.register(name)?;
                Ok(self.temporary([predicate], |[p]| !p))
            }
            [Term::Name(name, offset)] => Ok(match self.base_and_offset(name, offset)? {
                (base, 0) => base,
                (base, offset) => self.temporary([base], move |[a]| a.wrapping_add(offset)),
            }),
            _ => Err("an operand is not a scalar".to_owned()),
        }
    }

    /// The value of a register, or the address of a variable.
    fn base_and_offset(&mut self, name: &'a str, offset: u64) -> Parsed<(Operand, u64)> {
        let (base, start) = match self.symbol(name) {
            Ok(Symbol::Register { operand, .. } | Symbol::Fixed(operand)) => (operand, 0),
            Ok(Symbol::Argument(place)) => (self.constant(window::ARGUMENTS), place.start),
            Ok(Symbol::Local(place)) => (Operand::FRAME, place.start),
            Err(unknown) => (self.special_register(name).ok_or(unknown)?, 0),
        };
        Ok((base, offset.wrapping_add(start as u64)))
    }

    /// Decodes `[a + 4]` in the state space that has this window, or else as a generic address.
    pub(crate) fn address(&mut self, term: &Term<'a>, window: Option<u64>) -> Parsed<Address> {
        let Term::Address(inner) = term else {
            return Err("an address must stand in brackets".to_owned());
        };
        let mut window = window;
        let (base, offset) = match **inner {
            Term::Name(name, offset) => {
                match self.symbol(name)? {
                    Symbol::Register { bytes: ..8, .. } => window = window.or(Some(0)),
                    Symbol::Fixed(base) if self.is_shared(base) => window = Some(window::SHARED),
                    _ => {}
                }
                self.base_and_offset(name, offset)?
            }
            _ => (self.input(inner, Type::U64)?, 0),
        };
        Ok(Address {
            base,
            offset,
            mask: window.map_or(u64::MAX, |_| window::OFFSET),
            window: window.unwrap_or(0),
        })
    }

    /// Whether a variable's address is an offset into shared memory.
    fn is_shared(&self, address: Operand) -> bool {
        let is_at = |offset| self.constants.get(&offset) == Some(&address);
        address == Operand::DYNAMIC_SHARED || self.code.shared.iter().any(|v| is_at(v.offset))
    }

    /// The offset in the kernel's arguments, if `[a + 4]` names `bytes` within one of them.
    pub(crate) fn argument(&mut self, term: &Term<'a>, bytes: usize) -> Option<usize> {
        if let Term::Address(inner) = term
            && let Term::Name(name, offset) = **inner
            && let Ok(Symbol::Argument(place)) = self.symbol(name)
            && (offset as usize).saturating_add(bytes) <= place.len()
        {
            return Some(place.start + offset as usize);
        }
        None
    }

    pub(crate) fn special(&mut self, special: Special) -> Operand {
        let result = self.names.new_register();
        self.emit(Action::Special(result, special));
        result
    }

    fn special_register(&mut self, name: &str) -> Option<Operand> {
        if let Some(relation) = name.strip_prefix("%lanemask_") {
            let mask: fn(u64) -> u64 = match relation {
                "eq" => |bit| bit,
                "lt" => |bit| bit - 1,
                "le" => |bit| 2 * bit - 1,
                "ge" => |bit| !(bit - 1),
                "gt" => |bit| !(2 * bit - 1),
                _ => return None,
            };
            let lane = self.special(Special::Lane);
            return Some(self.temporary([lane], move |[lane]| mask(1 << lane)));
        }
        let (name, axis) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z"].iter().position(|&known| known == axis);
        let special = match name {
            "WARP_SZ" => return Some(self.constant(WARP_SIZE as u64)),
            "%nsmid" => return Some(self.constant(PROCESSORS as u64)),
            "%nwarpid" => return Some(self.constant(64)),
            "%tid" => Special::Thread(axis?),
            "%ntid" => Special::BlockShape(axis?),
            "%ctaid" => Special::Block(axis?),
            "%nctaid" => Special::GridShape(axis?),
            "%cluster_nctaid" => Special::ClusterShape(axis?),
            "%clusterid" => Special::Cluster(axis?),
            "%nclusterid" => Special::ClusterCount(axis?),
            "%cluster_ctaid" => Special::BlockInCluster(axis?),
            "%cluster_nctarank" => Special::ClusterSize,
            "%cluster_ctarank" => Special::RankInCluster,
            "%laneid" => Special::Lane,
            "%warpid" => Special::Warp,
            "%smid" => Special::Processor,
            "%dynamic_smem_size" => Special::DynamicSharedBytes,
            "%envreg1" => Special::GridBarrier(32),
            "%envreg2" => Special::GridBarrier(0),
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Time(0),
            "%clock_hi" | "%globaltimer_hi" => Special::Time(32),
            _ => return None,
        };
        Some(self.special(special))
    }

    /// Emits a branch, whose target is filled in at the end of the function.
    pub(crate) fn branch(&mut self, label: &'a str) {
        let index = self.code.instructions.len();
        self.names.branches.push((index, self.names.current, label));
        self.emit(Action::Branch(index));
    }

    pub(crate) fn branch_table(&self, name: &str) -> Parsed<Vec<&'a str>> {
        let table = self.names.branch_tables.get(name).cloned();
        table.ok_or_else(|| format!("`{name}` is not a table of labels"))
    }

    /// Finds a function, and checks the sizes of the arguments and results against it.
    pub(crate) fn callee(&mut self, name: &'a str, sizes: [Vec<usize>; 2]) -> Parsed<Callee> {
        let (callee, expected) = match (name, self.program.definitions.get(name)) {
            (_, Some(definition)) if name != self.code.name => {
                let known = self.routine_names.iter().position(|&known| known == name);
                let index = known.unwrap_or_else(|| {
                    self.routine_names.push(name);
                    self.routine_names.len() - 1
                });
                let lists = [&definition.parameters, &definition.results];
                let sizes = lists.map(|list| list.iter().map(|found| found.bytes).collect());
                (Callee::Routine(index), sizes)
            }
            ("vprintf", _) => (Callee::Printf, [vec![8, 8], vec![4]]),
            ("__assertfail", _) => (Callee::AssertFail, [vec![8, 8, 4, 8, 8], vec![]]),
            _ => return Err(format!("`{name}` is not a function of this module")),
        };
        match sizes == expected {
            true => Ok(callee),
            false => Err(format!("its arguments do not match those of `{name}`")),
        }
    }

    /// Where a call's arguments or results lie in the caller's frame.
    pub(crate) fn call_slots(&mut self, terms: &[Term<'a>]) -> Parsed<Vec<Range<usize>>> {
        let slot = |term: &Term<'a>| match *term {
            Term::Name(name, 0) if let Ok(Symbol::Local(place)) = self.symbol(name) => Ok(place),
            _ => Err("an argument is not a `.param` variable".to_owned()),
        };
        terms.iter().map(slot).collect()
    }
}
