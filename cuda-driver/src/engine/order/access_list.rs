//! The usages of work that is submitted again and again, such as a graph.
//!
//! Submitting on the same stream as last time would leave most records as they are: the stream has
//! waited for the others, and its use is not marked yet, so a later mark covers the new work too.
//! Such an access is *settled*, and a submission skips it. Whatever changes its record in any other
//! way first [wakes](Watchers::wake) it. The cost is then that of what changed, not of the list.
//!
//! A record is locked before a list's standing, never after.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use cuda_sys::CUstream;

use super::submit::Locked;
use super::{Access, Usage};
use crate::base::error::Result;
use crate::base::sync::lock;
use crate::engine::resource::Allocation;
use crate::engine::stream::Timeline;

pub(crate) struct AccessList {
    /// Distinct, and in the order of locking.
    accesses: Vec<(Arc<Allocation>, Access)>,
    /// Locked while the work is queued, so that waking comes wholly before that or after.
    standing: Arc<Mutex<Standing>>,
    room: Room,
}

/// Which accesses are settled on one stream, by their index.
struct Standing {
    stream: Option<u64>,
    is_settled: Vec<bool>,
    unsettled: Vec<usize>,
}

/// Capacity for the usages, so that a submission does not allocate.
struct Room(Vec<Usage<'static>>);

// SAFETY: the vector is empty outside `submit`, which keeps it on one thread.
unsafe impl Send for Room {}

/// The accesses that are settled on one record, all on the same stream.
#[derive(Default)]
pub(super) struct Watchers {
    stream: u64,
    accesses: Vec<(Weak<Mutex<Standing>>, usize)>,
}

impl Watchers {
    /// Comes before a stream uses the record.
    #[inline]
    pub(super) fn wake_unless_on(&mut self, timeline: &Timeline) {
        if !self.accesses.is_empty() && self.stream != timeline.id {
            self.wake_each();
        }
    }

    /// Comes before the record is marked or claimed. On return, all work that skipped it is queued.
    #[inline]
    pub(super) fn wake(&mut self) {
        if !self.accesses.is_empty() {
            self.wake_each();
        }
    }

    #[cold]
    fn wake_each(&mut self) {
        for (standing, index) in self.accesses.drain(..) {
            if let Some(standing) = standing.upgrade() {
                let mut standing = lock(&standing);
                if mem::take(&mut standing.is_settled[index]) {
                    standing.unsettled.push(index);
                }
            }
        }
    }

    fn add(&mut self, timeline: &Timeline, standing: &Arc<Mutex<Standing>>, index: usize) {
        let is_another =
            |other: &Weak<_>| other.strong_count() != 0 && other.as_ptr() != Arc::as_ptr(standing);
        self.accesses.retain(|(other, _)| is_another(other));
        self.accesses.push((Arc::downgrade(standing), index));
        self.stream = timeline.id;
    }
}

impl Standing {
    fn move_to(&mut self, timeline: &Timeline) {
        if self.stream.replace(timeline.id) != Some(timeline.id) {
            self.is_settled.fill(false);
            self.unsettled.clear();
            self.unsettled.extend(0..self.is_settled.len());
        }
    }
}

impl AccessList {
    pub(crate) fn new(mut accesses: Vec<(Arc<Allocation>, Access)>) -> Self {
        accesses.sort_unstable_by_key(|(allocation, _)| Arc::as_ptr(allocation));
        let standing = Standing {
            stream: None,
            is_settled: vec![false; accesses.len()],
            unsettled: Vec::with_capacity(accesses.len()),
        };
        Self {
            standing: Arc::new(Mutex::new(standing)),
            room: Room(Vec::with_capacity(accesses.len())),
            accesses,
        }
    }

    /// As [`Stream::submit`](crate::Stream::submit). The stream's context is active, and the stream
    /// is not being captured.
    pub(crate) fn submit(
        &mut self,
        timeline: &Arc<Timeline>,
        enqueue: impl Fn(CUstream) -> Result<()>,
    ) -> Result<()> {
        let mut usages: Vec<Usage<'_>> = mem::take(&mut self.room.0);
        // Each further attempt locks more of the records, so they come to an end.
        let result = loop {
            let mut standing = lock(&self.standing);
            standing.move_to(timeline);
            if standing.unsettled.is_empty() {
                break enqueue(timeline.raw());
            }
            let unsettled = standing
                .unsettled
                .iter()
                .map(|&index| &self.accesses[index]);
            usages.extend(unsettled.map(|(allocation, access)| Usage::new(allocation, *access)));
            drop(standing);
            let attempt = self.attempt(timeline, &mut usages, &enqueue);
            usages.clear();
            if let Some(result) = attempt.transpose() {
                break result;
            }
        };
        // SAFETY: the types differ only in a lifetime, and the vector is empty.
        self.room.0 = unsafe { mem::transmute::<Vec<Usage<'_>>, Vec<Usage<'static>>>(usages) };
        result
    }

    /// `None`, with no work queued, if more accesses than these were woken meanwhile.
    fn attempt(
        &self,
        timeline: &Arc<Timeline>,
        usages: &mut [Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<Option<()>> {
        let count = usages.len();
        let mut locked = Locked::new(timeline, usages)?;
        locked.wait()?;
        let standing = lock(&self.standing);
        if standing.unsettled.len() != count {
            return Ok(None);
        }
        let result = enqueue(timeline.raw());
        drop(standing);
        locked.note(false)?;

        let Standing {
            is_settled,
            unsettled,
            ..
        } = &mut *lock(&self.standing);
        for (allocation, record) in locked.unmarked() {
            let found = self
                .accesses
                .binary_search_by_key(&Arc::as_ptr(allocation), |(other, _)| Arc::as_ptr(other));
            if let Ok(index) = found {
                record.watchers.add(timeline, &self.standing, index);
                is_settled[index] = true;
            }
        }
        unsettled.retain(|&index| !is_settled[index]);
        result.map(Some)
    }
}
