//! The entry points that make, clone, list and connect, whatever the nodes do.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_uint};
use std::fs;

use cuda_sys::{CUgraph, CUgraphNode, CUgraphNodeType as Kind, CUresult};

use super::definition::{NodeHandle, input};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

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
