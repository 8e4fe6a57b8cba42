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
        /// Each kernel runs at its own priority, not at that of the launching stream. Needs CUDA
        /// 11.7.
        const NODE_PRIORITIES = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0;
    }
}

/// An instantiated graph, ready for [`Stream::launch_graph`]. It comes from [`Graph::instantiate`],
/// and later changes to that graph do not affect it.
///
/// It keeps alive everything that it uses, and may be dropped while a launch is running. Changing
/// it with [`set`](Self::set) or [`update`](Self::update) is much cheaper than instantiating again,
/// and does not affect launches that are already queued.
///
/// ```
/// # cuda_emulator::install()?;
/// let stream = cuda_driver::Device::new(0)?.primary_context()?.shared_stream()?;
/// let mut buffer = stream.alloc::<u32>(2)?;
///
/// let (ones, ()) = stream.capture(|stream| stream.fill(&mut buffer, 1))?;
/// let mut step = ones.instantiate()?;
/// stream.launch_graph(&step)?;
/// assert_eq!(stream.to_vec(&buffer)?, [1, 1]);
///
/// let (twos, ()) = stream.capture(|stream| stream.fill(&mut buffer, 2))?;
/// step.update(&twos)?;
/// stream.launch_graph(&step)?;
/// assert_eq!(stream.to_vec(&buffer)?, [2, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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

/// # Instantiating
impl Graph {
    /// Checks the graph and makes it ready to launch.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument), with a message that names the
    /// nodes, in these cases:
    ///
    /// - One node writes an allocation that another uses, and neither depends on the other.
    /// - A node uses a [`GraphBuffer`](super::GraphBuffer) before it is allocated or after it is
    ///   freed.
    /// - The dependencies form a cycle.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn instantiate(&self) -> Result<GraphExec> {
        self.instantiate_with_flags(InstantiateFlags::empty())
    }

    /// Makes the graph ready to launch, with options. Its errors are those of
    /// [`instantiate`](Self::instantiate).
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

/// # Context
impl GraphExec {
    /// The context that it runs in.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }
}

/// # Launching graphs
impl Stream {
    /// Queues a launch of the graph. Other streams are ordered around it as if it were one
    /// operation that uses every buffer in the graph.
    ///
    /// # Errors
    /// [`Error::Busy`](crate::Error::Busy) if a host guard or a running
    /// [`with_ptr`](crate::BufferRef::with_ptr) call conflicts with the graph's use of a buffer.
    /// [`Error::Capturing`](crate::Error::Capturing) during a capture, and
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
