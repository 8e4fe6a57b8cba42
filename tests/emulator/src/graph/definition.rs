//! Graphs as they are defined: their nodes and edges.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::{ptr, slice};

use cuda_sys::{CUdeviceptr, CUevent, CUgraph, CUgraphNode, CUgraphNodeType as Kind};

use super::conditional::{Condition, Conditional};
use super::memory::Memory;
use super::nodes::Parameters;
use super::user_object::UserObject;
use crate::kernel::KernelWork;
use crate::objects::Object;
use crate::schedule::Work;
use crate::state::{Answer, INVALID_VALUE, State, ensure};

#[derive(Clone)]
pub(crate) enum Action {
    Work(Vec<Arc<dyn Work>>),
    Child(Graph),
    Record(CUevent),
    Wait(CUevent),
    Allocate(Rc<Memory>),
    Free(CUdeviceptr),
    Conditional(Conditional),
}

/// What a node does.
#[derive(Clone)]
pub(super) struct Content {
    pub(super) kind: Kind,
    pub(super) action: Action,
    pub(super) parameters: Option<Parameters>,
}

impl Content {
    pub(super) fn new(kind: Kind, action: Action) -> Self {
        Self {
            kind,
            action,
            parameters: None,
        }
    }

    pub(super) fn kernel(&self) -> Option<&KernelWork> {
        match &self.action {
            Action::Work(work) => (work.first()?.as_ref() as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    pub(super) fn described(mut self, parameters: Parameters) -> Self {
        self.parameters = Some(parameters);
        self
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) content: Content,
    pub(super) dependencies: Vec<CUgraphNode>,
    pub(super) is_enabled: bool,
    pub(super) is_cooperative: bool,
    pub(super) cluster: [u32; 3],
    pub(super) cloned_from: CUgraphNode,
}

/// Cloning one copies its node handles too, as instantiations and child nodes want.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    /// In the order of their making, since handles only grow.
    pub(super) nodes: BTreeMap<CUgraphNode, Node>,
    pub(super) user_objects: Vec<Rc<UserObject>>,
    pub(super) conditions: Vec<Rc<Condition>>,
}

impl Object for Graph {
    const WHAT: &'static str = "graph";
}

pub(super) struct NodeHandle(pub(super) CUgraph);

impl Object for NodeHandle {
    const WHAT: &'static str = "graph node";
}

impl Graph {
    pub(super) fn contains(&self, kind: Kind) -> bool {
        self.nodes.values().any(|node| match &node.content.action {
            Action::Child(child) if child.contains(kind) => true,
            _ => node.content.kind == kind,
        })
    }

    /// Its own and those of its children.
    pub(super) fn all_user_objects(&self) -> Vec<&UserObject> {
        let mut objects: Vec<_> = self.user_objects.iter().map(Rc::as_ref).collect();
        for node in self.nodes.values() {
            if let Action::Child(child) = &node.content.action {
                objects.extend(child.all_user_objects());
            }
        }
        objects
    }

    pub(super) fn has_memory_nodes(&self) -> bool {
        self.contains(Kind::CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            || self.contains(Kind::CU_GRAPH_NODE_TYPE_MEM_FREE)
    }

    /// Such a graph cannot be cloned, be a child, or have two instantiations at once.
    pub(super) fn is_unique(&self) -> bool {
        self.has_memory_nodes() || self.contains(Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL)
    }

    /// Each node after its dependencies, and otherwise the newest first, which callers least expect.
    pub(super) fn in_order(&self) -> Answer<Vec<CUgraphNode>> {
        let mut waiting: BTreeMap<_, _> = self
            .nodes
            .iter()
            .map(|(&handle, node)| (handle, node.dependencies.len()))
            .collect();
        let mut dependents = BTreeMap::<_, Vec<_>>::new();
        self.edges()
            .for_each(|(from, to)| dependents.entry(from).or_default().push(to));
        let mut ready: Vec<_> = waiting
            .iter()
            .filter(|(_, count)| **count == 0)
            .map(|(&node, _)| node)
            .collect();
        let mut order = Vec::new();
        while let Some(node) = ready.pop() {
            order.push(node);
            for next in dependents.remove(&node).unwrap_or_default() {
                if *waiting
                    .entry(next)
                    .and_modify(|count| *count -= 1)
                    .or_default()
                    == 0
                {
                    ready.push(next);
                }
            }
        }
        ensure(order.len() == self.nodes.len(), INVALID_VALUE).map(|()| order)
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = (CUgraphNode, CUgraphNode)> {
        (self.nodes.iter())
            .flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to)))
    }
}

/// # Safety
/// `items` holds `len` of them, unless that is zero.
pub(super) unsafe fn input<'a, T>(items: *const T, len: usize) -> Answer<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    ensure(!items.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { slice::from_raw_parts(items, len) })
}

impl State {
    pub(super) fn graph(&mut self, graph: CUgraph) -> Answer<&mut Graph> {
        self.ensure_no_fault()?;
        self.object(graph)
    }

    pub(super) fn graph_of(&mut self, node: CUgraphNode) -> Answer<&mut Graph> {
        let graph = self.object::<NodeHandle, _>(node)?.0;
        self.graph(graph)
    }

    pub(super) fn node(&mut self, node: CUgraphNode) -> Answer<&mut Node> {
        self.graph_of(node)?
            .nodes
            .get_mut(&node)
            .ok_or(INVALID_VALUE)
    }

    pub(super) fn new_graph(&mut self) -> Answer<CUgraph> {
        let context = self.current()?;
        Ok(self.objects.insert(Some(context), Graph::default()))
    }

    pub(super) fn add_node(
        &mut self,
        graph: CUgraph,
        dependencies: &[CUgraphNode],
        content: Content,
    ) -> Answer<CUgraphNode> {
        let nodes = &self.graph(graph)?.nodes;
        let distinct: BTreeSet<_> = dependencies
            .iter()
            .filter(|node| nodes.contains_key(node))
            .collect();
        ensure(distinct.len() == dependencies.len(), INVALID_VALUE)?;
        let context = self.current()?;
        let handle = self.objects.insert(Some(context), NodeHandle(graph));
        let shape = content.kernel().map(|kernel| &kernel.shape);
        let node = Node {
            is_cooperative: shape.is_some_and(|shape| shape.cooperative),
            cluster: shape.and_then(|shape| shape.cluster).unwrap_or_default(),
            content,
            dependencies: dependencies.to_vec(),
            is_enabled: true,
            cloned_from: ptr::null_mut(),
        };
        self.graph(graph)?.nodes.insert(handle, node);
        Ok(handle)
    }

    pub(super) fn destroy_graph(&mut self, graph: CUgraph) -> Answer {
        for (handle, node) in self.destroy_object::<Graph, _>(graph)?.nodes {
            self.forget_node(handle, node)?;
        }
        self.release_graph_memory();
        Ok(())
    }

    pub(super) fn forget_node(&mut self, handle: CUgraphNode, node: Node) -> Answer {
        if let Action::Conditional(conditional) = node.content.action {
            conditional
                .bodies
                .into_iter()
                .try_for_each(|body| self.destroy_graph(body))?;
        }
        self.destroy_object::<NodeHandle, _>(handle).map(drop)
    }
}
