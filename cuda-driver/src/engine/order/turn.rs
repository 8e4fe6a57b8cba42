//! One operation's turn on its stream, and the choice of whether to mark its end.
//!
//! A marker costs the host 0.2 µs, and a program on one stream makes none. Other programs mark each
//! operation for a while after a stream is opened, and after each exchange of data. Streams that
//! keep to themselves then stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Marker;
use crate::base::error::Result;
use crate::base::sync::{MutexGuard, lock};
use crate::engine::context::Active;
use crate::engine::resource::Resource;
use crate::engine::stream::{Queue, drain};

/// For how many operations every stream marks after another has been opened.
const MARKED_AFTER_OPENING: u64 = 256;

/// A stream with this many markers that are not retired may be about to fill up.
const FAR_AHEAD: usize = 16;

// For the whole process, since streams of different devices exchange data too.
static OPEN_STREAMS: AtomicU64 = AtomicU64::new(0);
static STREAMS_EVER_OPENED: AtomicU64 = AtomicU64::new(0);

/// Counts a stream of the user's as open, for as long as it lives.
pub(crate) struct Counted(());

impl Counted {
    pub(crate) fn new() -> Self {
        OPEN_STREAMS.fetch_add(1, Ordering::Relaxed);
        STREAMS_EVER_OPENED.fetch_add(1, Ordering::Release);
        Self(())
    }

    pub(crate) fn open() -> u64 {
        OPEN_STREAMS.load(Ordering::Relaxed)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        OPEN_STREAMS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) fn several_streams_are_open() -> bool {
    Counted::open() > 1
}

/// What a stream remembers from one turn to the next.
#[derive(Default)]
pub(super) struct Marking {
    latest_marked: u64,
    streams_ever_opened: u64,
}

/// Why an operation must be marked, whatever its stream expects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    None,
    /// The host will wait for it, and a late marker would make it wait for later work too.
    Wanted,
    /// A marker could not be recorded later: the stream may be gone by then, or a reset of another
    /// context may need to wait for the operation.
    Required,
}

impl Need {
    #[inline]
    pub(super) fn of(queue: &Queue) -> Self {
        if queue.is_owned() || queue.is_leased() {
            Self::None
        } else {
            Self::Required
        }
    }

    #[inline]
    pub(super) fn using(self, resource: &Resource) -> Self {
        if resource.is_host_visible() {
            self.max(Self::Wanted)
        } else {
            self
        }
    }
}

/// The right to queue the next operation on a stream. Dropping it makes that operation known.
pub(super) struct Turn<'a> {
    queue: &'a Arc<Queue>,
    marking: MutexGuard<'a, Marking>,
    /// The operation's number, once a history may name it.
    numbered: Option<u64>,
}

impl<'a> Turn<'a> {
    #[inline(always)]
    pub(super) fn take(queue: &'a Arc<Queue>) -> Self {
        let mut marking = lock(&queue.progress.turn);
        let ever_opened = STREAMS_EVER_OPENED.load(Ordering::Acquire);
        if marking.streams_ever_opened != ever_opened {
            marking.streams_ever_opened = ever_opened;
            if several_streams_are_open() {
                queue.progress.expect_exchange(MARKED_AFTER_OPENING);
            }
        }
        Self {
            queue,
            marking,
            numbered: None,
        }
    }

    #[inline]
    pub(super) fn number(&mut self) -> u64 {
        *self.numbered.insert(self.queue.progress.queued() + 1)
    }

    #[inline]
    fn marks(&self, need: Need) -> bool {
        let progress = &self.queue.progress;
        need != Need::None || progress.queued() < progress.mark_until.load(Ordering::Relaxed)
    }

    /// Runs before the operation and its waits, and gives earlier unmarked work a marker of its
    /// own. Otherwise whoever needs that work would have to wait for this operation too.
    #[inline]
    pub(super) fn mark_earlier_work(&mut self, active: &Active<'_>, need: Need) {
        let progress = &self.queue.progress;
        let is_wanted = progress.wants_mark.load(Ordering::Relaxed);
        if is_wanted || self.marks(need) {
            self.mark_unmarked_work(active);
        }
    }

    #[inline(never)]
    fn mark_unmarked_work(&mut self, active: &Active<'_>) {
        let progress = &self.queue.progress;
        progress.wants_mark.store(false, Ordering::Relaxed);
        let queued = progress.queued();
        if self.marking.latest_marked.max(progress.finished()) < queued {
            // After a failure a late marker does the job.
            let _ = self.mark(active, queued);
        }
    }

    /// Comes after the operation. Gives its number and marker, if it has one.
    #[inline(always)]
    pub(super) fn finish(
        mut self,
        active: &Active<'_>,
        need: Need,
    ) -> Result<Option<(u64, Marker)>> {
        match self.numbered {
            Some(number) if self.marks(need) => {
                let marker = self.mark_operation(active, number, need)?;
                Ok(marker.map(|marker| (number, marker)))
            }
            _ => Ok(None),
        }
    }

    #[inline(never)]
    fn mark_operation(
        &mut self,
        active: &Active<'_>,
        number: u64,
        need: Need,
    ) -> Result<Option<Marker>> {
        let marked = self.mark(active, number);
        if need != Need::Required {
            return Ok(marked.ok());
        }
        let progress = &self.queue.progress;
        // Work that cannot be marked must be over before anything else gets the memory.
        // SAFETY: the stream is alive during a call on it.
        marked
            .map(Some)
            .inspect_err(|_| match unsafe { drain(active, self.queue.raw()) } {
                Ok(()) => progress.retire(number),
                Err(_) => progress.is_lost.store(true, Ordering::Release),
            })
    }

    fn mark(&mut self, active: &Active<'_>, operation: u64) -> Result<Marker> {
        // SAFETY: the stream is alive during a call on it.
        let marker = unsafe { Marker::record(active, self.queue.raw()) }?;
        self.queue.progress.add_marker(operation, marker.clone());
        self.marking.latest_marked = operation;
        if several_streams_are_open() {
            let runs_ahead = self.queue.progress.marker_count() >= FAR_AHEAD;
            active.core().spare_events.fill_reserve(active, runs_ahead);
        }
        Ok(marker)
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.numbered {
            self.queue.progress.queued.store(number, Ordering::Release);
        }
    }
}
