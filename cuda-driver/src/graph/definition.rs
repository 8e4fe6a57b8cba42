//! A graph as it is defined, before it can run.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUgraph, CUuserObject};

use super::precedence::Precedence;
use super::{Condition, Node, hazards};
use crate::base::call::{Handle, Ownership};
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, MutexGuard, lock};
use crate::engine::capture::footprint::Footprint;
use crate::engine::capture::node::{NodeTable, unique_number};
use crate::engine::capture::topology;
use crate::engine::context::{Active, Context};

/// A set of operations and the dependencies between them, which can be launched many times with one
/// call.
///
/// The usual way to make a graph is [`Stream::capture`](crate::Stream::capture). You can also start
/// with [`Graph::new`] and [`add`](Self::add) nodes one by one. To run it,
/// [`instantiate`](Self::instantiate) it and pass the result to
/// [`Stream::launch_graph`](crate::Stream::launch_graph). A graph keeps alive every buffer, module
/// and event that it uses.
///
/// ```
/// # cuda_emulator::install()?;
/// let stream = cuda_driver::Device::new(0)?.primary_context()?.shared_stream()?;
/// let mut input = stream.alloc_zeroed::<u32>(2)?;
/// let mut output = stream.alloc_zeroed::<u32>(2)?;
///
/// let (graph, ()) = stream.capture(|stream| stream.copy(&mut output, &input))?;
/// assert_eq!(graph.nodes()?.len(), 1);
/// let step = graph.instantiate()?;
///
/// for value in 1..=3 {
///     stream.fill(&mut input, value)?;
///     stream.launch_graph(&step)?;
///     assert_eq!(stream.to_vec(&output)?, [value; 2]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Graph {
    // Declared first, so that the driver lets go of the memory before we do.
    pub(super) source: Arc<Source>,
    pub(super) footprint: Footprint,
    /// It is as it was captured, so no two nodes can race.
    pub(super) is_as_captured: bool,
    /// A node could neither be completed nor removed again.
    pub(super) has_unfinished_node: bool,
    /// Counts the changes to its nodes and edges.
    pub(super) shape: u64,
    /// Each with the node that it decides.
    pub(super) conditions: Vec<(Condition, Option<Node>)>,
    /// Once for each reference that the driver's graph has.
    pub(super) user_objects: Vec<Handle<CUuserObject>>,
}

/// The driver's graph. Instantiations share it, because they are updated by its node handles.
pub(super) struct Source {
    pub(super) context: Arc<Context>,
    pub(super) raw: Handle<CUgraph>,
    pub(super) id: u64,
    pub(super) ownership: Ownership,
    /// Held for every call on the graph, since the driver does not lock it.
    nodes: Mutex<NodeTable>,
}

/// The context is current, and the graph is this thread's alone.
pub(super) struct Opened<'a> {
    pub(super) raw: CUgraph,
    pub(super) nodes: MutexGuard<'a, NodeTable>,
    _active: Active<'a>,
}

impl Source {
    pub(super) fn open(&self) -> Result<Opened<'_>> {
        let _active = self.context.enter()?;
        if self.raw.get().is_null() {
            return Err(Error::invalid(
                "the graph is lost, because the driver refused a capture into it",
            ));
        }
        Ok(Opened {
            raw: self.raw.get(),
            nodes: lock(&self.nodes),
            _active,
        })
    }
}

impl Opened<'_> {
    pub(super) fn all_nodes(&mut self) -> Result<Vec<Node>> {
        // SAFETY: the graph is open.
        Ok(self.nodes.names(unsafe { topology::nodes(self.raw) }?))
    }

    pub(super) fn edges(&mut self) -> Result<Vec<(Node, Node)>> {
        // SAFETY: the graph is open.
        let (from, to) = unsafe { topology::edges(self.raw) }?;
        let (from, to) = (self.nodes.names(from), self.nodes.names(to));
        Ok(from.into_iter().zip(to).collect())
    }

    pub(super) fn precedence(&mut self) -> Result<Precedence> {
        let nodes = self.all_nodes()?;
        // Node by node, which takes the driver no longer than the lists are, however wide a join.
        let mut edges = Vec::new();
        for &node in &nodes {
            // SAFETY: the graph is open, and the node is in it.
            let parents = unsafe { topology::dependencies(self.nodes.raw(node)?) }?;
            let parents = self.nodes.names(parents);
            edges.extend(parents.into_iter().map(|parent| (parent, node)));
        }
        Precedence::new(&nodes, &edges)
    }
}

/// # Creating a graph
impl Graph {
    /// Creates an empty graph.
    #[doc(alias = "cuGraphCreate")]
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let _active = context.enter()?;
        // SAFETY: the only pointer is the output.
        let raw = unsafe { query!(cu_graph_create(_, 0)) }?;
        Self::assemble(context.clone(), raw, NodeTable::default(), Ownership::Owned)
    }

    pub(super) fn assemble(
        context: Arc<Context>,
        raw: CUgraph,
        nodes: NodeTable,
        ownership: Ownership,
    ) -> Result<Self> {
        let source = Source {
            context,
            raw: Handle::non_null(raw, "graph")?,
            id: unique_number(),
            ownership,
            nodes: Mutex::new(nodes),
        };
        Ok(Self {
            source: Arc::new(source),
            footprint: Footprint::default(),
            is_as_captured: false,
            has_unfinished_node: false,
            shape: 0,
            conditions: Vec::new(),
            user_objects: Vec::new(),
        })
    }

    /// The context that it runs in.
    pub fn context(&self) -> &Arc<Context> {
        &self.source.context
    }

    /// The order of its nodes, if it is safe to run.
    pub(super) fn check(&self, opened: &mut Opened<'_>) -> Result<Precedence> {
        if self.has_unfinished_node {
            return Err(Error::invalid(
                "the graph is unusable, because adding a node failed halfway",
            ));
        }
        self.ensure_conditions_are_used()?;
        let order = opened.precedence()?;
        if !self.is_as_captured {
            hazards::check_all(&self.footprint, &order)?;
        }
        Ok(order)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            let raw = self.raw;
            // SAFETY: nothing else refers to the graph, and instantiations do not need it to run.
            self.context.dispose("a graph", move |_| unsafe {
                call!(cu_graph_destroy(raw.get()))
            });
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("device", &self.context().device())
            .field("raw", &self.source.raw.get())
            .finish_non_exhaustive()
    }
}
