//! Calls, local memory, and the two functions that the driver provides: `printf` and `assert`.

use std::iter::zip;
use std::ops::Range;
use std::rc::Rc;

use cuda_sys::CUresult;

use super::moves::{get, put};
use super::warp::{Executor, Frame, Path};
use crate::ViolationKind;
use crate::kernel::interpreter::code::{Action, Call, Callee, LocalByte, lanes_of};
use crate::kernel::interpreter::printf::{self, Arguments};
use crate::state::Answer;

const DEEPEST_CALL: usize = 1024;
/// Enough for any variable.
const FRAME_ALIGNMENT: usize = 256;

/// A thread's local memory.
#[derive(Default)]
pub(super) struct Stack {
    pub(super) bytes: Vec<u8>,
    pub(super) states: Vec<LocalByte>,
}

impl Stack {
    /// Puts a frame at `start`, in place of whatever lay there and above.
    pub(super) fn push(&mut self, start: usize, frame: &[LocalByte]) {
        self.states.resize(start, LocalByte::Outside);
        self.states.extend_from_slice(frame);
        self.bytes.truncate(start);
        self.bytes.resize(self.states.len(), 0xA5);
    }

    /// Copies parameters from one frame to another. Each side is a frame's start and its slots.
    fn pass(&mut self, from: (usize, &[Range<usize>]), to: (usize, &[Range<usize>])) {
        for (source, target) in zip(from.1, to.1) {
            self.bytes.copy_within(
                from.0 + source.start..from.0 + source.end,
                to.0 + target.start,
            );
        }
    }

    fn slot(&mut self, frame: &Frame, slot: &Range<usize>) -> &mut [u8] {
        &mut self.bytes[frame.local_start..][slot.clone()]
    }
}

impl Executor<'_, '_, '_> {
    pub(super) fn call(&mut self, path: &mut Path, call: &Call) -> Answer {
        let Callee::Routine(index) = call.callee else {
            lanes_of(path.mask).try_for_each(|lane| self.call_driver(path, lane, call))?;
            path.next += 1;
            return Ok(());
        };
        if path.frame.depth == DEEPEST_CALL {
            let problem = format!("overflows its stack, {DEEPEST_CALL} calls deep");
            let thread = self.warp.thread_of(path);
            self.machine
                .report(ViolationKind::OutOfBounds, thread, path, problem);
            return Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        let code = self.machine.code;
        let routine = &code.routines[index];
        let caller_start = path.frame.local_start;
        let caller_end = caller_start + code.routines[path.frame.routine].frame.len();
        let start = caller_end.next_multiple_of(FRAME_ALIGNMENT);
        for lane in lanes_of(path.mask) {
            let stack = &mut self.warp.stacks[lane];
            stack.push(start, &routine.frame);
            stack.pass(
                (caller_start, &call.arguments),
                (start, &routine.parameters),
            );
        }
        path.frame = Rc::new(Frame::new(code, index, start, Some(path)));
        path.next = routine.entry;
        Ok(())
    }

    /// Returns from a function.
    pub(super) fn leave(&mut self, path: &mut Path) {
        let code = self.machine.code;
        let (caller, site) = path.frame.caller.clone().expect("it is not the kernel");
        let Action::Call(call) = &code.instructions[site].action else {
            unreachable!("a frame is made by a call");
        };
        let start = path.frame.local_start;
        let results = &code.routines[path.frame.routine].results;
        for lane in lanes_of(path.mask) {
            let stack = &mut self.warp.stacks[lane];
            stack.pass((start, results), (caller.local_start, &call.results));
            stack.states.truncate(start);
        }
        path.frame = caller;
        path.next = site + 1;
    }

    fn call_driver(&mut self, path: &Path, lane: usize, call: &Call) -> Answer {
        let stack = &mut self.warp.stacks[lane];
        let values = call
            .arguments
            .iter()
            .map(|slot| get(stack.slot(&path.frame, slot)));
        let values: Vec<_> = values.collect();
        let mut thread = ThreadMemory {
            executor: self,
            path,
            lane,
            next_argument: values[1],
            arguments_read: 0,
        };
        let text = thread.text(values[0], usize::MAX)?;
        if let Callee::AssertFail = call.callee {
            let file = thread.text(values[1], usize::MAX)?;
            let function = thread.text(values[3], usize::MAX)?;
            let culprit = self.machine.culprit(self.warp.order.first.plus(lane), path);
            let line = values[2];
            eprintln!("{file}:{line}: {function}: Assertion `{text}` failed. In {culprit}");
            return Err(CUresult::CUDA_ERROR_ASSERT);
        }
        print!("{}", printf::format(&text, &mut thread)?);
        let count = thread.arguments_read;
        put(
            self.warp.stacks[lane].slot(&path.frame, &call.results[0]),
            count,
        );
        Ok(())
    }
}

/// Memory as one thread sees it, with all the checks of a load.
struct ThreadMemory<'t, 'e, 'a, 'r> {
    executor: &'t mut Executor<'e, 'a, 'r>,
    path: &'t Path,
    lane: usize,
    next_argument: u64,
    arguments_read: u64,
}

impl Arguments for ThreadMemory<'_, '_, '_, '_> {
    type Error = CUresult;

    fn next(&mut self, bytes: usize) -> Answer<u64> {
        let address = self.next_argument.next_multiple_of(bytes as u64);
        self.next_argument = address + bytes as u64;
        self.arguments_read += 1;
        self.executor.load_one(self.path, self.lane, address, bytes)
    }

    fn text(&mut self, address: u64, limit: usize) -> Answer<String> {
        let mut bytes = Vec::new();
        for address in (address..).take(limit) {
            match self.executor.load_one(self.path, self.lane, address, 1)? {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
