//! Graphs to and from raw handles.

use std::mem;
use std::sync::Arc;

use cuda_sys::{CUgraph, CUgraphExec, CUgraphNode};

use super::{Graph, GraphExec, Node};
use crate::base::call::{Handle, Ownership};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::process;
use crate::base::sync::Mutex;
use crate::engine::capture::footprint::Footprint;
use crate::engine::capture::node::NodeTable;
use crate::engine::context::Context;
use crate::engine::order::Usage;

/// A graph that is not ours may run at any time, so what it uses is kept for ever.
pub(super) fn surrender_if_borrowed(ownership: Ownership, usages: &[Usage<'_>]) -> Result<()> {
    if ownership == Ownership::Owned {
        return Ok(());
    }
    process::ensure_callable()?;
    if usages.iter().any(|usage| usage.resource.is_scoped()) {
        return Err(Error::invalid(
            "a graph that others own cannot use memory that is registered or mapped for a scope",
        ));
    }
    for usage in usages {
        usage.resource.history().is_leaked = true;
        mem::forget(usage.resource.clone());
    }
    Ok(())
}

/// # Raw handles
impl Graph {
    /// Takes ownership of a raw graph, and destroys it on drop.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and nothing else will use or
    /// destroy the graph.
    pub unsafe fn from_raw(raw: CUgraph, context: Arc<Context>) -> Result<Self> {
        Self::assemble(context, raw, NodeTable::default(), Ownership::Owned)
    }

    /// Uses another library's graph, and never destroys it. Buffers and other resources that you
    /// add to it are never freed.
    ///
    /// # Safety
    /// `raw` is a graph of `context` that outlives the result and its instantiations, and other
    /// code neither uses nor changes it meanwhile. This crate does not know what its existing nodes
    /// use. The caller keeps that alive for every launch, and ensures that no launch races on it,
    /// even after the graph is edited.
    pub unsafe fn borrow_raw(raw: CUgraph, context: Arc<Context>) -> Result<Self> {
        Self::assemble(context, raw, NodeTable::default(), Ownership::Borrowed)
    }

    /// The raw handle, valid while this graph lives. Nodes may be added through it, and are not
    /// tracked. None may be removed.
    pub fn as_raw(&self) -> CUgraph {
        self.source.raw.get()
    }

    /// The raw handle of a node, valid while it is in this graph.
    pub fn raw_node(&self, node: Node) -> Result<CUgraphNode> {
        self.source.open()?.nodes.raw(node)
    }

    /// Gives up ownership and returns the raw handle, without destroying the graph. The memory that
    /// it uses is never freed or reused.
    ///
    /// # Errors
    /// [`Error::Busy`] while an instantiation of it lives.
    pub fn into_raw(mut self) -> Result<CUgraph, Recoverable<Self>> {
        let reason = "an instantiation still refers to the graph";
        let source = Arc::get_mut(&mut self.source).ok_or(Error::Busy { reason });
        let given = source.and_then(|source| {
            surrender_if_borrowed(Ownership::Borrowed, &self.footprint.usages())
                .map(|()| source.ownership = Ownership::Borrowed)
        });
        match given {
            Ok(()) => Ok(self.as_raw()),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}

/// # Raw handles
impl GraphExec {
    /// Takes ownership of a raw instantiated graph, and destroys it on drop.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and nothing else will use or
    /// destroy the graph.
    pub unsafe fn from_raw(raw: CUgraphExec, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, Ownership::Owned)
    }

    /// Uses another library's instantiated graph, and never destroys it.
    ///
    /// # Safety
    /// `raw` belongs to `context` and outlives the result, and other code does not use it during
    /// calls on the result. This crate does not know what its nodes use. The caller keeps that
    /// alive for every launch, and ensures that no launch races on it.
    pub unsafe fn borrow_raw(raw: CUgraphExec, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, Ownership::Borrowed)
    }

    pub(super) fn assemble(
        raw: CUgraphExec,
        context: Arc<Context>,
        ownership: Ownership,
    ) -> Result<Self> {
        Ok(Self {
            context,
            raw: Handle::non_null(raw, "instantiated graph")?,
            ownership,
            origin: None,
            footprint: Footprint::default(),
            replay: Mutex::default(),
        })
    }

    /// The raw handle, valid while this lives. Launches through it are not tracked.
    pub fn as_raw(&self) -> CUgraphExec {
        self.raw.get()
    }

    /// Gives up ownership and returns the raw handle, without destroying it. The memory that it
    /// uses is never freed or reused.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it uses memory that is registered or mapped only while a
    /// closure runs.
    pub fn into_raw(mut self) -> Result<CUgraphExec, Recoverable<Self>> {
        let given = surrender_if_borrowed(Ownership::Borrowed, &self.footprint.usages());
        if let Err(error) = given {
            return Err(Recoverable::new(error, self));
        }
        self.ownership = Ownership::Borrowed;
        Ok(self.as_raw())
    }
}
