//! Queues work on a stream, after whatever else uses its memory.

use std::cmp::Reverse;
use std::sync::Arc;
use std::{mem, ptr};

use cuda_sys::{CUevent_wait_flags, CUstream};

use super::{Claim, Claimant, Marker, Record, Usage};
use crate::base::error::Result;
use crate::base::sync::lock;
use crate::engine::resource::Allocation;
use crate::engine::stream::{Stream, Timeline, drain};

impl Stream {
    /// Orders the stream, calls `enqueue` with the context current, and notes the usages, even if
    /// `enqueue` fails. Records are locked meanwhile, so `enqueue` must not wait for the device,
    /// run the user's code, or submit. On a capture's private stream the graph gets the usages.
    #[inline]
    pub(crate) fn submit<R>(
        &self,
        usages: &mut [Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let _active = self.context().enter()?;
        self.submit_while_active(usages, enqueue)
    }

    /// As [`submit`](Self::submit), for a caller that has entered the stream's context.
    #[inline]
    pub(crate) fn submit_while_active<R>(
        &self,
        usages: &mut [Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let timeline = self.timeline();
        if let Some(lane) = &timeline.lane {
            return lane.submit(usages, enqueue);
        }
        let mut locked = Locked::new(timeline, usages)?;
        if timeline.is_in_foreign_capture()? {
            locked.surrender_to_capture()?;
            return enqueue(timeline.raw());
        }
        if locked.is_settled {
            return enqueue(timeline.raw());
        }
        locked.wait()?;
        let result = enqueue(timeline.raw());
        let noted = locked.note(true);
        result.and_then(|value| noted.map(|()| value))
    }

    /// For work that borrows host memory, or waits: orders the stream, calls `work` with the
    /// context current and no lock held, and returns once the stream is idle, even on an error.
    /// Conflicting operations of other threads wait meanwhile. `work` must not submit.
    pub(crate) fn submit_and_wait<R>(
        &self,
        what: &'static str,
        usages: &mut [Usage<'_>],
        work: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let timeline = self.timeline();
        let _active = timeline.context.enter()?;
        timeline.refuse_capture(what)?;
        // Declared first, because ending a claim takes the lock that `locked` holds.
        let mut claims = Vec::with_capacity(usages.len());
        let mut locked = Locked::new(timeline, usages)?;
        locked.wait()?;
        locked.claim(&mut claims)?;
        drop(locked);
        // The records need no note: the work is over before anything can conflict with it.
        let result = work(timeline.raw());
        // SAFETY: the stream is alive and its context current.
        let drained = unsafe { drain(timeline.raw()) };
        result.and_then(|value| drained.map(|()| value))
    }
}

/// The records of one operation, locked. The timeline's context is active.
pub(super) struct Locked<'a, 'u> {
    timeline: &'a Arc<Timeline>,
    usages: &'a mut [Usage<'u>],
    /// There is nothing to wait for or to note, as is usual for work that stays on one stream.
    is_settled: bool,
}

impl<'a, 'u> Locked<'a, 'u> {
    #[inline(always)]
    pub(super) fn new(timeline: &'a Arc<Timeline>, usages: &'a mut [Usage<'u>]) -> Result<Self> {
        let is_settled = try_lock_settled(timeline, usages);
        let locked = Self {
            timeline,
            usages,
            is_settled,
        };
        if is_settled {
            Ok(locked)
        } else {
            locked.lock_in_order()
        }
    }

    #[inline(never)]
    fn lock_in_order(mut self) -> Result<Self> {
        self.unlock();
        // Address order rules out deadlock. Of an allocation's usages, the strongest comes first.
        self.usages
            .sort_unstable_by_key(|usage| (Arc::as_ptr(usage.allocation), Reverse(usage.access)));
        while let Some(blocked) = self.lock_all()? {
            self.unlock();
            let usage = &self.usages[blocked];
            drop(usage.allocation.admit(usage.access)?);
        }
        Ok(self)
    }

    /// Stops at a usage that must wait for a transfer, and returns its index.
    #[inline]
    fn lock_all(&mut self) -> Result<Option<usize>> {
        let mut previous = ptr::null();
        for (index, usage) in self.usages.iter_mut().enumerate() {
            let allocation = usage.allocation;
            if mem::replace(&mut previous, Arc::as_ptr(allocation)) == Arc::as_ptr(allocation) {
                continue;
            }
            if allocation.context != self.timeline.context {
                usage.pass = Some(allocation.context.anchor.gate.pass()?);
            }
            let record = usage.record.insert(lock(&allocation.record));
            if !record.admit(self.timeline, usage.access)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    #[inline]
    fn unlock(&mut self) {
        for usage in &mut *self.usages {
            usage.record = None;
            usage.pass = None;
        }
    }

    #[inline]
    fn for_each_wait(&mut self, mut wait: impl FnMut(&Marker) -> Result<()>) -> Result<()> {
        for usage in &mut *self.usages {
            if let Some(record) = &mut usage.record {
                record.for_each_wait(self.timeline, usage.access, &mut wait)?;
            }
        }
        Ok(())
    }

    pub(super) fn wait(&mut self) -> Result<()> {
        let (stream, flags) = (
            self.timeline.raw(),
            CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT,
        );
        // SAFETY: the stream is alive and its context active.
        self.for_each_wait(|marker| unsafe { marker.block(stream, flags) })
    }

    /// Another library's graph may replay at any time, so what it uses is kept for ever.
    #[cold]
    fn surrender_to_capture(&mut self) -> Result<()> {
        let mut records = self.usages.iter().filter_map(|usage| usage.record.as_ref());
        if records.any(|record| record.scoped) {
            let what = "using memory that is registered or mapped for a scope";
            return Err(crate::base::error::Error::Capturing { what });
        }
        self.leak();
        let (stream, flags) = (
            self.timeline.raw(),
            CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL,
        );
        self.for_each_wait(|marker| {
            mem::forget(marker.clone());
            // SAFETY: the stream is alive and its context active.
            unsafe { marker.block(stream, flags) }
        })
    }

    fn leak(&mut self) {
        let records = self
            .usages
            .iter_mut()
            .filter_map(|usage| usage.record.as_mut());
        records.for_each(|record| record.leaked = true);
    }

    /// With `shares_mark`, a mark that one usage needs goes to all. A late one would lie behind the
    /// stream's later copies, which would stop a ring of buffers from overlapping.
    pub(super) fn note(&mut self, shares_mark: bool) -> Result<()> {
        let timeline = self.timeline;
        if !self.usages.iter().any(|usage| usage.needs_mark(timeline)) {
            for usage in &mut *self.usages {
                if let Some(record) = &mut usage.record {
                    record.note(timeline, usage.access, None);
                }
            }
            return Ok(());
        }
        let gets_mark = |usage: &Usage| shares_mark || usage.needs_mark(timeline);
        let marked = self.usages.iter_mut().filter(|usage| gets_mark(usage));
        marked
            .filter_map(|usage| usage.record.as_mut())
            .for_each(|record| record.watchers.wake());
        let marker = self.mark()?;
        for usage in &mut *self.usages {
            if usage.pass.is_some() {
                let visits = &usage.allocation.context.visits;
                visits.note(timeline.queue_id(), marker.clone());
            }
            let marker = gets_mark(usage).then(|| marker.clone());
            if let Some(record) = &mut usage.record {
                record.note(timeline, usage.access, marker);
            }
        }
        Ok(())
    }

    /// The records that `note(false)` leaves without a mark.
    pub(super) fn unmarked(&mut self) -> impl Iterator<Item = (&'u Arc<Allocation>, &mut Record)> {
        let unmarked = self
            .usages
            .iter_mut()
            .filter(|usage| !usage.needs_mark(self.timeline));
        unmarked.filter_map(|usage| Some((usage.allocation, usage.record.as_deref_mut()?)))
    }

    fn mark(&mut self) -> Result<Marker> {
        let stream = self.timeline.raw();
        // SAFETY: the stream is alive and its context active.
        unsafe {
            Marker::record(&self.timeline.context.anchor, stream).inspect_err(|_| {
                // Work that cannot be noted must be over before anything else gets the memory.
                if drain(stream).is_err() {
                    self.leak();
                }
            })
        }
    }

    fn claim(&mut self, claims: &mut Vec<Claim>) -> Result<()> {
        for usage in &mut *self.usages {
            if let Some(record) = &mut usage.record {
                let hold = usage.allocation.context.anchor.hold()?;
                let claimant = Claimant::Transfer;
                claims.push(Claim::new(
                    usage.allocation,
                    record,
                    claimant,
                    usage.access,
                    hold,
                ));
            }
        }
        Ok(())
    }
}

/// It waits for no record, so any order will do. Stops at the first that is not settled.
#[inline(always)]
fn try_lock_settled(timeline: &Arc<Timeline>, usages: &mut [Usage<'_>]) -> bool {
    for usage in usages {
        if usage.allocation.context != timeline.context || usage.needs_mark(timeline) {
            return false;
        }
        let Ok(record) = usage.allocation.record.try_lock() else {
            return false;
        };
        let record = usage.record.insert(record);
        if !record.is_settled(timeline, usage.access)
            || !matches!(record.admit(timeline, usage.access), Ok(true))
        {
            return false;
        }
    }
    true
}

impl Drop for Locked<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        self.unlock();
    }
}
