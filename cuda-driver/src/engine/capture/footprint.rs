//! Everything that a graph uses, and which of its nodes does.

use std::collections::{BTreeMap, HashMap, btree_map};
use std::sync::Arc;

use super::node::Node;
use crate::base::error::{Error, Result};
use crate::engine::context::{Context, Hold};
use crate::engine::order::{Access, Claim, Replay, Usage};
use crate::engine::resource::{GraphRef, Resource};

/// The address of a [`Resource`] on the host.
pub(crate) type Key = usize;

pub(crate) fn key(resource: &Arc<Resource>) -> Key {
    Arc::as_ptr(resource).addr()
}

/// Keeps resources valid while the driver looks at them, by holding off resets and the ends of the
/// scopes that they are lent for.
pub(crate) struct Holds {
    _contexts: Vec<Hold>,
    _scopes: Vec<Claim>,
}

impl Holds {
    /// Fails if a resource has already been reset, or its scope has ended.
    fn new<'a>(resources: impl Iterator<Item = &'a Arc<Resource>> + Clone) -> Result<Self> {
        let mut contexts: Vec<_> = resources
            .clone()
            .map(|resource| resource.context())
            .collect();
        contexts.dedup();
        let holds = contexts.into_iter().map(|context| context.core.hold());
        let _contexts = holds.collect::<Result<_>>()?;
        let scoped = resources.filter(|resource| resource.is_scoped());
        let _scopes = scoped
            .map(|resource| resource.open_scope(Access::Read))
            .collect::<Result<_>>()?;
        Ok(Self { _contexts, _scopes })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum User {
    Node(Node),
    /// Any of the nodes: after a whole update, the driver does not say how it has paired them.
    AnyNode,
    /// None of the nodes that we know of, but the graph keeps it all the same.
    Graph,
}

impl User {
    pub(crate) fn node(self) -> Option<Node> {
        match self {
            Self::Node(node) => Some(node),
            Self::AnyNode | Self::Graph => None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) resource: GraphRef,
    pub(crate) users: BTreeMap<User, Access>,
}

impl Entry {
    pub(crate) fn strongest(&self) -> Access {
        self.users.values().copied().max().unwrap_or(Access::Read)
    }
}

/// The nodes between which a [`GraphBuffer`](crate::graph::GraphBuffer) exists.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub(crate) alloc: Node,
    pub(crate) free: Option<Node>,
}

/// Holds exactly one reference to each resource.
#[derive(Clone, Default)]
pub(crate) struct Footprint {
    entries: BTreeMap<Key, Entry>,
    by_user: HashMap<User, Vec<Key>>,
    /// The allocations that the graph's own nodes make.
    pub(crate) lifetimes: HashMap<Key, Lifetime>,
    /// The memory that its temporaries share with those of other graphs.
    pub(crate) arena: Option<Key>,
}

impl Footprint {
    pub(crate) fn add(&mut self, user: User, resource: &Arc<Resource>, access: Access) {
        let entry = self.entries.entry(key(resource)).or_insert_with(|| Entry {
            resource: GraphRef::new(resource),
            users: BTreeMap::new(),
        });
        let known = entry.users.entry(user).or_insert_with(|| {
            self.by_user.entry(user).or_default().push(key(resource));
            access
        });
        *known = access.max(*known);
    }

    pub(crate) fn add_all(&mut self, user: User, usages: &[Usage<'_>]) {
        for usage in usages {
            self.add(user, usage.resource, usage.access);
        }
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.get(&key)
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// Gives a node other usages, and hands back what no longer has a user.
    pub(crate) fn replace(&mut self, node: Node, usages: &[Usage<'_>]) -> Vec<Entry> {
        let (user, mut unused) = (User::Node(node), Vec::new());
        for key in self.by_user.remove(&user).unwrap_or_default() {
            if let btree_map::Entry::Occupied(mut entry) = self.entries.entry(key) {
                entry.get_mut().users.remove(&user);
                if entry.get().users.is_empty() {
                    unused.push(entry.remove());
                }
            }
        }
        self.add_all(user, usages);
        unused
    }

    /// What the graph as a whole does to each resource.
    pub(crate) fn usages(&self) -> Vec<Usage<'_>> {
        self.entries()
            .map(|entry| Usage::new(&entry.resource, entry.strongest()))
            .collect()
    }

    /// A copy in which every resource is used by [`User::AnyNode`].
    pub(crate) fn pooled(&self) -> Self {
        let mut pooled = Self {
            arena: self.arena,
            ..Self::default()
        };
        pooled.add_all(User::AnyNode, &self.usages());
        pooled
    }

    /// What a launch uses, apart from the memory that only exists within it.
    pub(crate) fn replay(&self, context: &Context) -> Replay {
        let outside = self
            .entries
            .iter()
            .filter(|(key, _)| !self.lifetimes.contains_key(key));
        let usages = outside.map(|(_, entry)| (Arc::clone(&entry.resource), entry.strongest()));
        Replay::new(context, usages.collect())
    }

    /// Checks that a node of this graph may have these usages, and keeps their resources valid.
    pub(crate) fn admit(&self, usages: &[Usage<'_>]) -> Result<Holds> {
        let resources = usages.iter().map(|usage| usage.resource);
        let holds = Holds::new(resources.clone())?;
        // No ordering could make this safe, because the graph's own temporaries may be live both
        // before and after the node.
        if (resources.clone()).any(|resource| self.arena == Some(key(resource))) {
            return Err(Error::invalid(
                "of two graphs that share their temporaries, one cannot contain the other; make both children of a third",
            ));
        }
        let mut outside = resources.filter(|resource| !self.lifetimes.contains_key(&key(resource)));
        outside.try_for_each(|resource| resource.ensure_open_to_streams())?;
        Ok(holds)
    }

    pub(crate) fn hold(&self) -> Result<Holds> {
        Holds::new(self.entries.values().map(|entry| &*entry.resource))
    }
}
