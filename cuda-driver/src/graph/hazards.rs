//! Refuses graphs in which two nodes could race on memory.

use std::iter;
use std::sync::Arc;

use super::Node;
use super::precedence::Precedence;
use crate::base::error::{Error, Result};
use crate::engine::capture::footprint::{Entry, Footprint, Lifetime, User, key};
use crate::engine::order::{Accesses, Usage};
use crate::engine::resource::Resource;

pub(super) fn check_all(footprint: &Footprint, order: &Precedence) -> Result<()> {
    footprint.entries().try_for_each(|entry| {
        let nodes = entry.users.keys().filter_map(|user| user.node());
        check_lifetime(footprint, order, &entry.resource, nodes)?;
        check_entry(entry, order)
    })
}

/// Checks that `node` may have these usages in place of its own, in a graph that is sound.
pub(super) fn check_replacement(
    footprint: &Footprint,
    order: &Precedence,
    node: Node,
    usages: &[Usage<'_>],
) -> Result<()> {
    for usage in usages {
        check_lifetime(footprint, order, usage.resource, iter::once(node))?;
        let users = footprint
            .get(key(usage.resource))
            .into_iter()
            .flat_map(|entry| &entry.users);
        for (&user, _) in users.filter(|&(_, &access)| access.conflicts_with(usage.access)) {
            match user {
                User::Node(other) if !order.are_ordered(node, other) => {
                    return Err(race(node, other));
                }
                User::AnyNode if !order.runs_alone(node) => {
                    return Err(Error::invalid(format!(
                        "{node:?} could race with a parallel node of the last whole update, which uses the same allocation; update the whole graph again"
                    )));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// Memory of an allocation node may be used only between that node and its free node.
fn check_lifetime(
    footprint: &Footprint,
    order: &Precedence,
    resource: &Arc<Resource>,
    mut users: impl Iterator<Item = Node>,
) -> Result<()> {
    let Some(&Lifetime { alloc, free }) = footprint.lifetimes.get(&key(resource)) else {
        return resource.ensure_open_to_streams();
    };
    let free =
        free.ok_or_else(|| Error::invalid(format!("no node frees what {alloc:?} allocates")))?;
    match users.find(|&user| !order.precedes(alloc, user) || !order.precedes(user, free)) {
        Some(user) => Err(Error::invalid(format!(
            "{user:?} must run between {alloc:?} and {free:?}, which allocate and free its memory"
        ))),
        None => Ok(()),
    }
}

fn check_entry(entry: &Entry, order: &Precedence) -> Result<()> {
    let mut users: Vec<_> = (entry.users.iter())
        .filter_map(|(user, &access)| Some((user.node()?, access)))
        .map(|(node, access)| (order.rank(node), node, access))
        .collect();
    users.sort_unstable_by_key(|&(rank, ..)| rank);

    // Order is transitive, so each node need only follow the last write, or the reads since.
    let mut accesses = Accesses::default();
    for (_, node, access) in users {
        let earlier = accesses.conflicts(access);
        if let Some(&other) = earlier.iter().find(|&&other| !order.precedes(other, node)) {
            return Err(race(other, node));
        }
        accesses.push(access, node);
    }
    Ok(())
}

fn race(one: Node, other: Node) -> Error {
    let (first, second) = (one.min(other), one.max(other));
    Error::invalid(format!(
        "{first:?} and {second:?} could race: one writes an allocation that the other uses, and neither depends on the other"
    ))
}
