//! Instantiated graphs, and their launch.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUgraphExec, CUgraphInstantiate_flags};

use super::Graph;
use super::definition::Source;
use super::precedence::Precedence;
use crate::base::call::{Handle, Ownership};
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::capture::footprint::Footprint;
use crate::engine::context::{Active, Context};
use crate::engine::order::Replay;
use crate::engine::stream::Stream;

bitflags::bitflags! {
    /// Options of [`Graph::instantiate_with_flags`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct InstantiateFlags: u32 {
        /// Each kernel runs at its own priority, not at that of the launching stream. CUDA 11.7.
        const NODE_PRIORITIES = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0;
    }
}

/// A graph that is ready for [`Stream::launch_graph`]. Later changes to its [`Graph`] do not affect it.
///
/// It keeps alive all that it uses, and may be dropped while a launch is running.
pub struct GraphExec {
    pub(super) context: Arc<Context>,
    pub(super) raw: Handle<CUgraphExec>,
    pub(super) ownership: Ownership,
    /// `None` if it was made from a raw handle.
    pub(super) origin: Option<Origin>,
    pub(super) footprint: Footprint,
    /// The footprint, as a launch needs it. The lock is also the one that the driver does not take.
    pub(super) replay: Mutex<Option<Replay>>,
}

/// The graph at the time of instantiating, which the nodes of an instantiation are named after.
pub(super) struct Origin {
    pub(super) source: Arc<Source>,
    pub(super) shape: u64,
    pub(super) order: Precedence,
}

impl Graph {
    /// Makes the graph ready to launch.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument), naming the nodes, if one writes an allocation that another uses
    /// and neither depends on the other, if a node uses a [`GraphBuffer`](super::GraphBuffer) outside its life, and if the
    /// dependencies form a cycle.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn instantiate(&self) -> Result<GraphExec> {
        self.instantiate_with_flags(InstantiateFlags::empty())
    }

    /// As [`instantiate`](Self::instantiate), with options.
    #[doc(alias("cuGraphInstantiateWithFlags", "cuGraphExecDestroy"))]
    pub fn instantiate_with_flags(&self, flags: InstantiateFlags) -> Result<GraphExec> {
        let _holds = self.footprint.hold()?;
        let mut opened = self.source.open()?;
        let order = self.check(&mut opened)?;
        let flags = (flags & InstantiateFlags::all()).bits().into();
        // SAFETY: the graph is open, and all that it refers to is alive.
        let raw = unsafe { query!(cu_graph_instantiate_with_flags(_, opened.raw, flags)) }?;
        let mut exec = GraphExec::assemble(raw, self.context().clone(), Ownership::Owned)?;
        exec.origin = Some(Origin {
            source: self.source.clone(),
            shape: self.shape,
            order,
        });
        exec.footprint = self.footprint.clone();
        exec.replay = Mutex::new(Some(self.footprint.replay(self.context())));
        Ok(exec)
    }
}

impl GraphExec {
    /// The context that it runs in.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

impl Stream {
    /// Queues a run of the graph, which counts as a use of every buffer in it.
    ///
    /// # Errors
    /// [`Error::Busy`](crate::Error::Busy) under a conflicting host guard or pointer scope; [`Error::Capturing`](crate::Error::Capturing) during a capture;
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a graph of another context.
    #[doc(alias = "cuGraphLaunch")]
    pub fn launch_graph(&self, graph: &GraphExec) -> Result<()> {
        let active = self.admit_graph(graph, "launching a graph")?;
        let mut replay = lock(&graph.replay);
        let replay = replay.get_or_insert_with(|| graph.footprint.replay(&graph.context));
        // SAFETY: the graph is locked, and the submission orders and keeps all that it uses.
        replay.submit(self, &active, |stream| unsafe {
            call!(cu_graph_launch(graph.raw.get(), stream))
        })
    }

    /// Sends the graph to the device without running it, so that its first launch is as quick as
    /// the later ones.
    ///
    /// # Errors
    /// [`Error::Capturing`](crate::Error::Capturing) during a capture; [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a graph of another context.
    #[doc(alias = "cuGraphUpload")]
    pub fn upload_graph(&self, graph: &GraphExec) -> Result<()> {
        self.admit_graph(graph, "uploading a graph")?;
        let _holds = graph.footprint.hold()?;
        let _locked = lock(&graph.replay);
        // SAFETY: the graph is locked, and all that it refers to is alive.
        self.submit(&[], |stream| unsafe {
            call!(cu_graph_upload(graph.raw.get(), stream))
        })
    }

    #[inline]
    fn admit_graph<'a>(&self, graph: &'a GraphExec, what: &'static str) -> Result<Active<'a>> {
        self.context()
            .ensure_same(&graph.context, "the graph and the stream")?;
        let active = graph.context.enter()?;
        self.refuse_capture(&active, what).map(|()| active)
    }
}

impl Drop for GraphExec {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            let raw = self.raw;
            // SAFETY: nothing else refers to it, and the driver lets queued launches finish.
            self.context
                .dispose("an instantiated graph", move |_| unsafe {
                    call!(cu_graph_exec_destroy(raw.get()))
                });
        }
    }
}

impl fmt::Debug for GraphExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphExec")
            .field("device", &self.context.device())
            .field("raw", &self.raw.get())
            .finish_non_exhaustive()
    }
}
