//! The driver's lists of nodes and edges.
//!
//! The older queries refuse programmatic edges, which only drivers that have the newer ones can make.

use std::ptr::null_mut;

use cuda_sys::{CUgraph, CUgraphEdgeData, CUgraphNode};

use crate::base::error::Result;
use crate::base::status::Status;

/// The driver wants null for an empty list.
pub(crate) fn list_pointer(nodes: &[CUgraphNode]) -> *const CUgraphNode {
    if nodes.is_empty() {
        null_mut()
    } else {
        nodes.as_ptr()
    }
}

/// Asks for the length, and then for the items.
fn list(
    mut query: impl FnMut(*mut CUgraphNode, &mut usize) -> Result<()>,
) -> Result<Vec<CUgraphNode>> {
    let mut len = 0;
    query(null_mut(), &mut len)?;
    let mut nodes = vec![null_mut(); len];
    if len != 0 {
        query(nodes.as_mut_ptr(), &mut len)?;
    }
    nodes.truncate(len);
    Ok(nodes)
}

fn or_with_edge_data(
    plain: Result<()>,
    len: &mut usize,
    capacity: usize,
    query: impl FnOnce(*mut CUgraphEdgeData, &mut usize) -> Result<()>,
) -> Result<()> {
    match plain {
        Err(error) if error.status() == Some(Status::LossyQuery) => {
            *len = capacity;
            // A call that only counts takes no array.
            let mut data = vec![CUgraphEdgeData::default(); capacity];
            query(
                if capacity == 0 {
                    null_mut()
                } else {
                    data.as_mut_ptr()
                },
                len,
            )
        }
        other => other,
    }
}

/// # Safety
/// The handle is alive, and no other thread is using its graph.
pub(crate) unsafe fn nodes(graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    // SAFETY: the caller's promise, and the list has room for `len`.
    list(|nodes, len| unsafe { call!(cu_graph_get_nodes(graph, nodes, len)) })
}

/// # Safety
/// The handle is alive, and no other thread is using its graph.
pub(crate) unsafe fn dependencies(node: CUgraphNode) -> Result<Vec<CUgraphNode>> {
    // SAFETY: the caller's promise, and each list has room for `len`.
    list(|nodes, len| unsafe {
        let capacity = *len;
        let plain = call!(cu_graph_node_get_dependencies(node, nodes, len));
        or_with_edge_data(plain, len, capacity, |data, len| {
            call!(cu_graph_node_get_dependencies_v2(node, nodes, data, len))
        })
    })
}

/// # Safety
/// The handle is alive, and no other thread is using its graph.
pub(crate) unsafe fn dependents(node: CUgraphNode) -> Result<Vec<CUgraphNode>> {
    // SAFETY: the caller's promise, and each list has room for `len`.
    list(|nodes, len| unsafe {
        let capacity = *len;
        let plain = call!(cu_graph_node_get_dependent_nodes(node, nodes, len));
        or_with_edge_data(plain, len, capacity, |data, len| {
            call!(cu_graph_node_get_dependent_nodes_v2(node, nodes, data, len))
        })
    })
}

/// Where each edge starts, and where it ends.
///
/// # Safety
/// The handle is alive, and no other thread is using its graph.
pub(crate) unsafe fn edges(graph: CUgraph) -> Result<(Vec<CUgraphNode>, Vec<CUgraphNode>)> {
    let mut ends = Vec::new();
    // SAFETY: the caller's promise, and each list has room for `len`.
    let starts = list(|from, len| unsafe {
        let capacity = *len;
        ends.resize(capacity, null_mut());
        let to = if from.is_null() {
            null_mut()
        } else {
            ends.as_mut_ptr()
        };
        let plain = call!(cu_graph_get_edges(graph, from, to, len));
        or_with_edge_data(plain, len, capacity, |data, len| {
            call!(cu_graph_get_edges_v2(graph, from, to, data, len))
        })
    })?;
    Ok((starts, ends))
}
