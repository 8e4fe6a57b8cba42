//! Releases that cannot happen in stream order. They wait in a queue that later calls drain.

use std::mem;
use std::sync::Arc;

use super::untracked::Untracked;
use super::{Active, Context};
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::{Mutex, lock, rank};
use crate::base::user_code::{self, Postponing};
use crate::engine::order::{Backlog, Use};

/// How many busy streams an ordinary call asks about, so that its cost stays bounded.
const PATIENCE: usize = 4;

/// If the context has ended, the action is dropped without running, which releases the host values
/// that it captured.
type Action = Box<dyn FnOnce(&Active<'_>) -> Result<()> + Send>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    /// Returns at once, so any call may run it.
    Quick,
    /// The driver waits for the whole device in it, so it runs only in calls that may wait that
    /// long.
    Synchronizing,
}

/// How a resource is released, once no queued work uses it.
pub(crate) struct Cleanup {
    cost: Cost,
    action: Action,
}

impl Cleanup {
    /// A value of the user's that `action` captures must be a [`user_code::UserValue`].
    pub(crate) fn new(
        cost: Cost,
        action: impl FnOnce(&Active<'_>) -> Result<()> + Send + 'static,
    ) -> Self {
        let action = Box::new(action);
        Self { cost, action }
    }

    /// One that only drops a value, which may be the user's.
    pub(crate) fn dropping(value: impl Send + 'static) -> Self {
        let value = user_code::UserValue::new(value);
        Self::new(Cost::Quick, move |_| {
            drop(value);
            Ok(())
        })
    }

    pub(crate) fn run(self, active: &Active<'_>) -> Result<()> {
        (self.action)(active)
    }
}

#[derive(Default)]
pub(super) struct CleanupQueue {
    in_use: Backlog<Cleanup>,
    /// Their work has finished, and they wait for a call that may synchronize.
    synchronizing: Mutex<Vec<Cleanup>, { rank::LEAF }>,
    pub(super) untracked: Untracked,
}

impl CleanupQueue {
    pub(super) fn take_all(&self) -> Vec<(Vec<Use>, Cleanup)> {
        let unused = mem::take(&mut *lock(&self.synchronizing));
        let unused = unused.into_iter().chain(self.untracked.take_cleanups());
        let unused = unused.map(|cleanup| (Vec::new(), cleanup));
        unused.chain(self.in_use.take_all()).collect()
    }

    fn after_work(&self, active: &Active<'_>, cleanup: Cleanup, finished: Result<()>) {
        match (finished, cleanup.cost) {
            (Ok(()), Cost::Quick) => log_drop_failure("a resource", cleanup.run(active)),
            (Ok(()), Cost::Synchronizing) => lock(&self.synchronizing).push(cleanup),
            (Err(error), _) => {
                // The device may still be using it.
                mem::forget(cleanup);
                log_drop_failure("a resource", Err(error));
            }
        }
    }
}

impl Context {
    /// For `Drop`: destroys a handle that the driver keeps alive for queued work by itself.
    pub(crate) fn dispose(
        self: &Arc<Self>,
        what: &'static str,
        destroy: impl FnOnce(&Active<'_>) -> Result<()> + Send + 'static,
    ) {
        let context = self.clone();
        user_code::run_drop(move || {
            let active = context.enter_relaxed();
            log_drop_failure(what, active.and_then(|active| destroy(&active)));
        });
    }

    /// Runs `cleanup` once those operations have finished. It does not wait for them.
    pub(crate) fn clean_up_after(&self, active: &Active<'_>, after: Vec<Use>, cleanup: Cleanup) {
        let mut states = after.iter().map(Use::has_finished);
        match states.find(|state| !matches!(state, Ok(true))) {
            Some(Ok(_)) => self.cleanups.in_use.push(after, cleanup),
            Some(Err(error)) => self.cleanups.after_work(active, cleanup, Err(error)),
            None => self.cleanups.after_work(active, cleanup, Ok(())),
        }
    }

    pub(crate) fn has_cleanups(&self) -> bool {
        let queue = &self.cleanups;
        !(queue.in_use.is_empty()
            && queue.untracked.is_empty()
            && lock(&queue.synchronizing).is_empty())
    }

    /// Runs the cleanups that are due.
    pub(crate) fn collect(&self, active: &Active<'_>, allowed: Cost) {
        user_code::run_drops_left_by_callbacks();
        if allowed == Cost::Quick && self.cleanups.in_use.is_empty() {
            return;
        }
        let _relaxed = active.relax();
        if allowed == Cost::Synchronizing {
            self.release_untracked(active);
        }
        let patience = match allowed {
            Cost::Quick => PATIENCE,
            Cost::Synchronizing => usize::MAX,
        };
        // An owner's `Drop` that calls back in must not find cleanups half done.
        let postponing = Postponing::new();
        self.cleanups
            .in_use
            .release(None, patience, |cleanup, finished| {
                self.cleanups
                    .after_work(active, cleanup, finished.map(drop));
            });
        drop(postponing);
        // Synchronizing the device would invalidate a capture. One cleanup may add another.
        while allowed == Cost::Synchronizing
            && let Some(_no_capture) = self.captures.exclude()
        {
            let due = mem::take(&mut *lock(&self.cleanups.synchronizing));
            if due.is_empty() {
                return;
            }
            for cleanup in due {
                log_drop_failure("a resource", cleanup.run(active));
            }
        }
    }
}
