//! A decoded kernel: what [`decode`](super::decode) makes and [`execute`](super::execute) runs.

use std::cell::Cell;
use std::fmt::Write;
use std::ops::Range;
use std::rc::Rc;

use super::types::Type;
use crate::kernel::ptx::Program;

pub(super) const WARP_SIZE: usize = 32;

/// One register of a warp. They are cells because an instruction may write one of its inputs.
pub(super) type Lanes = [Cell<u64>; WARP_SIZE];

pub(super) fn splat(value: u64) -> Lanes {
    std::array::from_fn(|_| Cell::new(value))
}

/// The lanes whose bits are set in `mask`.
#[inline]
pub(super) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP_SIZE);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// As a loop over [`lanes_of`], and quicker for a whole warp.
#[inline(always)]
pub(super) fn each_lane(mask: u32, mut visit: impl FnMut(usize)) {
    if mask == u32::MAX {
        for lane in 0..WARP_SIZE {
            visit(lane);
        }
    } else {
        for lane in lanes_of(mask) {
            visit(lane);
        }
    }
}

/// The lanes of a whole warp for which `wanted` is true.
#[inline(always)]
pub(super) fn lanes_where(wanted: impl Fn(usize) -> bool) -> u32 {
    let mut mask = 0;
    for lane in 0..WARP_SIZE {
        mask |= u32::from(wanted(lane)) << lane;
    }
    mask
}

/// Generic addresses of the state spaces that are not global. Each window is 4 GiB long, and lies
/// above every host address and below every device address.
pub(super) mod window {
    pub(crate) const SHARED: u64 = 1 << 56;
    pub(crate) const LOCAL: u64 = SHARED + (2 << 32);
    pub(crate) const ARGUMENTS: u64 = SHARED + (4 << 32);
    /// The counter through which cooperative groups synchronize a grid.
    pub(crate) const GRID_BARRIER: u64 = SHARED + (6 << 32);
    pub(crate) const OFFSET: u64 = u32::MAX as u64;

    #[inline]
    pub(crate) fn of(address: u64) -> u64 {
        address & !OFFSET
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operand {
    Register(u32),
    Constant(u32),
}

impl Operand {
    /// Holds the generic address of the running function's local variables.
    pub(super) const FRAME: Self = Self::Register(0);
    /// Takes the results that are thrown away.
    pub(super) const SINK: Self = Self::Register(1);
    pub(super) const CARRY: Self = Self::Register(2);
    pub(super) const RESERVED_REGISTERS: u32 = 3;
    pub(super) const ZERO: Self = Self::Constant(0);
    /// The offset of dynamic shared memory, which is known only when all is decoded.
    pub(super) const DYNAMIC_SHARED: Self = Self::Constant(1);
}

/// Computes the lanes of a mask, from up to four inputs.
pub(super) type Operation = Box<dyn Fn(&Lanes, [&Lanes; 4], u32)>;

pub(super) struct Instruction {
    /// A predicate, and the value with which it lets a thread take part.
    pub(super) guard: Option<(Operand, bool)>,
    pub(super) action: Action,
    /// A line of PTX may become several instructions. Only the first is counted as executed.
    pub(super) starts_statement: bool,
    pub(super) ptx_line: u32,
    /// An index into [`Code::sources`].
    pub(super) source: Option<usize>,
}

pub(super) enum Action {
    Compute(Operand, [Operand; 4], Operation),
    Special(Operand, Special),
    /// Reads the kernel's arguments at an offset that is known to lie within them.
    Argument(Operand, usize, Type),
    Memory(Transfer),
    Fence,
    /// A sign that the thread waits for another.
    Sleep,
    Branch(usize),
    Call(Call),
    Return,
    Exit,
    Trap,
    Barrier(Barrier),
    Collective(Collective),
}

/// A register that the hardware fills. The numbers are axes.
#[derive(Clone, Copy)]
pub(super) enum Special {
    Thread(usize),
    BlockShape(usize),
    Block(usize),
    GridShape(usize),
    ClusterShape(usize),
    Cluster(usize),
    ClusterCount(usize),
    BlockInCluster(usize),
    ClusterSize,
    RankInCluster,
    Lane,
    Warp,
    Processor,
    ActiveMask,
    DynamicSharedBytes,
    /// The address of [`window::GRID_BARRIER`] from this bit up, or zero unless cooperative.
    GridBarrier(u32),
    /// A clock, from this bit up.
    Time(u32),
}

/// The generic address `(base + offset) & mask | window`.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) base: Operand,
    pub(super) offset: u64,
    pub(super) mask: u64,
    pub(super) window: u64,
}

pub(super) struct Transfer {
    pub(super) address: Address,
    pub(super) element: Type,
    /// One for each element of a vector: the values to store, or where the loaded ones go.
    pub(super) registers: Vec<Operand>,
    pub(super) direction: Direction,
    /// Atomic or volatile, so that it does not race with other such accesses.
    pub(super) is_strong: bool,
}

pub(super) enum Direction {
    Load,
    Store,
    Update(Update),
}

/// What an atomic instruction does to each element.
pub(super) struct Update {
    pub(super) inputs: Vec<Operand>,
    /// For `cas`, the value that memory must hold.
    pub(super) expected: Option<Operand>,
    /// From the old value, the input, and whether the memory is shared.
    pub(super) apply: Box<dyn Fn(u64, u64, bool) -> u64>,
}

/// Arguments and results are passed in local memory, as ranges of the caller's frame.
pub(super) struct Call {
    pub(super) callee: Callee,
    pub(super) arguments: Vec<Range<usize>>,
    pub(super) results: Vec<Range<usize>>,
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    Routine(usize),
    Printf,
    AssertFail,
}

pub(super) struct Barrier {
    pub(super) number: Operand,
    /// Without a count it is for the whole block.
    pub(super) threads: Option<Operand>,
    /// False for `bar.arrive`.
    pub(super) waits: bool,
    /// Whether all threads must execute this very instruction.
    pub(super) is_aligned: bool,
    pub(super) reduction: Option<Reduction>,
}

#[derive(Clone, Copy)]
pub(super) struct Reduction {
    pub(super) result: Operand,
    pub(super) predicate: Operand,
    /// From the number of true predicates and the number of threads.
    pub(super) apply: fn(u32, u32) -> u64,
}

/// An instruction through which the threads of a warp exchange values.
pub(super) struct Collective {
    pub(super) exchange: Exchange,
    pub(super) members: Operand,
    /// The value that each thread offers, and a shuffle's lane and bounds.
    pub(super) inputs: [Operand; 3],
    /// A value and a predicate.
    pub(super) results: [Operand; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exchange {
    Nothing,
    Shuffle(Shuffle),
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Type),
    MatchAll(Type),
    Sum,
    Min(Type),
    Max(Type),
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// What is known of a byte of local memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LocalByte {
    Outside,
    Unwritten,
    Written,
}

/// The kernel, or a function that it calls.
#[derive(Default)]
pub(super) struct Routine {
    pub(super) entry: usize,
    pub(super) registers: u32,
    /// How its local memory starts out.
    pub(super) frame: Vec<LocalByte>,
    pub(super) parameters: Vec<Range<usize>>,
    pub(super) results: Vec<Range<usize>>,
}

pub(super) struct SharedVariable {
    pub(super) name: String,
    pub(super) offset: u64,
    pub(super) bytes: usize,
}

/// A line of CUDA source, from `.loc`.
pub(super) struct Source {
    pub(super) file: u64,
    pub(super) line: u64,
    pub(super) inlined_at: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Code {
    pub(super) name: String,
    pub(super) program: Rc<Program>,
    pub(super) instructions: Vec<Instruction>,
    pub(super) constants: Vec<Lanes>,
    /// The kernel is the first.
    pub(super) routines: Vec<Routine>,
    /// The offset and size of each of the kernel's.
    pub(super) parameters: Vec<(usize, usize)>,
    pub(super) shared: Vec<SharedVariable>,
    pub(super) dynamic_shared_offset: u64,
    pub(super) sources: Vec<Source>,
}

impl Code {
    /// Where an instruction came from, for a report.
    pub(super) fn place_of(&self, instruction: usize) -> String {
        // Code that the compiler made up, such as the head of a loop, counts as the line it leads to.
        let is_made_up =
            |source: &Option<usize>| source.is_some_and(|at| self.sources[at].line == 0);
        let mut sources = self.instructions[instruction..]
            .iter()
            .map(|next| next.source);
        let source = sources.find(|source| !is_made_up(source)).flatten();
        self.place(source, self.instructions[instruction].ptx_line)
    }

    pub(super) fn place(&self, mut source: Option<usize>, ptx_line: u32) -> String {
        let mut text = String::new();
        while let Some(found) = source.map(|index| &self.sources[index]) {
            // Line 0 marks code that the compiler made up.
            if let Some(file) = self.program.files.get(&found.file)
                && found.line != 0
            {
                let link = if text.is_empty() { "" } else { ", inlined at " };
                let _ = write!(text, "{link}{file}:{}", found.line);
            }
            source = found.inlined_at;
        }
        match text.is_empty() {
            true => format!("PTX line {ptx_line}"),
            false => format!("{text} (PTX line {ptx_line})"),
        }
    }

    /// Whether a thread can get from one instruction to another of the same function.
    pub(super) fn leads(&self, from: usize, to: usize) -> bool {
        let mut seen = vec![false; self.instructions.len()];
        let mut pending = vec![from];
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut seen[index], true) {
                continue;
            }
            let Instruction { guard, action, .. } = &self.instructions[index];
            if let Action::Branch(target) = action {
                pending.push(*target);
            }
            use Action::{Branch, Exit, Return, Trap};
            if guard.is_some() || !matches!(action, Branch(_) | Return | Exit | Trap) {
                pending.push(index + 1);
            }
        }
        seen[to]
    }
}
