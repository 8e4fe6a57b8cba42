//! Everything that a graph uses, and which of its nodes does.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Node;
use crate::Result;
use crate::context::Hold;
use crate::memory::Allocation;
use crate::order::{Access, AccessList, Usage};

/// What one operation uses, kept alive.
pub(super) type Uses = Vec<(Arc<Allocation>, Access)>;

/// The address of an [`Allocation`] on the host, which is also the order of locking.
pub(super) type Key = usize;

pub(super) fn key(allocation: &Arc<Allocation>) -> Key {
    Arc::as_ptr(allocation).addr()
}

/// Fails if a reset has taken any of the allocations, and keeps later resets from doing so.
pub(super) fn hold_contexts<'a>(
    allocations: impl Iterator<Item = &'a Arc<Allocation>>,
) -> Result<Vec<Hold>> {
    let mut contexts: Vec<_> = allocations.map(|allocation| &allocation.context).collect();
    contexts.dedup();
    contexts
        .into_iter()
        .map(|context| context.anchor.hold())
        .collect()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum User {
    Node(Node),
    /// Any of the nodes: after a whole update, the driver does not say how it has paired them.
    AnyNode,
    /// None of the nodes that we know of, but the graph keeps it all the same.
    Graph,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) allocation: Arc<Allocation>,
    pub(super) users: BTreeMap<User, Access>,
}

impl Entry {
    pub(super) fn strongest(&self) -> Access {
        self.users.values().copied().max().unwrap_or(Access::Read)
    }
}

/// Holds exactly one reference to each allocation.
#[derive(Clone, Default)]
pub(super) struct Footprint {
    entries: BTreeMap<Key, Entry>,
    by_user: HashMap<User, Vec<Key>>,
}

impl Footprint {
    pub(super) fn add(&mut self, user: User, allocation: &Arc<Allocation>, access: Access) {
        let entry = self
            .entries
            .entry(key(allocation))
            .or_insert_with(|| Entry {
                allocation: allocation.clone(),
                users: BTreeMap::new(),
            });
        let known = entry.users.entry(user).or_insert_with(|| {
            self.by_user.entry(user).or_default().push(key(allocation));
            access
        });
        *known = access.max(*known);
    }

    pub(super) fn add_all(&mut self, user: User, usages: &[Usage<'_>]) {
        for usage in usages {
            self.add(user, usage.allocation, usage.access);
        }
    }

    pub(super) fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.get(&key)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// What the graph as a whole does to each allocation.
    pub(super) fn uses(&self) -> Uses {
        let whole = |entry: &Entry| (entry.allocation.clone(), entry.strongest());
        self.entries().map(whole).collect()
    }

    pub(super) fn access_list(&self) -> AccessList {
        AccessList::new(self.uses())
    }

    pub(super) fn hold_contexts(&self) -> Result<Vec<Hold>> {
        hold_contexts(self.entries().map(|entry| &entry.allocation))
    }
}
