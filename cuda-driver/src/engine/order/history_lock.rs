//! The lock that guards the histories of a context's resources.

use std::cell::UnsafeCell;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Condvar};

use super::History;
use crate::base::sync::{Mutex, MutexGuard, lock, rank, wait};
use crate::engine::context::Context;
use crate::engine::resource::Resource;
use crate::engine::stream::Queue;

/// A history, which only the holder of its context's [`HistoryLock`] may touch.
#[derive(Default)]
pub(crate) struct HistoryCell(UnsafeCell<History>);

// SAFETY: shared access goes through `ContextHistories`, which demands the context's lock.
unsafe impl Sync for HistoryCell {}
impl RefUnwindSafe for HistoryCell {}

impl HistoryCell {
    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut History {
        self.0.get_mut().up_to_date()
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

/// The histories of one context, locked.
pub(super) struct ContextHistories<'a> {
    context: &'a Context,
    has_waiter: MutexGuard<'a, bool>,
}

impl<'a> ContextHistories<'a> {
    #[inline(always)]
    pub(super) fn lock(context: &'a Context) -> Self {
        let has_waiter = lock(&context.histories.has_waiter);
        Self {
            context,
            has_waiter,
        }
    }

    /// A history whose links are not entered yet, or `None` for a resource of another context.
    #[inline(always)]
    pub(super) fn with_links<'h>(&'h mut self, resource: &'h Resource) -> Option<&'h mut History> {
        // SAFETY: the context's lock is held, and the result borrows it exclusively.
        (**resource.context() == *self.context)
            .then(|| unsafe { &mut *resource.history_cell().0.get() })
    }
}

/// The histories of one context or several, locked.
pub(super) struct Histories<'a> {
    first: ContextHistories<'a>,
    others: Vec<ContextHistories<'a>>,
}

impl<'a> Histories<'a> {
    /// `contexts` is not empty, has no repeats, and is in address order.
    #[inline]
    pub(super) fn lock(contexts: &[&'a Context]) -> Self {
        let lock = |&context: &&'a Context| ContextHistories::lock(context);
        Self {
            first: lock(&contexts[0]),
            others: match contexts {
                [_] => Vec::new(),
                _ => contexts[1..].iter().map(lock).collect(),
            },
        }
    }

    #[inline]
    fn locked(&mut self, context: &Context) -> &mut ContextHistories<'a> {
        if self.first.context == context {
            return &mut self.first;
        }
        let mut others = self.others.iter_mut();
        let found = others.find(|locked| locked.context == context);
        found.expect("the caller has locked the context of each of its resources")
    }

    #[inline]
    pub(super) fn of<'h>(&'h mut self, resource: &'h Resource) -> &'h mut History {
        self.with_links(resource).up_to_date()
    }

    /// For a launch on `queue`, which need not wait for those of other graphs there.
    pub(super) fn for_linking<'h>(
        &'h mut self,
        resource: &'h Resource,
        queue: &Arc<Queue>,
    ) -> &'h mut History {
        self.with_links(resource).ready_for_a_link(queue)
    }

    #[inline]
    fn with_links<'h>(&'h mut self, resource: &'h Resource) -> &'h mut History {
        let history = self.locked(resource.context()).with_links(resource);
        history.expect("it is the resource's context")
    }

    pub(super) fn wake_waiters(&mut self, context: &Context) {
        if mem::take(&mut *self.locked(context).has_waiter) {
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
        let ContextHistories {
            context,
            mut has_waiter,
        } = self.histories.first;
        *has_waiter = true;
        let has_waiter = wait(&context.histories.claim_ended, has_waiter);
        self.histories.first = ContextHistories {
            context,
            has_waiter,
        };
        self.histories.of(self.resource);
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
        let mut histories = Histories::lock(&[self.context()]);
        // The links are entered now, because the guard's `Deref` cannot do it.
        histories.of(self);
        HistoryGuard {
            histories,
            resource: self,
        }
    }
}
