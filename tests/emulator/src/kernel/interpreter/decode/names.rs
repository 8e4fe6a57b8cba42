//! What the names in a function stand for, and where its variables lie.

use std::collections::HashMap;
use std::iter;
use std::ops::Range;

use super::Decoder;
use crate::kernel::interpreter::code::{LocalByte, Operand, Routine, SharedVariable};
use crate::kernel::ptx::{Declaration, Parsed};

/// Unused addresses around each shared variable, so that an overrun does not land in a neighbour.
const SHARED_GAP: u64 = 64 << 10;
/// The same for local variables, where the gap takes memory in every thread.
const LOCAL_GAP: usize = 64;
/// What a GPU allows a thread.
const MOST_LOCAL_BYTES: usize = 512 << 10;
/// What a GPU allows a block.
const MOST_SHARED_BYTES: usize = crate::kernel::function::MOST_SHARED_MEMORY as usize;

#[derive(Clone)]
pub(super) enum Symbol {
    Register {
        operand: Operand,
        bytes: usize,
    },
    /// A variable whose address is a constant.
    Fixed(Operand),
    /// A range of the kernel's arguments.
    Argument(Range<usize>),
    /// A range of the function's local memory.
    Local(Range<usize>),
}

/// What was declared between one pair of braces.
#[derive(Default)]
pub(super) struct Scope<'a> {
    pub(super) parent: Option<usize>,
    pub(super) symbols: HashMap<&'a str, Symbol>,
    /// The count and the size of the registers that `%r<9>` declares. Each is made on first use.
    pub(super) families: HashMap<&'a str, (u64, usize)>,
    pub(super) labels: HashMap<&'a str, usize>,
}

#[derive(Default)]
pub(super) struct Names<'a> {
    pub(super) routine: Routine,
    pub(super) scopes: Vec<Scope<'a>>,
    pub(super) current: usize,
    /// Each branch, with the scope and the name of its label, which may come later.
    pub(super) branches: Vec<(usize, usize, &'a str)>,
    pub(super) branch_tables: HashMap<&'a str, Vec<&'a str>>,
    /// The latest `.loc` for each file, line and column.
    pub(super) locations: HashMap<[u64; 3], usize>,
}

impl<'a> Names<'a> {
    pub(super) fn scope(&mut self) -> &mut Scope<'a> {
        &mut self.scopes[self.current]
    }

    pub(super) fn new_register(&mut self) -> Operand {
        self.routine.registers += 1;
        Operand::Register(self.routine.registers - 1)
    }

    fn find(&mut self, name: &'a str) -> Option<Symbol> {
        let family = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number = name[family.len()..].parse().unwrap_or(u64::MAX);
        let mut index = self.current;
        loop {
            let scope = &self.scopes[index];
            if let Some(symbol) = scope.symbols.get(name) {
                return Some(symbol.clone());
            }
            if let Some(&(count, bytes)) = scope.families.get(family)
                && number < count
            {
                let operand = self.new_register();
                let symbol = Symbol::Register { operand, bytes };
                self.scopes[index].symbols.insert(name, symbol.clone());
                return Some(symbol);
            }
            index = scope.parent?;
        }
    }

    pub(super) fn label(&self, scope: usize, name: &str) -> Option<usize> {
        let mut scopes = iter::successors(Some(scope), |&index| self.scopes[index].parent);
        scopes.find_map(|index| self.scopes[index].labels.get(name).copied())
    }

    /// Makes room in the frame. Parameters count as written, because their padding is copied too.
    pub(super) fn place_local(
        &mut self,
        variable: &Declaration,
        state: LocalByte,
    ) -> Parsed<Range<usize>> {
        let frame = &mut self.routine.frame;
        let gap = if state == LocalByte::Written {
            0
        } else {
            LOCAL_GAP
        };
        let start = (frame.len() + gap).next_multiple_of(variable.alignment);
        let end = start + variable.bytes;
        if end > MOST_LOCAL_BYTES {
            return Err(format!("`{}` does not fit in local memory", variable.name));
        }
        frame.resize(start, LocalByte::Outside);
        frame.resize(end, state);
        frame.resize(end + gap, LocalByte::Outside);
        Ok(start..end)
    }
}

impl<'a> Decoder<'a> {
    pub(super) fn symbol(&mut self, name: &'a str) -> Parsed<Symbol> {
        let known = self.names.find(name);
        if let Some(symbol) = known.or_else(|| self.module_symbols.get(name).cloned()) {
            return Ok(symbol);
        }
        let symbol = match self.program.shared.iter().find(|found| found.name == name) {
            Some(variable) => self.place_shared(variable)?,
            None => {
                let address = (self.globals)(name);
                let address = address.ok_or_else(|| format!("`{name}` is not known"))?;
                Symbol::Fixed(self.constant(address))
            }
        };
        self.module_symbols.insert(name, symbol.clone());
        Ok(symbol)
    }

    pub(super) fn place_shared(&mut self, variable: &Declaration) -> Parsed<Symbol> {
        if variable.bytes == 0 {
            return Ok(Symbol::Fixed(Operand::DYNAMIC_SHARED));
        }
        let used: usize = self.code.shared.iter().map(|other| other.bytes).sum();
        if used + variable.bytes > MOST_SHARED_BYTES {
            return Err(format!("`{}` does not fit in shared memory", variable.name));
        }
        let offset = self.next_shared_offset();
        self.code.shared.push(SharedVariable {
            name: variable.name.clone(),
            offset,
            bytes: variable.bytes,
        });
        Ok(Symbol::Fixed(self.constant(offset)))
    }

    pub(super) fn next_shared_offset(&self) -> u64 {
        let last = self.code.shared.last();
        let end = last.map_or(0, |variable| variable.offset + variable.bytes as u64);
        (end + SHARED_GAP).next_multiple_of(SHARED_GAP)
    }
}
