//! The work that may still be using a resource.

use std::sync::{Arc, Weak};
use std::{mem, ptr};

use super::claim::Claims;
use super::replay::Link;
use super::{Access, Accesses, Usage, Use};
use crate::base::error::Result;
use crate::engine::capture::DroppedBlocks;
use crate::engine::resource::Resource;
use crate::engine::stream::Queue;

/// The reads are pruned of finished ones when there are this many more than twice the number that
/// the last pruning kept.
const PRUNING_STEP: usize = 8;

/// Links of graphs that have been dropped stay until the history is next read, or has this many.
const MOST_LINKS: usize = 256;

#[derive(Default)]
pub(crate) struct History {
    /// The reads are one for each queue, in the order of the queues' addresses.
    uses: Accesses<Use>,
    /// The work of parts and second handles that have dropped. Only the release waits for it.
    inherited: Vec<Use>,
    /// Launches of graphs that are not entered yet, all on one queue.
    links: Vec<Link>,
    kept_reads: usize,
    pub(super) claims: Claims,
    /// Work that we cannot wait for may use the resource, so it is never released or reused.
    pub(crate) is_leaked: bool,
    /// Another library may have queued work on it, on any stream. Its release waits for all of them.
    pub(crate) has_untracked_work: bool,
    /// The capture that allocated it, while only captured work has used it. It then holds nothing
    /// that a replay does not write again, so the capture may reuse it once its owner drops.
    pub(crate) scratch_of: Option<Weak<DroppedBlocks>>,
}

impl History {
    #[inline]
    fn read_on(&self, queue: &Queue) -> Result<usize, usize> {
        let reads = &self.uses.reads;
        match &reads[..] {
            [only] if only.is_on(queue) => Ok(0),
            _ => reads.binary_search_by_key(&ptr::from_ref(queue), |read| Arc::as_ptr(&read.queue)),
        }
    }

    /// The ordering rule: returns the unfinished operations of other queues that an operation on
    /// `queue` must wait for. Returns `None` if it must first wait for another call's claim to end.
    #[inline]
    pub(super) fn obstacles(
        &self,
        queue: &Queue,
        usage: Usage<'_>,
    ) -> Result<Option<impl Iterator<Item = &Use>>> {
        if !self.claims.admit(usage.access)? {
            return Ok(None);
        }
        if usage.is_held {
            self.claims.ensure_not_lent(usage.access)?;
        }
        let conflicts = self.conflicts(queue, usage.access);
        let conflicts = conflicts.inspect(|earlier| earlier.note_exchange_with(queue));
        Ok(Some(conflicts.filter(|earlier| !earlier.is_retired())))
    }

    /// Whether the usage has no [obstacles](Self::obstacles), so that stream order is enough.
    #[inline]
    pub(super) fn is_clear(&self, queue: &Queue, usage: Usage<'_>) -> bool {
        let obstacles = self.obstacles(queue, usage).ok().flatten();
        obstacles.is_some_and(|mut obstacles| obstacles.next().is_none())
    }

    /// A quicker form of [`is_clear`](Self::is_clear), which covers the usual cases and may return
    /// false for others. If it returns true, the links and the number of reads need no attention
    /// either.
    #[inline]
    pub(crate) fn is_in_order(&self, queue: &Queue, usage: Usage<'_>) -> bool {
        let is_own = |used: &Use| used.is_on(queue);
        let uses = &self.uses;
        let is_in_order = (self.claims.are_none() && self.links.is_empty())
            && match usage.access {
                Access::Read if !uses.reads.is_empty() => self.read_on(queue).is_ok(),
                access => uses.conflicts(access).iter().all(is_own),
            };
        debug_assert!(!is_in_order || self.is_clear(queue, usage));
        is_in_order
    }

    /// Whether the capture that allocated it may use it again, once its owner drops.
    pub(crate) fn is_scratch(&self) -> bool {
        self.scratch_of.is_some() && !self.is_leaked
    }

    /// The operations of other queues that an access on `queue` must come after.
    #[inline]
    fn conflicts(&self, queue: &Queue, access: Access) -> impl Iterator<Item = &Use> {
        // An earlier read has waited for the write already.
        let has_waited = access == Access::Read && self.read_on(queue).is_ok();
        let conflicts = if has_waited {
            &[]
        } else {
            self.uses.conflicts(access)
        };
        conflicts.iter().filter(move |used| !used.is_on(queue))
    }

    /// The operations that the host must wait for before this access.
    pub(crate) fn unfinished(&self, access: Access) -> Vec<Use> {
        let conflicts = self.uses.conflicts(access).iter();
        let inherited = self.inherited.iter().filter(|_| access == Access::Write);
        let unfinished = conflicts.chain(inherited).filter(|used| !used.is_retired());
        unfinished.cloned().collect()
    }

    /// Enters an operation that comes after its conflicts. Returns whether to prune the reads.
    #[inline(always)]
    pub(super) fn note(&mut self, queue: &Arc<Queue>, operation: u64, access: Access) -> bool {
        self.scratch_of = None;
        match (access, &mut self.uses.write, &mut self.uses.reads[..]) {
            (Access::Write, Some(own), []) | (Access::Read, _, [own]) if own.is_on(queue) => {
                own.operation = operation;
                false
            }
            _ => self.add_entry(queue, operation, access),
        }
    }

    #[inline(never)]
    fn add_entry(&mut self, queue: &Arc<Queue>, operation: u64, access: Access) -> bool {
        let new = || Use {
            queue: queue.clone(),
            operation,
        };
        if access == Access::Write {
            self.uses.push(access, new());
            return false;
        }
        match self.read_on(queue) {
            Ok(index) => self.uses.reads[index].operation = operation,
            Err(index) => self.uses.reads.insert(index, new()),
        }
        self.uses.reads.len() >= 2 * self.kept_reads + PRUNING_STEP
    }

    pub(super) fn link(&mut self, link: Link) {
        self.links.push(link);
    }

    pub(super) fn ready_for_a_link(&mut self, queue: &Arc<Queue>) -> &mut Self {
        let is_elsewhere = |link: &Link| !Arc::ptr_eq(&link.series.queue, queue);
        if self.links.len() >= MOST_LINKS || self.links.first().is_some_and(is_elsewhere) {
            self.enter_links();
        }
        self
    }

    #[inline]
    pub(super) fn up_to_date(&mut self) -> &mut Self {
        if !self.links.is_empty() {
            self.enter_links();
        }
        self
    }

    #[cold]
    fn enter_links(&mut self) {
        let mut links = mem::take(&mut self.links);
        // Only the latest write and the latest read matter, since one stream runs them in order.
        let mut latest = [0; 2];
        for link in &links {
            latest[link.access as usize] = link.cut().max(latest[link.access as usize]);
        }
        let [read, write] = [Access::Read, Access::Write].map(|access| latest[access as usize]);
        let queue = &links[0].series.queue;
        if write != 0 {
            self.note(queue, write, Access::Write);
        }
        if read > write {
            self.note(queue, read, Access::Read);
        }
        links.clear();
        self.links = links;
    }

    /// Whether work that it does not list may be using the resource.
    #[inline]
    fn is_in_doubt(&self) -> bool {
        self.is_leaked | self.has_untracked_work
    }

    /// Reuses the history for a new block on `queue`. It succeeds only if stream order alone puts
    /// the next user after all earlier ones.
    #[inline]
    pub(crate) fn renew(&mut self, queue: u64) -> bool {
        let is_plain =
            self.inherited.is_empty() && self.scratch_of.is_none() && !self.is_in_doubt();
        match &mut self.uses.write {
            Some(write) if is_plain && write.queue.id == queue => match &self.uses.reads[..] {
                [] => return true,
                [read] if read.is_on(&write.queue) => {
                    write.operation = read.operation;
                    self.uses.reads.pop();
                    return true;
                }
                _ => {}
            },
            _ => {}
        }
        self.renew_after_other_streams(queue)
    }

    #[inline(never)]
    fn renew_after_other_streams(&mut self, queue: u64) -> bool {
        let earlier = self.uses.conflicts(Access::Write).iter();
        let mut earlier = earlier.chain(&self.inherited);
        if self.is_in_doubt() || !earlier.all(|used| used.queue.id == queue || used.is_retired()) {
            return false;
        }
        if !(self.uses.reads.is_empty() && self.inherited.is_empty()) {
            let all = self.uses.reads.drain(..).chain(self.inherited.drain(..));
            let own = all.chain(self.uses.write.take());
            let own = own.filter(|used| used.queue.id == queue);
            self.uses.write = own.max_by_key(|used| used.operation);
        }
        self.scratch_of = None;
        true
    }

    /// The history with which a part or a second handle of the resource starts.
    pub(crate) fn for_a_part(&self) -> Self {
        Self {
            uses: self.uses.clone(),
            is_leaked: self.is_leaked,
            ..Self::default()
        }
    }

    /// Takes over the unfinished work of a part that has dropped.
    pub(crate) fn inherit(&mut self, part: &Self) {
        self.is_leaked |= part.is_leaked;
        self.has_untracked_work |= part.has_untracked_work;
        self.inherited.retain(|known| !known.is_retired());
        for used in part.unfinished(Access::Write) {
            match self
                .inherited
                .iter_mut()
                .find(|known| known.is_on(&used.queue))
            {
                Some(known) => known.operation = known.operation.max(used.operation),
                None => self.inherited.push(used),
            }
        }
    }
}

impl Resource {
    /// Removes finished reads. Otherwise a resource that is only ever read, from short-lived
    /// streams, would keep all those streams' queues.
    #[cold]
    pub(super) fn prune_reads(&self) {
        let reads = self.history().uses.reads.clone();
        for read in reads {
            // A read whose state cannot be queried stays in the list.
            let _ = read.has_finished();
        }
        let history = &mut *self.history();
        history.uses.reads.retain(|read| !read.is_retired());
        history.kept_reads = history.uses.reads.len();
    }
}
