//! Graphs as they are defined: their nodes and edges.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char, c_uint};
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, ptr, slice};

use cuda_sys::{CUdeviceptr, CUevent, CUgraph, CUgraphNode, CUgraphNodeType as Kind, CUresult};

use super::conditional::{Condition, Conditional};
use super::memory::Memory;
use super::nodes::Parameters;
use super::user_object::UserObject;
use crate::kernel::KernelWork;
use crate::objects::Object;
use crate::schedule::Work;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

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
    cloned_from: CUgraphNode,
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

struct NodeHandle(CUgraph);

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

/// Answers with the number of items if there is no list, and else with as many as fit.
///
/// # Safety
/// `len` is valid, and `list` is null or has room for that many.
unsafe fn output(items: &[CUgraphNode], list: *mut CUgraphNode, len: *mut usize) -> Answer {
    // SAFETY: the caller's promise.
    unsafe {
        let len = len.as_mut().ok_or(INVALID_VALUE)?;
        if list.is_null() {
            *len = items.len();
        } else {
            *len = items.len().min(*len);
            list.copy_from(items.as_ptr(), *len);
        }
    }
    Ok(())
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

    fn forget_node(&mut self, handle: CUgraphNode, node: Node) -> Answer {
        if let Action::Conditional(conditional) = node.content.action {
            conditional
                .bodies
                .into_iter()
                .try_for_each(|body| self.destroy_graph(body))?;
        }
        self.destroy_object::<NodeHandle, _>(handle).map(drop)
    }
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    pub(crate) unsafe fn cu_graph_create(&mut self, graph: *mut CUgraph, flags: c_uint) -> Answer {
        ensure(flags == 0, INVALID_VALUE)?;
        unsafe { put(graph, self.new_graph()?) }
    }

    pub(crate) fn cu_graph_destroy(&mut self, graph: CUgraph) -> Answer {
        self.ensure_not_being_captured(graph)?;
        self.destroy_graph(graph)
    }

    pub(crate) unsafe fn cu_graph_clone(
        &mut self,
        clone: *mut CUgraph,
        original: CUgraph,
    ) -> Answer {
        let original = self.graph(original)?.clone();
        ensure(!original.is_unique(), NOT_SUPPORTED)?;
        let graph = self.new_graph()?;
        let mut twins = BTreeMap::new();
        for (&handle, node) in &original.nodes {
            twins.insert(handle, self.add_node(graph, &[], node.content.clone())?);
        }
        for (handle, node) in original.nodes {
            let twin = self.node(twins[&handle])?;
            twin.cloned_from = handle;
            (twin.is_cooperative, twin.cluster) = (node.is_cooperative, node.cluster);
            twin.dependencies = node.dependencies.iter().map(|from| twins[from]).collect();
        }
        self.graph(graph)?.user_objects = original.user_objects;
        unsafe { put(clone, graph) }
    }

    pub(crate) unsafe fn cu_graph_node_find_in_clone(
        &mut self,
        twin: *mut CUgraphNode,
        original: CUgraphNode,
        clone: CUgraph,
    ) -> Answer {
        self.node(original)?;
        let found = self
            .graph(clone)?
            .nodes
            .iter()
            .find(|(_, node)| node.cloned_from == original);
        unsafe { put(twin, *found.ok_or(INVALID_VALUE)?.0) }
    }

    pub(crate) fn cu_graph_destroy_node(&mut self, handle: CUgraphNode) -> Answer {
        let owner = self.object::<NodeHandle, _>(handle)?.0;
        self.ensure_not_being_captured(owner)?;
        let graph = self.graph(owner)?;
        ensure(!graph.has_memory_nodes(), NOT_SUPPORTED)?;
        let node = graph.nodes.remove(&handle).ok_or(INVALID_VALUE)?;
        (graph.nodes.values_mut())
            .for_each(|node| node.dependencies.retain(|&from| from != handle));
        self.forget_node(handle, node)
    }

    pub(crate) unsafe fn cu_graph_get_nodes(
        &mut self,
        graph: CUgraph,
        nodes: *mut CUgraphNode,
        len: *mut usize,
    ) -> Answer {
        let all: Vec<_> = self.graph(graph)?.nodes.keys().copied().collect();
        unsafe { output(&all, nodes, len) }
    }

    pub(crate) unsafe fn cu_graph_get_edges(
        &mut self,
        graph: CUgraph,
        from: *mut CUgraphNode,
        to: *mut CUgraphNode,
        len: *mut usize,
    ) -> Answer {
        ensure(from.is_null() == to.is_null(), INVALID_VALUE)?;
        let (starts, ends): (Vec<_>, Vec<_>) = self.graph(graph)?.edges().unzip();
        unsafe { output(&starts, from, len).and(output(&ends, to, len)) }
    }

    pub(crate) unsafe fn cu_graph_node_get_type(
        &mut self,
        node: CUgraphNode,
        kind: *mut Kind,
    ) -> Answer {
        unsafe { put(kind, self.node(node)?.content.kind) }
    }

    pub(crate) unsafe fn cu_graph_node_get_dependencies(
        &mut self,
        node: CUgraphNode,
        nodes: *mut CUgraphNode,
        len: *mut usize,
    ) -> Answer {
        unsafe { output(&self.node(node)?.dependencies, nodes, len) }
    }

    pub(crate) unsafe fn cu_graph_node_get_dependent_nodes(
        &mut self,
        node: CUgraphNode,
        nodes: *mut CUgraphNode,
        len: *mut usize,
    ) -> Answer {
        let outgoing = self
            .graph_of(node)?
            .edges()
            .filter(|&(from, _)| from == node);
        unsafe { output(&outgoing.map(|(_, to)| to).collect::<Vec<_>>(), nodes, len) }
    }

    pub(crate) unsafe fn cu_graph_add_dependencies(
        &mut self,
        graph: CUgraph,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        len: usize,
    ) -> Answer {
        let graph = self.graph(graph)?;
        for (from, to) in unsafe { input(from, len)?.iter().zip(input(to, len)?) } {
            ensure(from != to && graph.nodes.contains_key(from), INVALID_VALUE)?;
            let dependencies = &mut graph.nodes.get_mut(to).ok_or(INVALID_VALUE)?.dependencies;
            ensure(!dependencies.contains(from), INVALID_VALUE)?;
            dependencies.push(*from);
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_graph_remove_dependencies(
        &mut self,
        graph: CUgraph,
        from: *const CUgraphNode,
        to: *const CUgraphNode,
        len: usize,
    ) -> Answer {
        let graph = self.graph(graph)?;
        ensure(!graph.has_memory_nodes(), NOT_SUPPORTED)?;
        for (from, to) in unsafe { input(from, len)?.iter().zip(input(to, len)?) } {
            let dependencies = &mut graph.nodes.get_mut(to).ok_or(INVALID_VALUE)?.dependencies;
            ensure(dependencies.contains(from), INVALID_VALUE)?;
            dependencies.retain(|other| other != from);
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_graph_debug_dot_print(
        &mut self,
        graph: CUgraph,
        path: *const c_char,
        _flags: c_uint,
    ) -> Answer {
        let graph = self.graph(graph)?;
        let nodes = (graph.nodes.iter())
            .map(|(handle, node)| format!("\"{handle:?}\" [label=\"{:?}\"];\n", node.content.kind));
        let edges = graph
            .edges()
            .map(|(from, to)| format!("\"{from:?}\" -> \"{to:?}\";\n"));
        let text = format!(
            "digraph dot {{\n{}}}\n",
            nodes.chain(edges).collect::<String>()
        );
        ensure(!path.is_null(), INVALID_VALUE)?;
        let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
        fs::write(&*path, text).map_err(|_| CUresult::CUDA_ERROR_OPERATING_SYSTEM)
    }
}
