//! The work that may still be using a resource, and the lock that guards it.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Condvar, Weak};

use super::claim::Claims;
use super::{Access, Accesses, Use};
use crate::base::sync::{Mutex, MutexGuard, lock, rank, wait};
use crate::engine::capture::DroppedBlocks;
use crate::engine::context::Context;
use crate::engine::resource::Resource;
use crate::engine::stream::Queue;

/// Finished reads are looked for when this many have been added to twice those that were kept.
const PRUNING_STEP: usize = 8;

#[derive(Default)]
pub(crate) struct History {
    /// The reads are one for each queue, in the order of the queues' ids.
    uses: Accesses<Use>,
    /// The work of parts and second handles that have dropped. Only the release waits for it.
    inherited: Vec<Use>,
    kept_reads: usize,
    pub(super) claims: Claims,
    /// Work that we cannot wait for may use the resource, so it is never released or reused.
    pub(crate) is_leaked: bool,
    /// The capture that allocated it, while only captured work has used it. It then holds nothing
    /// that a replay does not write again, so the capture may reuse it once its owner drops.
    pub(crate) scratch_of: Option<Weak<DroppedBlocks>>,
}

impl History {
    #[inline]
    fn read_on(&self, queue: &Queue) -> Result<usize, usize> {
        let reads = &self.uses.reads;
        reads.binary_search_by_key(&queue.id, |read| read.queue.id)
    }

    /// The operations of other queues that an access on `queue` must come after.
    #[inline]
    pub(super) fn conflicts(&self, queue: &Queue, access: Access) -> impl Iterator<Item = &Use> {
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
    #[inline]
    pub(super) fn note(&mut self, queue: &Arc<Queue>, operation: u64, access: Access) -> bool {
        let new = || Use {
            queue: queue.clone(),
            operation,
        };
        self.scratch_of = None;
        if access == Access::Write {
            match &mut self.uses.write {
                Some(write) if write.is_on(queue) => write.operation = operation,
                write => *write = Some(new()),
            }
            self.uses.reads.clear();
            return false;
        }
        match self.read_on(queue) {
            Ok(index) => self.uses.reads[index].operation = operation,
            Err(index) => self.uses.reads.insert(index, new()),
        }
        self.uses.reads.len() >= 2 * self.kept_reads + PRUNING_STEP
    }

    /// Makes it the history of a new block on `queue`, if stream order alone then puts the next
    /// user after all earlier ones.
    #[inline]
    pub(crate) fn renew(&mut self, queue: u64) -> bool {
        let earlier = self.uses.conflicts(Access::Write).iter();
        let mut earlier = earlier.chain(&self.inherited);
        if self.is_leaked || !earlier.all(|used| used.queue.id == queue || used.is_retired()) {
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

/// A history, which only the holder of its context's [`HistoryLock`] may touch.
#[derive(Default)]
pub(crate) struct HistoryCell(UnsafeCell<History>);

// SAFETY: shared access goes through `Histories::of`, which demands the context's lock.
unsafe impl Sync for HistoryCell {}
impl RefUnwindSafe for HistoryCell {}

impl HistoryCell {
    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut History {
        self.0.get_mut()
    }
}

/// One lock for the histories of all of a context's resources. It is held for nanoseconds, and an
/// operation takes it once however many resources it uses.
#[derive(Default)]
pub(crate) struct HistoryLock {
    /// Whether a thread waits for a claim to end.
    has_waiter: Mutex<bool, { rank::HISTORIES }>,
    claim_ended: Condvar,
}

struct Locked<'a> {
    context: &'a Context,
    has_waiter: MutexGuard<'a, bool>,
}

/// The histories of one context or several, locked.
pub(super) struct Histories<'a> {
    first: Locked<'a>,
    others: Vec<Locked<'a>>,
}

impl<'a> Histories<'a> {
    /// `contexts` is not empty, has no repeats, and is in address order.
    #[inline]
    pub(super) fn lock(contexts: &[&'a Context]) -> Self {
        let lock = |&context: &&'a Context| Locked {
            context,
            has_waiter: lock(&context.histories.has_waiter),
        };
        Self {
            first: lock(&contexts[0]),
            others: match contexts {
                [_] => Vec::new(),
                _ => contexts[1..].iter().map(lock).collect(),
            },
        }
    }

    #[inline]
    fn locked(&mut self, context: &Context) -> &mut Locked<'a> {
        if self.first.context == context {
            return &mut self.first;
        }
        let mut others = self.others.iter_mut();
        let found = others.find(|locked| locked.context == context);
        found.expect("the caller has locked the context of each of its resources")
    }

    #[inline]
    pub(super) fn of<'h>(&'h mut self, resource: &'h Resource) -> &'h mut History {
        self.locked(resource.context());
        // SAFETY: the context's lock is held, and the result borrows it exclusively.
        unsafe { &mut *resource.history_cell().0.get() }
    }

    pub(super) fn wake_waiters(&mut self, context: &Context) {
        if std::mem::take(&mut *self.locked(context).has_waiter) {
            context.histories.claim_ended.notify_all();
        }
    }
}

/// One resource's history, locked.
pub(crate) struct HistoryGuard<'a> {
    pub(super) histories: Histories<'a>,
    resource: &'a Resource,
}

impl HistoryGuard<'_> {
    /// Unlocks until some claim in the context has ended.
    pub(super) fn wait_for_a_claim(mut self) -> Self {
        let Locked {
            context,
            mut has_waiter,
        } = self.histories.first;
        *has_waiter = true;
        let has_waiter = wait(&context.histories.claim_ended, has_waiter);
        self.histories.first = Locked {
            context,
            has_waiter,
        };
        self
    }
}

impl Deref for HistoryGuard<'_> {
    type Target = History;

    fn deref(&self) -> &History {
        // SAFETY: the guard holds the lock of the resource's context.
        unsafe { &*self.resource.history_cell().0.get() }
    }
}

impl DerefMut for HistoryGuard<'_> {
    fn deref_mut(&mut self) -> &mut History {
        self.histories.of(self.resource)
    }
}

impl Resource {
    /// This locks the histories of the whole context, so no driver call may be made meanwhile.
    pub(crate) fn history(&self) -> HistoryGuard<'_> {
        HistoryGuard {
            histories: Histories::lock(&[self.context()]),
            resource: self,
        }
    }

    /// A resource that is only ever read, from short-lived streams, would otherwise keep them all.
    #[cold]
    pub(super) fn prune_reads(&self) {
        let reads = self.history().uses.reads.clone();
        for read in reads {
            // One that cannot be asked about stays.
            let _ = read.has_finished();
        }
        let history = &mut *self.history();
        history.uses.reads.retain(|read| !read.is_retired());
        history.kept_reads = history.uses.reads.len();
    }
}
