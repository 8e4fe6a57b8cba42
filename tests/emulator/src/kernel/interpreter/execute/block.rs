//! A block: its warps, its shared memory and its barriers.

use cuda_sys::CUresult;

use super::regions::Region;
use super::warp::{Executor, Path, State, Warp};
use super::{Grid, Machine};
use crate::ViolationKind::{DivergentBarrier, StepLimit};
use crate::kernel::interpreter::checks::order::ThreadId;
use crate::kernel::interpreter::code::{Action, Barrier, Code, WARP_SIZE, lanes_of, window};
use crate::state::Answer;

/// A block may poll its own shared memory, so it gets this many rounds before it makes way.
const ROUNDS_OF_A_TURN: usize = 8;

pub(super) enum Turn {
    Finished,
    Working,
    Polling,
}

/// What the warps of a block share.
pub(super) struct Common {
    pub(super) number: u64,
    /// One for each variable, in the order of their addresses. Dynamic shared memory is the last.
    pub(super) shared: Vec<Region>,
    /// For threads that have ended, the last instruction with which they used memory.
    pub(super) exits: Vec<(usize, ThreadId)>,
}

pub(super) struct Block {
    common: Common,
    warps: Vec<Warp>,
    gates: [Gate; 16],
}

/// One of the hardware's barriers.
#[derive(Clone, Copy, Default)]
struct Gate {
    arrived_warps: usize,
    /// Without a number it waits for every warp that has not ended.
    expected_warps: Option<usize>,
    /// The latest atomic or volatile read of any warp that has arrived.
    acquired: u32,
}

fn barrier_at<'c>(code: &'c Code, path: &Path) -> &'c Barrier {
    match &code.instructions[path.next].action {
        Action::Barrier(barrier) => barrier,
        _ => unreachable!("the path waits at a barrier"),
    }
}

impl Block {
    pub(super) fn new(machine: &Machine<'_, '_>) -> Answer<Self> {
        let Machine { code, grid, .. } = machine;
        let variables = code.shared.iter().map(|found| (found.offset, found.bytes));
        let all = variables.chain([(code.dynamic_shared_offset, grid.shape.shared_memory)]);
        let shared =
            all.map(|(offset, bytes)| Region::private(window::SHARED + offset, bytes, &[]));
        let warps = grid.shape.threads().div_ceil(WARP_SIZE);
        Ok(Self {
            common: Common {
                number: 0,
                shared: shared.collect::<Answer<_>>()?,
                exits: Vec::new(),
            },
            warps: (0..warps).map(|_| Warp::default()).collect(),
            gates: Default::default(),
        })
    }

    pub(super) fn start(&mut self, grid: &mut Grid, number: u64) {
        self.common.number = number;
        self.common.exits.clear();
        self.gates = Default::default();
        for variable in &mut self.common.shared {
            variable.shadow.mark_unwritten();
        }
        let now = grid.order.tick();
        for (index, warp) in self.warps.iter_mut().enumerate() {
            let first = index * WARP_SIZE;
            let threads = WARP_SIZE.min(grid.shape.threads() - first);
            warp.reset(ThreadId::new(number, first as u32), threads, now);
        }
    }

    pub(super) fn take_turn(&mut self, machine: &mut Machine<'_, '_>) -> Answer<Turn> {
        let mut has_polled = false;
        for _ in 0..ROUNDS_OF_A_TURN {
            let steps_before = machine.grid.steps;
            for index in 0..self.warps.len() {
                let mut executor = Executor {
                    machine: &mut *machine,
                    block: &mut self.common,
                    warp: &mut self.warps[index],
                    has_polled: false,
                };
                has_polled |= executor.run()?;
                self.arrive(machine.code, index);
                self.open_gates(machine);
            }
            let unfinished = self.warps.iter().filter(|warp| warp.alive != 0);
            let mut paths = unfinished.flat_map(|warp| warp.paths.iter().map(move |p| (warp, p)));
            let Some((warp, path)) = paths.clone().next() else {
                return Ok(Turn::Finished);
            };
            if machine.grid.steps == steps_before {
                let mut problem = "waits for threads that never arrive".to_owned();
                if let Some((other_warp, other)) = paths.find(|(_, other)| other.next != path.next)
                {
                    let other = machine.actor(other_warp.thread_of(other), other.next);
                    problem += &format!(", and so does {other}");
                }
                machine.report(DivergentBarrier, warp.thread_of(path), path, problem);
                return Err(CUresult::CUDA_ERROR_LAUNCH_FAILED);
            }
            let limit = machine.grid.options.step_limit;
            if machine.grid.steps - machine.grid.finished_at > limit {
                let running = paths.find(|(_, path)| path.state == State::Ready);
                let (warp, path) = running.unwrap_or((warp, path));
                let problem = format!(
                    "is still running after {limit} steps in which no block has finished \
                     (see `Emulator::set_step_limit`)"
                );
                machine.report(StepLimit, warp.thread_of(path), path, problem);
                return Err(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT);
            }
        }
        Ok(if has_polled {
            Turn::Polling
        } else {
            Turn::Working
        })
    }

    /// Counts a warp in at a barrier, once all of its threads that have not ended are there.
    fn arrive(&mut self, code: &Code, index: usize) {
        let warp = &mut self.warps[index];
        let Some(first) = warp.paths.first() else {
            return;
        };
        let State::AtBarrier(number) = first.state else {
            return;
        };
        if warp.paths.iter().any(|path| path.state != first.state) {
            return;
        }
        let barrier = barrier_at(code, first);
        let gate = &mut self.gates[usize::from(number)];
        gate.arrived_warps += 1;
        gate.acquired = gate.acquired.max(warp.order.acquired);
        gate.expected_warps = barrier
            .threads
            .map(|threads| (first.first_value(code, threads) as u32 as usize).div_ceil(WARP_SIZE));
        for path in &mut warp.paths {
            match barrier.waits {
                true => path.state = State::Arrived(number),
                false => path.resume(),
            }
        }
    }

    fn open_gates(&mut self, machine: &mut Machine<'_, '_>) {
        for number in 0..self.gates.len() {
            let gate = self.gates[number];
            let unfinished = || self.warps.iter().filter(|warp| warp.alive != 0).count();
            if gate.arrived_warps == 0
                || gate.arrived_warps < gate.expected_warps.unwrap_or_else(unfinished)
            {
                continue;
            }
            self.gates[number] = Gate::default();
            let state = State::Arrived(number as u8);
            if gate.expected_warps.is_none() {
                self.check_divergence(machine, state);
            }
            self.reduce(machine.code, state);
            let now = machine.grid.order.tick();
            for warp in &mut self.warps {
                if warp.paths.first().is_some_and(|path| path.state == state) {
                    warp.order.pass_barrier(now, gate.acquired);
                    warp.paths.iter_mut().for_each(Path::resume);
                }
            }
        }
    }

    /// Threads that end early are no mistake. Threads that go around a barrier are, and so are
    /// threads that meet at different ones.
    fn check_divergence(&mut self, machine: &mut Machine<'_, '_>, state: State) {
        let code = machine.code;
        let paths = self
            .warps
            .iter()
            .flat_map(|warp| warp.paths.iter().map(move |p| (warp, p)));
        let mut aligned = paths.filter(|(_, p)| p.state == state && barrier_at(code, p).is_aligned);
        let Some((warp, path)) = aligned.next() else {
            return;
        };
        let barrier = path.next;
        if let Some((other_warp, other)) = aligned.find(|(_, other)| other.next != barrier) {
            let other = machine.actor(other_warp.thread_of(other), other.next);
            let problem = format!("waits at one barrier, and {other} at another");
            machine.report(DivergentBarrier, warp.thread_of(path), path, problem);
        }
        for (last, thread) in self.common.exits.drain(..) {
            let comes_after = machine.grid.comes_after.entry([barrier, last]);
            if *comes_after
                .or_insert_with(|| code.leads(barrier, last) && !code.leads(last, barrier))
            {
                let other = machine.actor(thread, last);
                let problem = format!("waits at a barrier that {other} has gone around");
                machine.report(DivergentBarrier, warp.thread_of(path), path, problem);
            }
        }
    }

    /// Gives the threads at a `bar.red` their result.
    fn reduce(&self, code: &Code, state: State) {
        let paths = self.warps.iter().flat_map(|warp| &warp.paths);
        let waiting = paths.filter(|path| path.state == state);
        let reducing = waiting.filter_map(|path| Some((path, barrier_at(code, path).reduction?)));
        let mut true_count = 0;
        let mut threads = 0;
        for (path, reduction) in reducing.clone() {
            true_count += (path.frame.truth(code, reduction.predicate) & path.mask).count_ones();
            threads += path.mask.count_ones();
        }
        for (path, reduction) in reducing {
            let result = path.frame.lanes(code, reduction.result);
            lanes_of(path.mask)
                .for_each(|lane| result[lane].set((reduction.apply)(true_count, threads)));
        }
    }
}
