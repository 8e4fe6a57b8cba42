//! Which nodes of a graph run before which.
//!
//! The nodes are covered by chains, and each node knows how far it is behind every chain. That takes
//! memory in proportion to the graph's width, where a set of ancestors would take its whole size.

use std::collections::{BTreeMap, HashMap};

use super::Node;
use crate::base::error::{Error, Result};

struct Place {
    /// Its position in one order in which the nodes could run.
    rank: usize,
    chain: usize,
    /// For each chain, how many of its nodes are this one or run before it.
    progress: BTreeMap<usize, usize>,
}

#[derive(Default)]
pub(super) struct Precedence {
    places: HashMap<Node, Place>,
    chain_lengths: Vec<usize>,
}

impl Precedence {
    pub(super) fn new(nodes: &[Node], edges: &[(Node, Node)]) -> Result<Self> {
        let mut parents = HashMap::<Node, Vec<Node>>::new();
        let mut children = HashMap::<Node, Vec<Node>>::new();
        for &(from, to) in edges {
            parents.entry(to).or_default().push(from);
            children.entry(from).or_default().push(to);
        }
        let mut waiting: HashMap<_, _> = parents
            .iter()
            .map(|(&node, all)| (node, all.len()))
            .collect();
        let is_root = |node: &Node| !parents.contains_key(node);
        let mut ready: Vec<_> = nodes.iter().copied().filter(is_root).collect();

        let mut order = Self::default();
        while let Some(node) = ready.pop() {
            let parents = parents.remove(&node).unwrap_or_default();
            order.place(node, &parents);
            for child in children.remove(&node).unwrap_or_default() {
                let count = waiting.entry(child).and_modify(|count| *count -= 1);
                if *count.or_default() == 0 {
                    ready.push(child);
                }
            }
        }
        if order.places.len() < nodes.len() {
            return Err(Error::invalid("the graph's dependencies form a cycle"));
        }
        Ok(order)
    }

    fn place(&mut self, node: Node, parents: &[Node]) {
        let chain_lengths = &mut self.chain_lengths;
        let mut progress = BTreeMap::new();
        for parent in parents.iter().filter_map(|parent| self.places.get(parent)) {
            for (&chain, &count) in &parent.progress {
                let known = progress.entry(chain).or_insert(count);
                *known = count.max(*known);
            }
        }
        let ended = progress
            .iter()
            .find(|&(&chain, &count)| chain_lengths[chain] == count);
        let chain = ended.map_or(chain_lengths.len(), |(&chain, _)| chain);
        if chain == chain_lengths.len() {
            chain_lengths.push(0);
        }
        chain_lengths[chain] += 1;
        progress.insert(chain, chain_lengths[chain]);
        let rank = self.places.len();
        self.places.insert(
            node,
            Place {
                rank,
                chain,
                progress,
            },
        );
    }

    pub(super) fn rank(&self, node: Node) -> Option<usize> {
        self.places.get(&node).map(|place| place.rank)
    }

    /// Whether no other node can run at the same time.
    pub(super) fn runs_alone(&self, node: Node) -> bool {
        self.chain_lengths.len() == 1
            || self
                .places
                .keys()
                .all(|&other| self.are_ordered(node, other))
    }

    pub(super) fn are_ordered(&self, one: Node, other: Node) -> bool {
        self.precedes(one, other) || self.precedes(other, one)
    }

    /// Whether `earlier` is `later`, or ends before it starts.
    pub(super) fn precedes(&self, earlier: Node, later: Node) -> bool {
        let both = self.places.get(&earlier).zip(self.places.get(&later));
        both.is_some_and(|(earlier, later)| {
            later.progress.get(&earlier.chain) >= earlier.progress.get(&earlier.chain)
        })
    }
}
