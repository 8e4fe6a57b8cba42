//! Which nodes of a graph run before which.
//!
//! The nodes are covered by chains, and each node has a clock that tells how much of every other
//! chain runs before it. A node's clock differs little from its parents', so the clocks are trees
//! that share all their other branches. A wide graph then costs about as much as a narrow one.

use std::array;
use std::collections::HashMap;

use super::Node;
use crate::base::error::{Error, Result};

const BRANCH_BITS: u32 = 3;
const BRANCHES: usize = 1 << BRANCH_BITS;

/// An index into [`Clocks::trees`], or a count at the lowest level. Zero is zero for all chains.
type Clock = usize;

/// Maps from a chain's number to a count of its nodes. They never change once they are made.
struct Clocks {
    levels: u32,
    trees: Vec<[Clock; BRANCHES]>,
    /// Nodes that follow each other mostly merge the same branches again.
    merged: HashMap<(Clock, Clock), Clock>,
}

impl Clocks {
    fn new(most_chains: usize) -> Self {
        Self {
            levels: most_chains.max(1).ilog2() / BRANCH_BITS + 1,
            trees: vec![[0; BRANCHES]],
            merged: HashMap::new(),
        }
    }

    fn branch(chain: usize, level: u32) -> usize {
        (chain >> (level * BRANCH_BITS)) % BRANCHES
    }

    fn add(&mut self, branches: [Clock; BRANCHES]) -> Clock {
        self.trees.push(branches);
        self.trees.len() - 1
    }

    fn count(&self, clock: Clock, chain: usize) -> usize {
        let descend = |tree: Clock, level| self.trees[tree][Self::branch(chain, level)];
        (0..self.levels).rev().fold(clock, descend)
    }

    /// The clock, with another count for one chain.
    fn with(&mut self, clock: Clock, chain: usize, count: usize, levels: u32) -> Clock {
        let Some(level) = levels.checked_sub(1) else {
            return count;
        };
        let mut branches = self.trees[clock];
        let branch = &mut branches[Self::branch(chain, level)];
        *branch = self.with(*branch, chain, count, level);
        self.add(branches)
    }

    /// The higher count for each chain.
    fn merge(&mut self, one: Clock, other: Clock, levels: u32) -> Clock {
        let (low, high) = (one.min(other), one.max(other));
        if levels == 0 || low == 0 || low == high {
            return high;
        }
        if let Some(&known) = self.merged.get(&(low, high)) {
            return known;
        }
        let pair = [low, high].map(|tree| self.trees[tree]);
        let branches = array::from_fn(|at| self.merge(pair[0][at], pair[1][at], levels - 1));
        let same = [low, high]
            .into_iter()
            .find(|&tree| self.trees[tree] == branches);
        let merged = same.unwrap_or_else(|| self.add(branches));
        self.merged.insert((low, high), merged);
        merged
    }
}

#[derive(Clone, Copy)]
struct Place {
    /// Its position in one order in which the nodes could run.
    rank: usize,
    chain: usize,
    /// How many nodes of its chain come before it.
    position: usize,
    /// Its count for the node's own chain may be too low.
    clock: Clock,
    /// The clock with the node itself, made when another chain first depends on it.
    clock_after: Option<Clock>,
}

pub(super) struct Precedence {
    places: HashMap<Node, Place>,
    chain_lengths: Vec<usize>,
    clocks: Clocks,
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

        let mut order = Self {
            places: HashMap::with_capacity(nodes.len()),
            chain_lengths: Vec::new(),
            clocks: Clocks::new(nodes.len()),
        };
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
        order.clocks.merged = HashMap::new();
        Ok(order)
    }

    /// Its parents have their places.
    fn place(&mut self, node: Node, parents: &[Node]) {
        let mut places = parents.iter().map(|parent| &self.places[parent]);
        let last_of_a_chain = places.find(|at| self.chain_lengths[at.chain] == at.position + 1);
        let chain = last_of_a_chain.map_or(self.chain_lengths.len(), |parent| parent.chain);
        if chain == self.chain_lengths.len() {
            self.chain_lengths.push(0);
        }
        let clocks = &mut self.clocks;
        let levels = clocks.levels;
        let mut clock = 0;
        for parent in parents {
            let parent = self.places.get_mut(parent).expect("it has a place");
            let inherited = match parent.chain == chain {
                true => parent.clock,
                false => *parent.clock_after.get_or_insert_with(|| {
                    clocks.with(parent.clock, parent.chain, parent.position + 1, levels)
                }),
            };
            clock = clocks.merge(clock, inherited, levels);
        }
        let place = Place {
            rank: self.places.len(),
            chain,
            position: self.chain_lengths[chain],
            clock,
            clock_after: None,
        };
        self.chain_lengths[chain] += 1;
        self.places.insert(node, place);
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
        both.is_some_and(|(earlier, later)| match earlier.chain == later.chain {
            true => earlier.position <= later.position,
            false => earlier.position < self.clocks.count(later.clock, earlier.chain),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use super::*;
    use crate::engine::capture::node::NodeTable;

    fn order_of(count: usize, edges: &[(usize, usize)]) -> (Vec<Node>, Precedence) {
        let handles = (1..=count).map(ptr::without_provenance_mut).collect();
        let nodes = NodeTable::default().names(handles);
        let named = |&(from, to): &(usize, usize)| (nodes[from], nodes[to]);
        let edges: Vec<_> = edges.iter().map(named).collect();
        let order = Precedence::new(&nodes, &edges).unwrap();
        (nodes, order)
    }

    #[test]
    fn a_node_precedes_exactly_those_that_a_path_leads_to() {
        const COUNT: usize = 100;
        for sparseness in [3, 11, 37, 101] {
            let is_edge =
                |from: usize, to: usize| (from * from * 31 + to * to * to) % sparseness == 1;
            let mut edges = Vec::new();
            // For each node, a bit for every node that is it or runs before it.
            let mut ancestors = [0u128; COUNT];
            for to in 0..COUNT {
                ancestors[to] = 1 << to;
                for from in (0..to).filter(|&from| is_edge(from, to)) {
                    edges.push((from, to));
                    ancestors[to] |= ancestors[from];
                }
            }
            let (nodes, order) = order_of(COUNT, &edges);
            for (to, ancestors) in ancestors.into_iter().enumerate() {
                for from in 0..COUNT {
                    assert_eq!(
                        order.precedes(nodes[from], nodes[to]),
                        ancestors >> from & 1 == 1
                    );
                }
            }
        }
    }

    #[test]
    fn clocks_take_room_in_proportion_to_the_edges() {
        const COUNT: usize = 9000;
        const JOIN: usize = COUNT / 2;
        type Parents = fn(usize) -> Vec<usize>;
        let wide_then_long: Parents = |node| match node {
            ..JOIN => vec![],
            JOIN => (0..JOIN).collect(),
            _ => vec![node - 1],
        };
        let wide_twice: Parents = |node| match node {
            ..JOIN => vec![],
            JOIN => (0..JOIN).collect(),
            _ => vec![JOIN],
        };
        let diamonds: Parents = |node| match node % 3 {
            0 => (node.saturating_sub(2)..node).collect(),
            side => vec![node - side],
        };
        let ladder: Parents = |node| match node {
            ..3 => vec![],
            _ if node % 3 == 0 => vec![],
            _ => vec![node - 1, node - 3],
        };
        for parents in [wide_then_long, wide_twice, diamonds, ladder] {
            let edges_to = |to| parents(to).into_iter().map(move |from| (from, to));
            let edges: Vec<_> = (0..COUNT).flat_map(edges_to).collect();
            let clocks = order_of(COUNT, &edges).1.clocks;
            assert!(clocks.trees.len() <= 2 * edges.len() * clocks.levels as usize);
        }
    }
}
