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
    /// The parts of the range that were used, in order. Empty if all of it was.
    pieces: Vec<Range<u64>>,
    access: Access,
    tick: Tick,
    export: Export,
}

impl Touch {
    fn pieces(&self) -> &[Range<u64>] {
        match self.pieces.is_empty() {
            true => std::slice::from_ref(&self.range),
            false => &self.pieces,
        }
    }

    /// The first address that both use.
    fn meets(&self, other: &Self) -> Option<u64> {
        let theirs = other.pieces();
        self.pieces().iter().find_map(|ours| {
            let next = theirs.get(theirs.partition_point(|piece| piece.end <= ours.start))?;
            (next.start < ours.end).then(|| next.start.max(ours.start))
        })
    }

    fn covers(&self, other: &Self) -> bool {
        self.range.start <= other.range.start
            && other.range.end <= self.range.end
            && (self.pieces.is_empty() || self.pieces == other.pieces)
    }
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
        if access == Access::Write {
            self.report_write_if_discarded(address..address + bytes as u64);
        }
        Ok(host)
    }

    /// Adds a kernel's accesses to one block, which are in order and merged. They become a single
    /// entry of its history, however many they are.
    pub(crate) fn touch_pieces(&mut self, mut pieces: Vec<Range<u64>>, access: Access) {
        let (Some(first), Some(last)) = (pieces.first(), pieces.last()) else {
            return;
        };
        let range = first.start..last.end;
        if access == Access::Write {
            for piece in &pieces {
                self.report_write_if_discarded(piece.clone());
            }
        }
        if pieces.len() == 1 {
            pieces.clear();
        }
        let start = range.start;
        let block = self.state.space.find(start).expect("the kernel used it");
        let mut history = std::mem::take(&mut block.history);
        self.add_touch(&mut history, range, pieces, access);
        self.state.space.find(start).expect("just found").history = history;
    }

    /// Adds an access to a history, and reports a race with any that is in it.
    pub(crate) fn touch(&mut self, history: &mut History, range: Range<u64>, access: Access) {
        self.add_touch(history, range, Vec::new(), access);
    }

    fn add_touch(
        &mut self,
        history: &mut History,
        range: Range<u64>,
        pieces: Vec<Range<u64>>,
        access: Access,
    ) {
        let touch = Touch {
            range: range.clone(),
            pieces,
            access,
            tick: self.point.tick,
            export: self.export,
        };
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
                return !touch.covers(earlier);
            }
            if (Access::Write == access || Access::Write == earlier.access)
                && let Some(address) = touch.meets(earlier)
            {
                rival = Some((
                    earlier.access,
                    earlier.export,
                    earlier.tick.queue.0,
                    address,
                ));
            }
            true
        });
        if let Some((rival_access, rival, queue, address)) = rival {
            let message = format!(
                "nothing orders {} ({access:?}, queue {}) and {rival} ({rival_access:?}, queue {queue}) at {address:#x}",
                touch.export, touch.tick.queue.0
            );
            self.state.violation(ViolationKind::Race, message);
        }
        if history.0.len() >= 32 && history.0.len().is_power_of_two() {
            let is_harmless =
                |tick| self.point.follows(tick) && self.state.schedule.is_behind_everything(tick);
            history.0.retain(|earlier| !is_harmless(earlier.tick));
        }
        history.0.push(touch);
    }
}
