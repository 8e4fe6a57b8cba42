//! A warp, and the loop that runs its instructions.
//!
//! Threads that take different branches become separate [`Path`]s. The path that is furthest behind
//! runs first, and paths merge when they reach the same instruction.

use std::cmp::Reverse;
use std::iter;
use std::rc::Rc;

use cuda_sys::CUresult;

use super::Machine;
use super::block::Common;
use super::calls::Stack;
use super::report::coordinates;
use crate::kernel::interpreter::checks::order::{ThreadId, WarpOrder};
use crate::kernel::interpreter::code::{
    Action, Code, Lanes, Operand, Routine, Special, WARP_SIZE, lanes_of, splat, window,
};
use crate::kernel::occupancy::PROCESSORS;
use crate::state::Answer;

/// After this many steps a loop lets other threads run, even if it does not poll.
const TIME_SLICE: u64 = 1 << 14;

/// The registers of one call of a function, for the threads that made it together.
pub(super) struct Frame {
    registers: Box<[Lanes]>,
    pub(super) routine: usize,
    /// Where its variables start in each thread's local memory.
    pub(super) local_start: usize,
    pub(super) depth: usize,
    /// The calling frame, and the instruction that called.
    pub(super) caller: Option<(Rc<Frame>, usize)>,
}

impl Frame {
    pub(super) fn new(
        code: &Code,
        routine: usize,
        local_start: usize,
        caller: Option<&Path>,
    ) -> Self {
        let Routine { registers, .. } = code.routines[routine];
        let frame = Self {
            registers: vec![splat(0); registers as usize].into(),
            routine,
            local_start,
            depth: caller.map_or(0, |path| path.frame.depth + 1),
            caller: caller.map(|path| (path.frame.clone(), path.next)),
        };
        fill(
            frame.lanes(code, Operand::FRAME),
            u32::MAX,
            window::LOCAL + local_start as u64,
        );
        frame
    }

    #[inline]
    pub(super) fn lanes<'a>(&'a self, code: &'a Code, operand: Operand) -> &'a Lanes {
        match operand {
            Operand::Register(index) => &self.registers[index as usize],
            Operand::Constant(index) => &code.constants[index as usize],
        }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub(super) fn truth(&self, code: &Code, predicate: Operand) -> u32 {
        let lanes = self.lanes(code, predicate).iter().enumerate();
        lanes.fold(0, |mask, (lane, value)| {
            mask | (value.get() as u32 & 1) << lane
        })
    }

    /// The call instructions that led here, the innermost first.
    pub(super) fn calls(&self) -> impl Iterator<Item = usize> {
        let callers = iter::successors(self.caller.as_ref(), |(frame, _)| frame.caller.as_ref());
        callers.map(|&(_, call)| call)
    }
}

#[inline]
fn fill(register: &Lanes, mask: u32, value: u64) {
    match mask {
        u32::MAX => register.iter().for_each(|lane| lane.set(value)),
        _ => lanes_of(mask).for_each(|lane| register[lane].set(value)),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Ready,
    /// It runs again on the warp's next turn.
    Yielded,
    /// It waits for other threads of the warp, at a shuffle or the like.
    AtCollective,
    /// It waits for the rest of its warp to reach the barrier with this number.
    AtBarrier(u8),
    /// Its whole warp has been counted in at that barrier.
    Arrived(u8),
}

/// Threads of a warp that are at the same instruction.
#[derive(Clone)]
pub(super) struct Path {
    pub(super) mask: u32,
    pub(super) next: usize,
    pub(super) frame: Rc<Frame>,
    pub(super) state: State,
    /// The latest instruction with which it used memory.
    last_access: Option<usize>,
}

impl Path {
    /// Goes on after the instruction at which it has waited.
    pub(super) fn resume(&mut self) {
        self.next += 1;
        self.state = State::Ready;
    }

    /// Takes these lanes out, as a path of their own.
    pub(super) fn split_off(&mut self, mask: u32) -> Self {
        self.mask &= !mask;
        Self {
            mask,
            ..self.clone()
        }
    }

    /// An operand that is the same in all of its threads.
    pub(super) fn first_value(&self, code: &Code, operand: Operand) -> u64 {
        self.frame.lanes(code, operand)[self.mask.trailing_zeros() as usize].get()
    }
}

#[derive(Default)]
pub(super) struct Warp {
    /// The threads that have not ended.
    pub(super) alive: u32,
    pub(super) paths: Vec<Path>,
    pub(super) order: WarpOrder,
    pub(super) stacks: [Stack; WARP_SIZE],
    /// The kernel's own frame, from the warp's first turn to its end.
    root: Option<Rc<Frame>>,
}

impl Warp {
    pub(super) fn reset(&mut self, first: ThreadId, threads: usize, now: u32) {
        self.alive = u32::MAX >> (WARP_SIZE - threads);
        self.order.first = first;
        self.order.pass_barrier(now, 0);
    }

    /// The first thread of a path.
    pub(super) fn thread_of(&self, path: &Path) -> ThreadId {
        self.order.first.plus(path.mask.trailing_zeros() as usize)
    }

    /// Takes the path that runs next, and the instruction at which it would catch up with another.
    fn take_path(&mut self) -> Option<(Path, usize)> {
        let ready = self
            .paths
            .iter()
            .enumerate()
            .filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by_key(|(_, path)| (Reverse(path.frame.depth), path.next))?;
        let mut path = self.paths.swap_remove(index);
        let mut meeting = usize::MAX;
        self.paths.retain(|other| {
            if other.state != State::Ready || !Rc::ptr_eq(&other.frame, &path.frame) {
                return true;
            }
            if other.next == path.next {
                path.mask |= other.mask;
                path.last_access = path.last_access.max(other.last_access);
                return false;
            }
            meeting = meeting.min(other.next);
            true
        });
        Some((path, meeting))
    }
}

/// One turn of a warp.
pub(super) struct Executor<'e, 'a, 'r> {
    pub(super) machine: &'e mut Machine<'a, 'r>,
    pub(super) block: &'e mut Common,
    pub(super) warp: &'e mut Warp,
    /// It has read memory that it may expect another thread to change.
    pub(super) has_polled: bool,
}

impl Executor<'_, '_, '_> {
    /// Runs until every thread has ended, waits or has yielded. True if any has polled.
    pub(super) fn run(&mut self) -> Answer<bool> {
        if self.warp.alive == 0 {
            return Ok(false);
        }
        if self.warp.root.is_none() {
            self.begin();
        }
        let slice_end = self.machine.grid.steps + TIME_SLICE;
        while let Some((path, meeting)) = self.warp.take_path() {
            self.follow(path, meeting, slice_end)?;
        }
        for path in self
            .warp
            .paths
            .iter_mut()
            .filter(|path| path.state == State::Yielded)
        {
            path.state = State::Ready;
        }
        if self.warp.alive == 0 {
            self.machine.grid.spare_frames.extend(self.warp.root.take());
        }
        Ok(self.has_polled)
    }

    fn begin(&mut self) {
        let code = self.machine.code;
        let spare = self.machine.grid.spare_frames.pop();
        let frame = spare.unwrap_or_else(|| Rc::new(Frame::new(code, 0, 0, None)));
        if !code.routines[0].frame.is_empty() {
            for lane in lanes_of(self.warp.alive) {
                self.warp.stacks[lane].push(0, &code.routines[0].frame);
            }
        }
        self.warp.root = Some(frame.clone());
        self.warp.paths.push(Path {
            mask: self.warp.alive,
            next: 0,
            frame,
            state: State::Ready,
            last_access: None,
        });
    }

    /// Runs a path until it splits, stops or reaches `meeting`, and puts back what remains of it.
    fn follow(&mut self, mut path: Path, meeting: usize, slice_end: u64) -> Answer {
        let code = self.machine.code;
        let threads = u64::from(path.mask.count_ones());
        while path.next < meeting && path.state == State::Ready {
            let instruction = &code.instructions[path.next];
            let frame = &*path.frame;
            self.machine.grid.steps += 1;
            self.machine.grid.instructions += threads * u64::from(instruction.starts_statement);
            let mask = match instruction.guard {
                None => path.mask,
                Some((predicate, true)) => path.mask & frame.truth(code, predicate),
                Some((predicate, false)) => path.mask & !frame.truth(code, predicate),
            };
            match &instruction.action {
                _ if mask == 0 => {}
                Action::Compute(result, [a, b, c, d], operation) => {
                    let lanes = |operand: &Operand| frame.lanes(code, *operand);
                    operation(
                        lanes(result),
                        [lanes(a), lanes(b), lanes(c), lanes(d)],
                        mask,
                    );
                }
                Action::Special(result, special) => {
                    self.special(frame.lanes(code, *result), *special, mask)
                }
                Action::Argument(result, offset, t) => {
                    let bytes = &self.machine.grid.arguments[*offset..][..t.bits as usize / 8];
                    fill(
                        frame.lanes(code, *result),
                        mask,
                        t.extend(super::moves::get(bytes)),
                    );
                }
                Action::Memory(transfer) => {
                    self.transfer(&path, mask, transfer)?;
                    path.last_access = Some(path.next);
                }
                Action::Fence => self.machine.grid.order.fence(&self.warp.order),
                Action::Sleep => self.has_polled = true,
                // What remains changes where threads go, so those that it passes by go on alone.
                _ if mask != path.mask => {
                    let mut passing = path.split_off(path.mask & !mask);
                    passing.next += 1;
                    self.warp.paths.push(passing);
                    return self.steer(path, slice_end);
                }
                Action::Branch(target) => {
                    self.jump(&mut path, *target, slice_end);
                    continue;
                }
                _ => return self.steer(path, slice_end),
            }
            path.next += 1;
        }
        self.warp.paths.push(path);
        Ok(())
    }

    #[inline]
    fn jump(&self, path: &mut Path, target: usize, slice_end: u64) {
        if target <= path.next && (self.has_polled || self.machine.grid.steps > slice_end) {
            path.state = State::Yielded;
        }
        path.next = target;
    }

    /// Executes an instruction that decides where all threads of a path go.
    fn steer(&mut self, mut path: Path, slice_end: u64) -> Answer {
        let code = self.machine.code;
        match &code.instructions[path.next].action {
            Action::Branch(target) => self.jump(&mut path, *target, slice_end),
            Action::Call(call) => self.call(&mut path, call)?,
            Action::Return if path.frame.caller.is_some() => self.leave(&mut path),
            Action::Return | Action::Exit => {
                self.end(&path);
                return Ok(());
            }
            Action::Barrier(barrier) => {
                path.state = State::AtBarrier(path.first_value(code, barrier.number) as u8 % 16);
            }
            Action::Collective(collective) => {
                self.reach_collective(path, collective);
                return Ok(());
            }
            _ => {
                let culprit = self.machine.culprit(self.warp.thread_of(&path), &path);
                eprintln!("cuda-emulator: {culprit} traps");
                return Err(CUresult::CUDA_ERROR_LAUNCH_FAILED);
            }
        }
        self.warp.paths.push(path);
        Ok(())
    }

    fn end(&mut self, path: &Path) {
        self.warp.alive &= !path.mask;
        if let Some(last) = path.last_access
            && self.block.exits.iter().all(|&(known, _)| known != last)
        {
            self.block.exits.push((last, self.warp.thread_of(path)));
        }
        self.complete_collectives();
    }

    fn special(&mut self, result: &Lanes, special: Special, mask: u32) {
        let grid = &mut *self.machine.grid;
        let shape = grid.shape;
        let first = self.warp.order.first.in_block();
        let cluster = |axis: usize| shape.cluster.map_or(1, |sides| u64::from(sides[axis]));
        let block = |axis: usize| coordinates(self.block.number, shape.grid)[axis];
        let value = match special {
            Special::Thread(axis) => {
                let mut index = coordinates(first.into(), shape.block);
                for (lane, register) in result.iter().enumerate() {
                    if mask >> lane & 1 != 0 {
                        register.set(index[axis]);
                    }
                    index = successor(index, shape.block);
                }
                return;
            }
            Special::Lane => return lanes_of(mask).for_each(|lane| result[lane].set(lane as u64)),
            Special::BlockShape(axis) => shape.block[axis].into(),
            Special::Block(axis) => block(axis),
            Special::GridShape(axis) => shape.grid[axis].into(),
            Special::ClusterShape(axis) => cluster(axis),
            Special::Cluster(axis) => block(axis) / cluster(axis),
            Special::ClusterCount(axis) => u64::from(shape.grid[axis]) / cluster(axis),
            Special::BlockInCluster(axis) => block(axis) % cluster(axis),
            Special::ClusterSize => (0..3).map(cluster).product(),
            Special::RankInCluster => (0..3).rev().fold(0, |rank, axis| {
                rank * cluster(axis) + block(axis) % cluster(axis)
            }),
            Special::Warp => u64::from(first) / WARP_SIZE as u64,
            Special::Processor => self.block.number % PROCESSORS as u64,
            Special::ActiveMask => mask.into(),
            Special::DynamicSharedBytes => shape.shared_memory as u64,
            Special::GridBarrier(shift) if shape.cooperative => window::GRID_BARRIER >> shift,
            Special::GridBarrier(_) => 0,
            Special::Time(shift) => {
                // Time passes quickly, so that a kernel which waits for it soon ends.
                grid.nanoseconds += 1000;
                grid.nanoseconds >> shift
            }
        };
        fill(result, mask, value);
    }
}

/// The coordinates of the next thread, without a division.
#[inline]
fn successor([x, y, z]: [u64; 3], shape: [u32; 3]) -> [u64; 3] {
    match (x + 1 < shape[0].into(), y + 1 < shape[1].into()) {
        (true, _) => [x + 1, y, z],
        (false, true) => [0, y + 1, z],
        (false, false) => [0, 0, z + 1],
    }
}
