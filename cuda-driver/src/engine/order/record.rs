//! The work that is outstanding on one allocation.

use std::sync::Arc;

use super::access_list::Watchers;
use super::claim::Claims;
use super::{Access, Marker};
use crate::base::error::Result;
use crate::engine::context::Relaxed;
use crate::engine::stream::Timeline;

/// Lists of readers are pruned when they reach a power of two from here on.
pub(super) const PRUNE_FROM: usize = 8;

/// A stream's latest use of the allocation.
pub(crate) struct Use {
    timeline: Arc<Timeline>,
    /// `None` until something has to wait, which keeps work on one stream free of event calls.
    marker: Option<Marker>,
}

impl Use {
    /// A point at or after the use, or `None` if a reset has waited for it already.
    pub(crate) fn marker(&mut self) -> Result<Option<&Marker>> {
        if self.marker.is_none() {
            self.marker = self.timeline.mark_late()?;
        }
        Ok(self.marker.as_ref())
    }

    fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline) && timeline.is_one_queue()
    }

    fn is_known_complete(&mut self) -> bool {
        // Marking a stream that is still in use would only be undone by its next read.
        let worth_asking = self.marker.is_some() || self.timeline.is_closed();
        let complete = |marker: Option<&Marker>| marker.map_or(Ok(true), Marker::is_complete);
        worth_asking && self.marker().and_then(complete).unwrap_or(false)
    }
}

#[derive(Default)]
pub(crate) struct Record {
    write: Option<Use>,
    /// The reads since that write. Each of their streams has waited for it.
    reads: Vec<Use>,
    pub(super) claims: Claims,
    pub(super) watchers: Watchers,
    /// Work that we cannot wait for may use the memory, so it is never freed or reused.
    pub(crate) leaked: bool,
    /// The memory is lent for a scope, so it cannot be leaked.
    pub(crate) scoped: bool,
    /// A capture allocated it and only captured work has used it, so it holds nothing that a
    /// replay does not write again.
    pub(crate) is_scratch: bool,
}

impl Record {
    /// The uses that an access must come after.
    #[inline]
    fn conflicts(&mut self, access: Access) -> &mut [Use] {
        if access == Access::Write && !self.reads.is_empty() {
            &mut self.reads
        } else {
            self.write.as_mut_slice()
        }
    }

    /// Calls `wait` for each point that `timeline` must wait for before this access.
    #[inline]
    pub(crate) fn for_each_wait(
        &mut self,
        timeline: &Arc<Timeline>,
        access: Access,
        mut wait: impl FnMut(&Marker) -> Result<()>,
    ) -> Result<()> {
        if access == Access::Read && self.reads.iter().any(|read| read.is_on(timeline)) {
            return Ok(());
        }
        for earlier in self.conflicts(access) {
            if !earlier.is_on(timeline)
                && let Some(marker) = earlier.marker()?
            {
                wait(marker)?;
            }
        }
        Ok(())
    }

    /// Whether the access has nothing to wait for, and noting it unmarked would change nothing.
    #[inline]
    pub(super) fn is_settled(&self, timeline: &Arc<Timeline>, access: Access) -> bool {
        let covering = match access {
            Access::Write if !self.reads.is_empty() => None,
            Access::Write => self.write.as_ref(),
            Access::Read => {
                let own_read = self.reads.iter().find(|read| read.is_on(timeline));
                own_read.or(self.write.as_ref())
            }
        };
        covering.is_some_and(|earlier| earlier.is_on(timeline) && earlier.marker.is_none())
    }

    /// Comes before a stream uses it. False if the access must first wait for a transfer.
    #[inline]
    pub(super) fn admit(&mut self, timeline: &Timeline, access: Access) -> Result<bool> {
        self.watchers.wake_unless_on(timeline);
        self.is_scratch = false;
        self.claims.admit(access)
    }

    /// The points that the host must wait for before this access.
    pub(crate) fn markers(&mut self, access: Access) -> Result<Vec<Marker>> {
        self.watchers.wake();
        let mut markers = Vec::new();
        for earlier in self.conflicts(access) {
            markers.extend(earlier.marker()?.cloned());
        }
        Ok(markers)
    }

    /// Notes an access that `timeline` has queued after its waits.
    #[inline]
    pub(crate) fn note(
        &mut self,
        timeline: &Arc<Timeline>,
        access: Access,
        marker: Option<Marker>,
    ) {
        let new = |marker| Use {
            timeline: timeline.clone(),
            marker,
        };
        let own_write = self.write.as_mut().filter(|write| write.is_on(timeline));
        if access == Access::Write {
            match own_write {
                Some(write) => write.marker = marker,
                None => self.write = Some(new(marker)),
            }
            self.reads.clear();
        } else if let Some(read) = self.reads.iter_mut().find(|read| read.is_on(timeline)) {
            read.marker = marker;
        } else if marker.is_none() && own_write.is_some_and(|write| write.marker.is_none()) {
            // The write is not marked yet, so its marker will cover this read too.
        } else {
            self.prune_reads();
            self.reads.push(new(marker));
        }
    }

    /// Memory that is only ever read, from short-lived streams, would otherwise keep them all.
    fn prune_reads(&mut self) {
        if self.reads.len() >= PRUNE_FROM && self.reads.len().is_power_of_two() {
            let _relaxed = Relaxed::new();
            self.reads.retain_mut(|read| !read.is_known_complete());
        }
    }

    /// The stream of ours that all outstanding work is ordered on, if there is one.
    #[inline]
    pub(crate) fn sole_stream(&self) -> Option<&Arc<Timeline>> {
        let last = match &self.reads[..] {
            [] => self.write.as_ref()?,
            [only] => only,
            _ => return None,
        };
        last.timeline.is_owned().then_some(&last.timeline)
    }

    /// Makes the record that of a new allocation on its [sole stream](Self::sole_stream).
    #[inline]
    pub(crate) fn renew(&mut self) {
        if let Some(read) = self.reads.pop() {
            self.write = Some(read);
        }
        if let Some(write) = &mut self.write {
            write.marker = None;
        }
    }
}
