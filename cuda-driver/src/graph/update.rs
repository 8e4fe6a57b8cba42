//! Changing an instantiated graph, which is much cheaper than instantiating again.
//!
//! Launches that are queued already are not affected, and keep what they use.

use std::ptr;
use std::sync::Arc;

use cuda_sys::{
    CUgraph, CUgraphExecUpdateResult as Verdict, CUgraphExecUpdateResultInfo, CUgraphNode, Export,
};

use super::definition::Opened;
use super::exec::Origin;
use super::{Graph, GraphExec, Node, Operation, hazards};
use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::base::sync::{lock, unlocked};
use crate::engine::capture::footprint::Footprint;

/// # Updating
impl GraphExec {
    /// Replaces the operation at `node` with another of the same kind, for later launches. Whatever
    /// only the old operation used is released. The [`Graph`] does not change, and may already be
    /// dropped.
    ///
    /// After an [`update`](Self::update) from another graph, `node` must still be a node of the
    /// graph that was instantiated, and the buffers of that update stay alive until the next
    /// update.
    ///
    /// # Errors
    /// Any error from checking the [`Operation`]. [`Error::InvalidArgument`] if the node is of
    /// another kind, is not in the instantiated graph or was removed from it, or if the operation
    /// could race with another node. After an error, nothing has changed.
    pub fn set(&mut self, node: Node, operation: Operation<'_>) -> Result<()> {
        operation.0(&self.context, &mut |raw, usages| {
            let _holds = self.footprint.admit(usages)?;
            let origin = self.origin.as_ref().ok_or_else(|| node.unknown())?;
            let (_opened, handle) = origin.open(node)?;
            hazards::check_replacement(&self.footprint, &origin.order, node, usages)?;
            // SAFETY: the operation was checked, the node is alive and instantiated, and we keep the usages.
            unsafe { raw.update(self.raw.get(), handle, self.context.as_raw()) }?;
            self.footprint.replace(node, usages);
            *unlocked(&mut self.replay) = None;
            Ok(())
        })
    }

    /// Makes later launches do the work of `graph`. It must have the same shape as the instantiated
    /// graph and have been built in the same order, as a second capture of the same code is.
    ///
    /// # Errors
    /// Those of [`Graph::instantiate`]. If the graphs differ too much, the error has the status
    /// [`Status::GraphExecUpdateFailure`] and gives the reason; instantiate `graph` instead. After
    /// an error, nothing has changed.
    #[doc(alias = "cuGraphExecUpdate")]
    pub fn update(&mut self, graph: &Graph) -> Result<()> {
        graph.ensure_in(&self.context)?;
        let is_original = |origin: &Origin| {
            Arc::ptr_eq(&origin.source, &graph.source) && origin.shape == graph.shape
        };
        let is_original = self.origin.as_ref().is_some_and(is_original);
        let has_allocations = |footprint: &Footprint| !footprint.lifetimes.is_empty();
        if !is_original && (has_allocations(&self.footprint) || has_allocations(&graph.footprint)) {
            return Err(refusal(
                "allocation nodes can be updated only from their own graph, in its first shape",
            ));
        }
        let _holds = graph.footprint.hold()?;
        let mut opened = graph.source.open()?;
        graph.check(&mut opened)?;
        super::raw::surrender_if_borrowed(self.ownership, &graph.footprint.usages())?;
        // SAFETY: the graph is open, and all that it refers to is alive and kept from here on.
        unsafe { self.update_from(opened.raw) }?;
        drop(opened);
        self.footprint = if is_original {
            graph.footprint.clone()
        } else {
            graph.footprint.pooled()
        };
        *unlocked(&mut self.replay) = Some(self.footprint.replay(&self.context));
        Ok(())
    }

    /// # Safety
    /// `graph` is open, and all that it refers to stays alive for later launches.
    unsafe fn update_from(&mut self, graph: CUgraph) -> Result<()> {
        let mut info = CUgraphExecUpdateResultInfo {
            result: Verdict::CU_GRAPH_EXEC_UPDATE_ERROR,
            errorNode: ptr::null_mut(),
            errorFromNode: ptr::null_mut(),
        };
        // SAFETY: the caller's promise, and the pointers are valid for the writes.
        let result = unsafe {
            if available(Export::cu_graph_exec_update) {
                call!(cu_graph_exec_update(self.raw.get(), graph, &mut info))
            } else {
                call!(cu_graph_exec_update_v1(
                    self.raw.get(),
                    graph,
                    &mut info.errorNode,
                    &mut info.result
                ))
            }
        };
        match result {
            Err(error) if error.status() == Some(Status::GraphExecUpdateFailure) => {
                Err(refusal(match info.result {
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
                        "the nodes or edges differ"
                    }
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => {
                        "a node is of another kind"
                    }
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED
                    | Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
                        "a kernel cannot be replaced by the new one"
                    }
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
                        "a node's parameters cannot change in this way"
                    }
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => {
                        "a node's attributes differ"
                    }
                    // The call of CUDA 11 may report a different topology as unsupported.
                    _ => "a node cannot be updated, or the nodes or edges differ",
                }))
            }
            other => other,
        }
    }

    /// Makes later launches skip a kernel, copy or fill node, or run it again. A skipped node still
    /// orders the other nodes, and keeps its buffers alive. Needs CUDA 11.6 for kernels, and 11.7
    /// for the rest.
    #[doc(alias = "cuGraphNodeSetEnabled")]
    pub fn set_enabled(&mut self, node: Node, enabled: bool) -> Result<()> {
        let (_opened, handle) = self
            .origin
            .as_ref()
            .ok_or_else(|| node.unknown())?
            .open(node)?;
        // SAFETY: the node is alive and instantiated.
        unsafe {
            call!(cu_graph_node_set_enabled(
                self.raw.get(),
                handle,
                enabled.into()
            ))
        }
    }

    /// Whether launches run this kernel, copy or fill node.
    #[doc(alias = "cuGraphNodeGetEnabled")]
    pub fn is_enabled(&self, node: Node) -> Result<bool> {
        let (_opened, handle) = self
            .origin
            .as_ref()
            .ok_or_else(|| node.unknown())?
            .open(node)?;
        let (_locked, mut enabled) = (lock(&self.replay), 0);
        // SAFETY: the node is alive and instantiated, and the pointer is valid for the write.
        unsafe {
            call!(cu_graph_node_get_enabled(
                self.raw.get(),
                handle,
                &mut enabled
            ))
        }?;
        Ok(enabled != 0)
    }
}

impl Origin {
    /// The handle of a node that was instantiated and is still alive.
    fn open(&self, node: Node) -> Result<(Opened<'_>, CUgraphNode)> {
        let opened = self.source.open()?;
        self.order.rank(node).ok_or_else(|| node.unknown())?;
        let handle = opened.nodes.raw(node)?;
        Ok((opened, handle))
    }
}

fn refusal(reason: &str) -> Error {
    Error::Driver {
        call: "cuGraphExecUpdate",
        status: Status::GraphExecUpdateFailure,
        detail: Some(reason.into()),
    }
}
