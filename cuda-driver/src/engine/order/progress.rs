//! How far a stream has got, and waiting for one of its operations.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cuda_sys::{CUevent_wait_flags, CUstream};

use super::Marker;
use super::turn::Marking;
use crate::base::call::is_ready;
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, lock, poll_until, rank, try_lock};
use crate::engine::context::Active;
use crate::engine::stream::Queue;

/// For how many operations, at least, a stream keeps marking after it has exchanged data.
const MARKED_AFTER_EXCHANGE: u64 = 1024;
/// The markers are pruned of finished ones when there are this many more than twice the number that
/// the last pruning kept.
const PRUNING_STEP: usize = 32;

/// The operations of a stream are numbered from 1, in the order in which they run.
#[derive(Default)]
pub(crate) struct Progress {
    /// Held while an operation is queued.
    pub(super) turn: Mutex<Marking, { rank::TURN }>,
    /// The latest operation that the driver has been given. A history may name the next already.
    pub(super) queued: AtomicU64,
    /// The latest operation that is known to have finished.
    finished: AtomicU64,
    /// The operations up to this one each get a marker.
    pub(super) mark_until: AtomicU64,
    /// Asks the next operation to record a marker first. It is set by a caller that needs to know
    /// when the work so far ends, but must not risk blocking on the stream.
    pub(super) wants_mark: AtomicBool,
    /// Work could be neither marked nor waited for, so its end will never be known.
    pub(super) is_lost: AtomicBool,
    markers: Mutex<Markers, { rank::LISTS }>,
}

#[derive(Default)]
struct Markers {
    /// Markers in ascending order, each with the number of the last operation that it is known to
    /// follow.
    list: VecDeque<(u64, Marker)>,
    kept: usize,
}

impl Progress {
    #[inline]
    pub(crate) fn queued(&self) -> u64 {
        self.queued.load(Ordering::Acquire)
    }

    #[inline]
    pub(super) fn finished(&self) -> u64 {
        self.finished.load(Ordering::Acquire)
    }

    pub(crate) fn is_known_to_be_idle(&self) -> bool {
        self.queued() <= self.finished()
    }

    /// Notes that the operations up to this one have finished, so that nothing waits for them.
    #[inline]
    pub(crate) fn retire(&self, operation: u64) {
        self.finished.fetch_max(operation, Ordering::AcqRel);
    }

    /// Notes that the end of the stream's work will never be known, because we are losing access to
    /// the stream and could not record a marker.
    pub(crate) fn lose_track(&self) {
        self.is_lost.store(true, Ordering::Release);
    }

    pub(super) fn expect_exchange(&self, operations: u64) {
        let until = self.queued() + operations;
        self.mark_until.fetch_max(until, Ordering::Relaxed);
    }

    pub(super) fn add_marker(&self, operation: u64, marker: Marker) {
        let mut markers = lock(&self.markers);
        let Markers { list, kept } = &mut *markers;
        let finished = self.finished();
        while list
            .pop_front_if(|(number, _)| *number <= finished)
            .is_some()
        {}
        let index = list.partition_point(|(number, _)| *number <= operation);
        list.insert(index, (operation, marker));
        *kept = list.len().min(*kept);
        if list.len() < 2 * *kept + PRUNING_STEP {
            return;
        }
        // A program that never synchronizes would otherwise keep an event for each operation.
        *kept = list.len();
        let (number, middle) = list[list.len() * 3 / 4].clone();
        drop(markers);
        if middle.is_complete().unwrap_or(false) {
            self.retire(number);
        }
    }

    pub(super) fn marker_count(&self) -> usize {
        lock(&self.markers).list.len()
    }

    /// The first marker after the operation.
    fn marker_after(&self, operation: u64) -> Option<(u64, Marker)> {
        let list = &lock(&self.markers).list;
        let index = list.partition_point(|(number, _)| *number < operation);
        list.get(index).cloned()
    }
}

/// One operation of one stream.
#[derive(Clone)]
pub(crate) struct Use {
    pub(super) queue: Arc<Queue>,
    pub(super) operation: u64,
}

/// What is known about the end of an operation.
enum End {
    Past,
    Marked(u64, Marker),
    Unmarked,
}

impl Queue {
    /// The latest operation so far.
    pub(crate) fn latest(self: &Arc<Self>) -> Use {
        Use {
            queue: self.clone(),
            operation: self.progress.queued(),
        }
    }

    /// Asks the driver whether the stream has no work, without ever blocking. In doubt it returns
    /// false.
    pub(crate) fn is_idle(&self) -> Result<bool> {
        // A thread that has the turn may be blocked inside the driver, on a full stream.
        if try_lock(&self.progress.turn).is_none() {
            return Ok(false);
        }
        let queued = self.progress.queued();
        let is_idle = self.with_raw(|active, stream| {
            // Querying a stream would invalidate its capture.
            // SAFETY: the stream is alive and its context current.
            Ok(!self.is_in_foreign_capture(active)?
                && is_ready(unsafe { call!(cu_stream_query(stream)) })?)
        });
        match is_idle {
            Ok(Some(true)) | Err(Error::DeviceReset) => self.progress.retire(queued),
            other => return other.map(|_| false),
        }
        Ok(true)
    }

    /// For a stream that cannot be marked later: marks its end, unless nothing needs that.
    ///
    /// # Safety
    /// As [`mark_end`](Self::mark_end).
    pub(crate) unsafe fn mark_unfinished(
        &self,
        active: &Active<'_>,
        stream: CUstream,
    ) -> Result<()> {
        let queued = self.progress.queued();
        if queued <= self.progress.finished() || self.progress.marker_after(queued).is_some() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.mark_end(active, stream) }.map(drop)
    }

    /// Marks the present end, and gives the number of the last operation before it.
    ///
    /// # Safety
    /// `stream` is the queue's handle, which is still alive, and its context is the active one.
    pub(crate) unsafe fn mark_end(
        &self,
        active: &Active<'_>,
        stream: CUstream,
    ) -> Result<(u64, Marker)> {
        if self.is_in_foreign_capture(active)? {
            let reason = "another library is capturing the stream that last used this memory";
            return Err(Error::Busy { reason });
        }
        let queued = self.progress.queued();
        // SAFETY: the caller's promise.
        let marker = unsafe { Marker::record(active, stream) }?;
        self.progress.add_marker(queued, marker.clone());
        Ok((queued, marker))
    }
}

impl Use {
    pub(crate) fn queue(&self) -> &Queue {
        &self.queue
    }

    #[inline]
    pub(crate) fn is_on(&self, queue: &Queue) -> bool {
        std::ptr::eq(&*self.queue, queue)
    }

    /// Makes both streams record markers for a while. Data that goes one way soon needs a wait the
    /// other way, when its buffer is reused.
    pub(super) fn note_exchange_with(&self, queue: &Queue) {
        self.queue.progress.expect_exchange(MARKED_AFTER_EXCHANGE);
        queue.progress.expect_exchange(MARKED_AFTER_EXCHANGE);
    }

    /// Whether it is known to have finished, without asking the driver.
    #[inline]
    pub(crate) fn is_retired(&self) -> bool {
        self.operation <= self.queue.progress.finished()
    }

    pub(crate) fn retire(&self) {
        self.queue.progress.retire(self.operation);
    }

    fn end(&self) -> Result<End> {
        // Looked up first, because markers are discarded once their operations are retired.
        let marker = self.queue.progress.marker_after(self.operation);
        if self.is_retired() || self.queue.core.gate.has_ended() {
            return Ok(End::Past);
        }
        match marker {
            Some((number, marker)) => Ok(End::Marked(number, marker)),
            None if self.queue.progress.is_lost.load(Ordering::Acquire) => Err(Error::Busy {
                reason: "an earlier failure has left it unknown when the work on this memory ends",
            }),
            None => Ok(End::Unmarked),
        }
    }

    /// Whether the operation has finished, asking the driver if necessary. It never blocks, and may
    /// still return false for a while after the end.
    pub(crate) fn has_finished(&self) -> Result<bool> {
        let progress = &self.queue.progress;
        if self.is_retired() || progress.queued() < self.operation {
            return Ok(self.is_retired());
        }
        match self.end()? {
            End::Past => return Ok(true),
            End::Marked(number, marker) if marker.is_complete()? => progress.retire(number),
            End::Marked(..) => {}
            // Without a marker, we would never learn the answer on a stream that is never idle.
            End::Unmarked if !self.queue.is_idle()? => {
                progress.wants_mark.store(true, Ordering::Relaxed);
            }
            End::Unmarked => {}
        }
        Ok(self.is_retired())
    }

    /// A marker at or after the operation, or `None` if it has finished. If there is none yet, one
    /// is recorded at the stream's present end, and `if_late` is called.
    fn marker(&self, if_late: impl FnOnce(&Progress)) -> Result<Option<(u64, Marker)>> {
        let progress = &self.queue.progress;
        if progress.queued() < self.operation {
            // Another thread is queuing the operation right now. That thread waits for nothing that
            // we hold, so this ends.
            poll_until(|| progress.queued() >= self.operation);
        }
        match self.end()? {
            End::Past => return Ok(None),
            End::Marked(number, marker) => return Ok(Some((number, marker))),
            End::Unmarked => if_late(progress),
        }
        // SAFETY: `with_raw` gives the live handle, in its context.
        let mark = |active: &Active<'_>, stream| unsafe { self.queue.mark_end(active, stream) };
        match self.queue.with_raw(mark) {
            // The stream was given away meanwhile, which has marked its end.
            Ok(None) => Ok(progress.marker_after(self.operation)),
            Err(Error::DeviceReset) => Ok(None),
            marked => marked,
        }
    }

    /// Waits on the host.
    pub(crate) fn synchronize(&self) -> Result<()> {
        if let Some((number, marker)) = self.marker(|_| {})? {
            marker.synchronize()?;
            self.queue.progress.retire(number);
        }
        Ok(())
    }

    /// What another stream must wait for, if anything.
    pub(super) fn marker_for_a_stream(&self) -> Result<Option<Marker>> {
        // A late marker makes the other stream wait for too much. So this stream now marks as many
        // further operations as it has had so far, which makes late markers exponentially rare.
        let marker = self.marker(|progress| progress.expect_exchange(progress.queued()))?;
        Ok(marker.map(|(_, marker)| marker))
    }

    /// Makes later work on `stream` wait for it.
    ///
    /// # Safety
    /// `stream` is a live stream of the active context.
    pub(crate) unsafe fn block(&self, active: &Active<'_>, stream: CUstream) -> Result<()> {
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        match self.marker_for_a_stream()? {
            // SAFETY: the caller's promise.
            Some(marker) => unsafe { marker.block(active, stream, flags) },
            None => Ok(()),
        }
    }
}
