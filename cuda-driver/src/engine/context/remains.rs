//! What must be released when a context ends, because the driver does not do it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Context;
use super::cleanup::Action;
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::lock;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Scope {
    /// The driver frees it with the context, so only a context that we borrowed needs the action.
    Context,
    /// It survives the context: a pool, a mapping, a library.
    Process,
}

#[derive(Default)]
struct Registry {
    actions: BTreeMap<u64, (Scope, Action)>,
    next_id: u64,
}

#[derive(Default, Clone)]
pub(super) struct Remains(Arc<Mutex<Registry>>);

/// The right to release a resource before its context ends. Dropping it gives up that right.
pub(crate) struct Remnant {
    remains: Remains,
    id: u64,
}

impl Context {
    /// Has `release` run when the context ends, later registrations first.
    pub(crate) fn at_end(
        &self,
        scope: Scope,
        release: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Remnant {
        let remains = self.remains.clone();
        let mut registry = lock(&self.remains.0);
        let id = registry.next_id;
        registry.next_id += 1;
        registry.actions.insert(id, (scope, Box::new(release)));
        Remnant { remains, id }
    }
}

impl Remnant {
    /// Releases the resource now. The context must be active.
    pub(crate) fn release(self) -> Result<()> {
        self.withdraw().map_or(Ok(()), |release| release())
    }

    /// Takes the action back, for a resource that the user takes over.
    pub(crate) fn withdraw(self) -> Option<Action> {
        let entry = lock(&self.remains.0).actions.remove(&self.id);
        entry.map(|(_, action)| action)
    }
}

impl Remains {
    pub(super) fn any_outlives_context(&self) -> bool {
        let registry = lock(&self.0);
        registry
            .actions
            .values()
            .any(|(scope, _)| *scope == Scope::Process)
    }

    /// Runs the actions of these scopes, and drops the others. Some context must be current.
    pub(super) fn release(&self, scopes: &[Scope]) {
        let actions = std::mem::take(&mut lock(&self.0).actions);
        for (scope, release) in actions.into_values().rev() {
            if scopes.contains(&scope) {
                log_drop_failure("a resource of an ended context", release());
            }
        }
    }
}
