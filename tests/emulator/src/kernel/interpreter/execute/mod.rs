//! Runs a grid.
//!
//! Blocks run one after another, and a block's warps take turns between its barriers. A warp that
//! polls memory lets the others go on, and a block that keeps polling lets another block start, up
//! to as many as a GPU holds at once. If all of them poll in vain, the kernel pauses, because it
//! may be waiting for the host or for another stream.

mod access;
mod block;
mod calls;
mod collective;
mod moves;
mod regions;
mod report;
mod warp;

use std::collections::{HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Instant;

use super::checks::order::GridOrder;
use super::code::Code;
use super::options::{Options, Usage};
use crate::ViolationKind;
use crate::kernel::KernelWork;
use crate::kernel::launch::{Shape, volume};
use crate::memory::LaunchNumber;
use crate::schedule::{Progress, Run};
use crate::state::Answer;
use block::{Block, Turn};
use regions::GlobalMemory;
use warp::Frame;

/// How long all blocks must have polled without any change before the kernel pauses.
const STEPS_BEFORE_A_PAUSE: u64 = 20_000;

/// What the blocks of a launch share.
struct Grid {
    shape: Shape,
    number: LaunchNumber,
    options: Options,
    arguments: Vec<u8>,
    memory: GlobalMemory,
    order: GridOrder,
    /// Instructions of warps.
    steps: u64,
    /// The step at which memory last changed.
    changed_at: u64,
    /// The step at which a block last finished.
    finished_at: u64,
    /// Instructions of threads that are not yet in the process's total.
    instructions: u64,
    /// What the clock registers read.
    nanoseconds: u64,
    /// An instruction is reported once for each kind of mistake, however many threads make it.
    reported: HashSet<(usize, ViolationKind)>,
    /// Whether an instruction comes strictly after a barrier, by barrier and instruction.
    comes_after: HashMap<[usize; 2], bool>,
    /// The registers of warps that have finished.
    spare_frames: Vec<Rc<Frame>>,
}

/// What running code works with.
struct Machine<'a, 'r> {
    code: &'a Code,
    run: &'a mut Run<'r>,
    grid: &'a mut Grid,
}

/// A launch that has started, which outlasts a pause.
struct Running {
    grid: Grid,
    started_blocks: u64,
    resident: VecDeque<Block>,
}

/// Runs a launch until it ends, faults or pauses.
pub(in crate::kernel) fn run(
    code: &Code,
    work: &KernelWork,
    run: &mut Run<'_>,
) -> Answer<Progress> {
    let paused = run.scratch.take().and_then(|kept| kept.downcast().ok());
    let mut running = match paused {
        Some(running) => running,
        None => Box::new(Running::new(code, work, *run.state.area())?),
    };
    let progress = running.advance(code, work.most_resident_blocks, run)?;
    running.grid.memory.settle(run);
    match progress {
        Progress::Blocked => *run.scratch = Some(running),
        Progress::Done => drop(run.state.area::<Usage>().kernels.insert(code.name.clone())),
    }
    Ok(progress)
}

impl Running {
    fn new(code: &Code, work: &KernelWork, options: Options) -> Answer<Self> {
        let mut arguments = Vec::new();
        for (&(offset, _), bytes) in code.parameters.iter().zip(&work.arguments) {
            arguments.resize(offset, 0);
            arguments.extend(bytes);
        }
        let grid = Grid {
            shape: work.shape,
            number: work.number,
            options,
            memory: GlobalMemory::new(&arguments)?,
            arguments,
            order: GridOrder::default(),
            steps: 0,
            changed_at: 0,
            finished_at: 0,
            instructions: 0,
            nanoseconds: 0,
            reported: HashSet::new(),
            comes_after: HashMap::new(),
            spare_frames: Vec::new(),
        };
        Ok(Self {
            grid,
            started_blocks: 0,
            resident: VecDeque::new(),
        })
    }

    fn advance(
        &mut self,
        code: &Code,
        most_resident: usize,
        run: &mut Run<'_>,
    ) -> Answer<Progress> {
        let blocks = volume(self.grid.shape.grid) as u64;
        self.grid.changed_at = self.grid.steps;
        let mut machine = Machine {
            code,
            run,
            grid: &mut self.grid,
        };
        let mut spare = None;
        let mut idle_turns = 0;
        let mut since = Instant::now();
        loop {
            let is_stuck = idle_turns >= self.resident.len();
            let has_room = self.started_blocks < blocks && self.resident.len() < most_resident;
            if has_room && (is_stuck || machine.grid.shape.cooperative) {
                let mut block = spare.take().map_or_else(|| Block::new(&machine), Ok)?;
                block.start(machine.grid, self.started_blocks);
                self.started_blocks += 1;
                self.resident.push_front(block);
            } else if is_stuck
                && machine.grid.steps > machine.grid.changed_at + STEPS_BEFORE_A_PAUSE
                && !self.resident.is_empty()
            {
                return Ok(Progress::Blocked);
            }
            let Some(mut block) = self.resident.pop_front() else {
                return Ok(Progress::Done);
            };
            let turn = block.take_turn(&mut machine);
            let usage = machine.run.state.area::<Usage>();
            usage.instructions += std::mem::take(&mut machine.grid.instructions);
            usage.add_time(std::mem::replace(&mut since, Instant::now()).elapsed());
            match turn? {
                Turn::Finished => {
                    machine.grid.finished_at = machine.grid.steps;
                    machine.grid.changed_at = machine.grid.steps;
                    machine.grid.memory.forget_old_stamps();
                    spare = Some(block);
                    idle_turns = 0;
                }
                Turn::Working => {
                    self.resident.push_back(block);
                    idle_turns = 0;
                }
                Turn::Polling => {
                    self.resident.push_back(block);
                    idle_turns += 1;
                }
            }
        }
    }
}
