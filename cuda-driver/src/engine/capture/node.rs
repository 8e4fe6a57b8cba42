//! Names for nodes that cannot dangle, unlike the driver's handles.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::CUgraphNode;

use crate::base::call::Handle;
use crate::base::error::{Error, Result};

pub(crate) type RawNode = Handle<CUgraphNode>;

pub(crate) fn unique_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Identifies a node in its [`Graph`](crate::graph::Graph), and in that graph's clones and
/// instantiations. Using it with any other graph, or after the node was removed, returns an error.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(u64);

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({})", self.0)
    }
}

impl Node {
    pub(crate) fn unknown(self) -> Error {
        Error::invalid(format!("{self:?} is not in this graph"))
    }
}

/// The live nodes of one graph.
#[derive(Default)]
pub(crate) struct NodeTable {
    handles: HashMap<Node, RawNode>,
    names: HashMap<RawNode, Node>,
}

impl NodeTable {
    /// The node's name, which is new if other code has added it.
    pub(crate) fn name(&mut self, raw: CUgraphNode) -> Node {
        self.find(raw).unwrap_or_else(|| {
            let node = Node(unique_number());
            self.insert(node, raw);
            node
        })
    }

    pub(crate) fn names(&mut self, raw: Vec<CUgraphNode>) -> Vec<Node> {
        raw.into_iter().map(|raw| self.name(raw)).collect()
    }

    pub(crate) fn find(&self, raw: CUgraphNode) -> Option<Node> {
        self.names.get(&Handle::new(raw)).copied()
    }

    pub(crate) fn insert(&mut self, node: Node, raw: CUgraphNode) {
        self.handles.insert(node, Handle::new(raw));
        self.names.insert(Handle::new(raw), node);
    }

    pub(crate) fn remove(&mut self, node: Node) {
        if let Some(raw) = self.handles.remove(&node) {
            self.names.remove(&raw);
        }
    }

    pub(crate) fn raw(&self, node: Node) -> Result<CUgraphNode> {
        let raw = self.handles.get(&node).ok_or_else(|| node.unknown())?;
        Ok(raw.get())
    }

    /// The raw handles of the nodes. Repeats are left out, because the driver refuses them. The
    /// order is kept, because updates pair nodes by it.
    pub(crate) fn raw_set(&self, nodes: &[Node]) -> Result<Vec<CUgraphNode>> {
        let mut seen = std::collections::HashSet::new();
        let distinct = nodes.iter().filter(|&&node| seen.insert(node));
        distinct.map(|&node| self.raw(node)).collect()
    }
}
