//! Refuses graphs in which two nodes could race on memory.

use super::Node;
use super::footprint::{Entry, Footprint, User};
use super::precedence::Precedence;
use crate::order::Access;
use crate::{Error, Result};

pub(super) fn check_all(footprint: &Footprint, order: &Precedence) -> Result<()> {
    footprint
        .entries()
        .try_for_each(|entry| check_entry(entry, order))
}

fn check_entry(entry: &Entry, order: &Precedence) -> Result<()> {
    let mut users: Vec<_> = (entry.users.iter())
        .filter_map(|(&user, &access)| match user {
            User::Node(node) => Some((node, access)),
            User::AnyNode | User::Graph => None,
        })
        .collect();
    users.sort_by_cached_key(|&(node, _)| order.rank(node));

    // Order is transitive, so each node need only follow the last write, or the reads since.
    let (mut write, mut reads) = (None, Vec::new());
    for (node, access) in users {
        let is_write = access == Access::Write;
        let earlier = if is_write && !reads.is_empty() {
            &reads[..]
        } else {
            write.as_slice()
        };
        if let Some(&other) = earlier.iter().find(|&&other| !order.precedes(other, node)) {
            return Err(race(other, node));
        }
        if is_write {
            write = Some(node);
            reads.clear();
        } else {
            reads.push(node);
        }
    }
    Ok(())
}

fn race(one: Node, other: Node) -> Error {
    let (first, second) = (one.min(other), one.max(other));
    Error::invalid(format!(
        "{first:?} and {second:?} could race: one writes an allocation that the other uses, and neither depends on the other"
    ))
}
