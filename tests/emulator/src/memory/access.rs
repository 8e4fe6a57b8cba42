//! Checks each access of running work against the earlier ones.

use std::ops::Range;

use cuda_sys::{CUdeviceptr, CUresult, Export};

use crate::ViolationKind;
use crate::clock::Tick;
use crate::schedule::Run;
use crate::state::Answer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

struct Touch {
    range: Range<u64>,
    access: Access,
    tick: Tick,
    export: Export,
}

/// The accesses to one piece of memory that later work might race with.
#[derive(Default)]
pub(crate) struct History(Vec<Touch>);

impl Run<'_> {
    /// The host bytes behind a range that a kernel or fill uses, valid until this work ends.
    pub(crate) fn access(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        access: Access,
    ) -> Answer<*mut u8> {
        let host = self.access_by_copy(address, bytes, access)?;
        if bytes != 0
            && !self
                .state
                .can_reach(self.context, self.point.tick.queue, address, bytes, access)
        {
            let message = format!(
                "{} uses {address:#x}, which its context cannot reach",
                self.export
            );
            self.state.violation(ViolationKind::WrongContext, message);
            return Err(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        }
        Ok(host)
    }

    /// As [`access`](Self::access), for a copy, which reaches the memory of every context.
    pub(crate) fn access_by_copy(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        access: Access,
    ) -> Answer<*mut u8> {
        if bytes == 0 {
            return Ok(std::ptr::dangling_mut());
        }
        let block = self.state.block(self.export, address, bytes);
        let block = block.map_err(|_| CUresult::CUDA_ERROR_ILLEGAL_ADDRESS)?;
        let host = block.host.wrapping_add((address - block.start) as usize);
        let mut history = std::mem::take(&mut block.history);
        self.touch(&mut history, address..address + bytes as u64, access);
        self.state.space.find(address).expect("just found").history = history;
        Ok(host)
    }

    /// Adds an access to a history, and reports a race with any that is in it.
    pub(crate) fn touch(&mut self, history: &mut History, range: Range<u64>, access: Access) {
        let mut rival = None;
        history.0.retain(|earlier| {
            let overlaps = earlier.range.start < range.end && range.start < earlier.range.end;
            if !overlaps
                || (earlier.access, access) == (Access::Write, Access::Read)
                    && self.point.follows(earlier.tick)
            {
                return true;
            }
            if self.point.follows(earlier.tick) {
                // Whatever would race with a covered access races with this one too.
                return earlier.range.start < range.start || range.end < earlier.range.end;
            }
            if Access::Write == access || Access::Write == earlier.access {
                rival = Some((earlier.access, earlier.export, earlier.tick.queue.0));
            }
            true
        });
        let (tick, export) = (self.point.tick, self.export);
        if let Some((rival_access, rival, queue)) = rival {
            let message = format!(
                "nothing orders {export} ({access:?}, queue {}) and {rival} ({rival_access:?}, queue {queue}) at {:#x}",
                tick.queue.0, range.start
            );
            self.state.violation(ViolationKind::Race, message);
        }
        if history.0.len() >= 32 && history.0.len().is_power_of_two() {
            let is_harmless =
                |tick| self.point.follows(tick) && self.state.schedule.is_behind_everything(tick);
            history.0.retain(|earlier| !is_harmless(earlier.tick));
        }
        history.0.push(Touch {
            range,
            access,
            tick,
            export,
        });
    }
}
