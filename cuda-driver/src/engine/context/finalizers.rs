//! What must be released when a context ends, because the driver does not do it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::core::Binding;
use super::{Active, Context};
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::{Mutex, lock, rank};

/// What a resource lives as long as, if nothing releases it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lifespan {
    /// The driver frees it with the context, so only a context that we borrowed needs the action.
    Context,
    /// It survives the context: a pool, a mapping, a library.
    Process,
}

/// Runs with some context current. Dropping it releases the host values that it captured.
type Action = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
struct Registry {
    actions: BTreeMap<u64, (Lifespan, Action)>,
    next_id: u64,
}

#[derive(Default, Clone)]
pub(super) struct Finalizers(Arc<Mutex<Registry, { rank::LEAF }>>);

/// The right to release a resource before its context ends. Dropping it gives up that right.
pub(crate) struct Finalizer {
    finalizers: Finalizers,
    id: u64,
}

impl Context {
    /// Has `release` run when the context ends, later registrations first.
    pub(crate) fn at_end(
        &self,
        lifespan: Lifespan,
        release: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Finalizer {
        let finalizers = self.finalizers.clone();
        let mut registry = lock(&self.finalizers.0);
        let id = registry.next_id;
        registry.next_id += 1;
        registry.actions.insert(id, (lifespan, Box::new(release)));
        Finalizer { finalizers, id }
    }
}

impl Finalizer {
    /// Releases the resource now.
    pub(crate) fn release(self, _: &Active<'_>) -> Result<()> {
        self.take().map_or(Ok(()), |release| release())
    }

    /// Takes the action back, for a resource that the user takes over.
    pub(crate) fn withdraw(self) {
        drop(self.take());
    }

    fn take(self) -> Option<Action> {
        let entry = lock(&self.finalizers.0).actions.remove(&self.id);
        entry.map(|(_, action)| action)
    }
}

impl Finalizers {
    pub(super) fn any_outlives_context(&self) -> bool {
        let registry = lock(&self.0);
        registry
            .actions
            .values()
            .any(|(lifespan, _)| *lifespan == Lifespan::Process)
    }

    /// Drops the actions without running them.
    pub(super) fn clear(&self) {
        let actions = std::mem::take(&mut lock(&self.0).actions);
        drop(actions);
    }

    /// Runs the actions of these lifespans, and drops the others. After a reset there is no
    /// `Active`, so the `Binding` is the proof that some context is current.
    pub(super) fn release(&self, _: &Binding, lifespans: &[Lifespan]) {
        let actions = std::mem::take(&mut lock(&self.0).actions);
        for (lifespan, release) in actions.into_values().rev() {
            if lifespans.contains(&lifespan) {
                log_drop_failure("a resource of an ended context", release());
            }
        }
    }
}
