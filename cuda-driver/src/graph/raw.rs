//! Graphs to and from raw handles.

use std::mem;
use std::sync::{Arc, Mutex};

use cuda_sys::{CUgraph, CUgraphExec, CUgraphNode};

use super::{Graph, GraphExec, Node};
use crate::base::call::Handle;
use crate::base::error::{Error, Recoverable, Result};
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::capture::footprint::Footprint;
use crate::engine::capture::node::NodeTable;
use crate::engine::context::Context;
use crate::engine::order::Usage;

/// A graph that is not ours may run at any time, so what it uses is kept for ever.
pub(super) fn surrender_unless(is_ours: bool, usages: &[Usage<'_>]) -> Result<()> {
    if is_ours {
        return Ok(());
    }
    process::ensure_callable()?;
    if usages
        .iter()
        .any(|usage| lock(&usage.allocation.record).scoped)
    {
        return Err(Error::invalid(
            "a graph that others own cannot use memory that is registered or mapped for a scope",
        ));
    }
    for usage in usages {
        lock(&usage.allocation.record).leaked = true;
        mem::forget(usage.allocation.clone());
    }
    Ok(())
}

impl Graph {
    /// Takes over a graph, to destroy it on drop.
    ///
    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), and nothing else will use or destroy it.
    pub unsafe fn from_raw(raw: CUgraph, context: Arc<Context>) -> Result<Self> {
        Self::assemble(context, raw, NodeTable::default(), true)
    }

    /// Uses another library's graph, and never destroys it. Whatever is put into it is never freed.
    ///
    /// # Safety
    /// `raw` is a graph of `context` that outlives the result and its instantiations, and is not
    /// used or changed meanwhile. What its nodes use is not tracked: it stays alive for every launch,
    /// and no launch, after any edit, races on it.
    pub unsafe fn borrow_raw(raw: CUgraph, context: Arc<Context>) -> Result<Self> {
        Self::assemble(context, raw, NodeTable::default(), false)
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

    /// Gives the graph up without destroying it. What it uses is never freed or reused.
    ///
    /// # Errors
    /// [`Error::Busy`] while an instantiation of it lives.
    pub fn into_raw(mut self) -> Result<CUgraph, Recoverable<Self>> {
        let reason = "an instantiation still refers to the graph";
        let source = Arc::get_mut(&mut self.source).ok_or(Error::Busy { reason });
        let given = source.and_then(|source| {
            surrender_unless(false, &self.footprint.usages()).map(|()| source.owned = false)
        });
        match given {
            Ok(()) => Ok(self.as_raw()),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}

impl GraphExec {
    /// Takes over an instantiated graph, to destroy it on drop.
    ///
    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), and nothing else will use or destroy it.
    pub unsafe fn from_raw(raw: CUgraphExec, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, true)
    }

    /// Uses another library's instantiated graph, and never destroys it.
    ///
    /// # Safety
    /// `raw` belongs to `context`, outlives the result, and is not used during calls on it. What it
    /// uses is not tracked: it stays alive for every launch, and no launch races on it.
    pub unsafe fn borrow_raw(raw: CUgraphExec, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, false)
    }

    pub(super) fn assemble(raw: CUgraphExec, context: Arc<Context>, owned: bool) -> Result<Self> {
        Ok(Self {
            context,
            raw: Handle::non_null(raw, "instantiated graph")?,
            owned,
            origin: None,
            footprint: Footprint::default(),
            accesses: Mutex::new(None),
        })
    }

    /// The raw handle, valid while this lives. Launches through it are not tracked.
    pub fn as_raw(&self) -> CUgraphExec {
        self.raw.get()
    }

    /// Gives it up without destroying it. What it uses is never freed or reused.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it uses memory that is registered or mapped for a scope.
    pub fn into_raw(mut self) -> Result<CUgraphExec, Recoverable<Self>> {
        let given = surrender_unless(false, &self.footprint.usages());
        if let Err(error) = given {
            return Err(Recoverable::new(error, self));
        }
        self.owned = false;
        Ok(self.as_raw())
    }
}
