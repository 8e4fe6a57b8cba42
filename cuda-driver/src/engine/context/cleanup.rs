//! Releases that cannot happen in stream order. They wait in a queue that later calls drain.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::{Context, Relaxed};
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::order::Marker;

/// Runs with its context current. If the context has ended it is only dropped, which releases
/// the host values that it captured.
pub(crate) type Action = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cost {
    /// Returns at once, so any call may run it.
    Quick,
    /// The driver waits for the whole device in it, so only calls that may do so run it.
    Synchronizing,
}

/// How a resource is released, once no queued work uses it.
pub(crate) struct Cleanup {
    cost: Cost,
    action: Action,
}

impl Cleanup {
    pub(crate) fn new(cost: Cost, action: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        let action = Box::new(action);
        Self { cost, action }
    }

    /// It may drop a value of the user's, whose panic is only logged.
    pub(crate) fn run(self) -> Result<()> {
        process::contain_panic("the drop of a resource's owner", self.action).unwrap_or(Ok(()))
    }
}

pub(super) struct Pending {
    after: Vec<Marker>,
    cleanup: Cleanup,
}

#[derive(Default)]
pub(super) struct CleanupQueue {
    pub(super) pending: Mutex<Vec<Pending>>,
    maybe_pending: AtomicBool,
}

impl CleanupQueue {
    fn extend(&self, entries: impl IntoIterator<Item = Pending>) {
        let mut pending = lock(&self.pending);
        pending.extend(entries);
        self.maybe_pending
            .store(!pending.is_empty(), Ordering::Relaxed);
    }

    pub(super) fn take(&self) -> Vec<Pending> {
        mem::take(&mut lock(&self.pending))
    }
}

impl Pending {
    /// Runs the cleanup if its work is done, and otherwise hands it back.
    fn run_if_ready(self, allowed: Cost) -> Option<Self> {
        if self.cleanup.cost > allowed {
            return Some(self);
        }
        let mut states = self.after.iter().map(Marker::is_complete);
        match states.find(|state| !matches!(state, Ok(true))) {
            None => log_drop_failure("a resource", self.cleanup.run()),
            Some(Ok(_)) => return Some(self),
            Some(Err(error)) => {
                // The device may still be using it.
                mem::forget(self.cleanup);
                log_drop_failure("a resource", Err(error));
            }
        }
        None
    }

    pub(super) fn run_when_ready(self) {
        // A failed wait shows again in the query.
        let _ = self.after.iter().try_for_each(Marker::synchronize);
        mem::forget(self.run_if_ready(Cost::Synchronizing));
    }
}

impl Context {
    /// For `Drop`: destroys a handle that the driver keeps alive for queued work by itself.
    pub(crate) fn dispose(
        self: &Arc<Self>,
        what: &'static str,
        destroy: impl FnOnce() -> Result<()> + Send + 'static,
    ) {
        let context = self.clone();
        process::run_drop(move || {
            log_drop_failure(what, context.enter().and_then(|_active| destroy()));
        });
    }

    /// Runs `cleanup` once the work before each marker is done. The context must be active.
    pub(crate) fn clean_up_after(&self, after: Vec<Marker>, cleanup: Cleanup) {
        self.cleanups
            .extend(Pending { after, cleanup }.run_if_ready(Cost::Quick));
    }

    /// Runs the cleanups that are due. The context must be active, and no lock held.
    pub(crate) fn collect(&self, allowed: Cost) {
        process::run_postponed_drops();
        if !self.cleanups.maybe_pending.load(Ordering::Relaxed) {
            return;
        }
        let _relaxed = Relaxed::new();
        let entries = self.cleanups.take().into_iter();
        let waiting: Vec<_> = entries
            .filter_map(|entry| {
                // Synchronizing the device would invalidate a capture.
                let synchronizes = entry.cleanup.cost.min(allowed) == Cost::Synchronizing;
                match synchronizes.then(|| self.captures.exclude()).flatten() {
                    Some(_no_capture) => entry.run_if_ready(allowed),
                    None => entry.run_if_ready(Cost::Quick),
                }
            })
            .collect();
        self.cleanups.extend(waiting);
    }
}
