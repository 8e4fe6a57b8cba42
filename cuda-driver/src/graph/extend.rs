//! Capture into a graph that exists.

use std::collections::HashSet;
use std::ptr;
use std::sync::Arc;

use super::capture::{Existing, Session};
use super::{Graph, Node};
use crate::base::call::{Handle, Ownership};
use crate::base::error::{Error, Result};
use crate::engine::capture::node::NodeTable;
use crate::engine::stream::Stream;

/// Takes the new nodes out again, unless it is committed.
struct Extension<'a> {
    graph: &'a mut Graph,
    earlier: HashSet<Node>,
    session: Option<Session>,
}

/// # Capturing into an existing graph
impl Stream {
    /// Captures the closure's work like [`try_capture`](Self::try_capture), but adds it to `graph`,
    /// to run after the nodes in `after`. Returns the last nodes of the new work, for later nodes
    /// to depend on, and the closure's result.
    ///
    /// As with [`Graph::add`], a graph in which the new nodes could race with others is refused when
    /// it is instantiated. It needs CUDA 12.3. On any driver, a captured graph can be one node of
    /// another, as an [`Operation::child`](super::Operation::child).
    ///
    /// # Errors
    /// [`Error::Busy`] while the graph has an instantiation. [`Error::InvalidArgument`] if the
    /// graph is borrowed, has allocation nodes, or lacks a node of `after`.
    ///
    /// If the closure returns an error or panics, the graph stays as it was. The graph is lost only
    /// if the driver has invalidated the capture.
    #[doc(alias = "cuStreamBeginCaptureToGraph")]
    pub fn capture_into<R, E: From<Error>>(
        &self,
        graph: &mut Graph,
        after: &[Node],
        record: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Vec<Node>, R), E> {
        (self.context()).ensure_same(graph.context(), "the graph and the stream")?;
        graph.ensure_no_allocations("be captured into")?;
        if graph.source.ownership == Ownership::Borrowed {
            return Err(Error::invalid("a borrowed graph cannot be captured into").into());
        }
        if Arc::get_mut(&mut graph.source).is_none() {
            let reason = "an instantiation uses the graph; drop it, or capture into a clone";
            return Err(Error::Busy { reason }.into());
        }

        let mut opened = graph.source.open()?;
        let earlier = HashSet::from_iter(opened.all_nodes()?);
        let mut existing = Existing {
            raw: opened.raw,
            nodes: NodeTable::default(),
            after: opened.nodes.raw_set(after)?,
        };
        for &node in &earlier {
            existing.nodes.insert(node, opened.nodes.raw(node)?);
        }
        drop(opened);
        // SAFETY: the graph is of this context, nothing shares it, and the extension borrows it.
        let session = unsafe { Session::begin_in(self, None, Some(existing)) }?;
        let root = session.root.clone();
        let mut extension = Extension {
            graph,
            earlier,
            session: Some(session),
        };
        let value = record(&root)?;
        let last = extension.end(Extension::commit)?;
        Ok((
            if last.is_empty() {
                after.to_vec()
            } else {
                last
            },
            value,
        ))
    }
}

impl Extension<'_> {
    /// Ends the capture, and gives `settle` its view of the graph. If that fails, what the driver has
    /// left of the graph is unknown, so it is never touched again.
    fn end<R: Default>(&mut self, settle: fn(&mut Self, &Graph) -> Result<R>) -> Result<R> {
        let Some(session) = self.session.take() else {
            return Ok(R::default());
        };
        let settled = session.end(|_| Ok(())).and_then(|view| settle(self, &view));
        if settled.is_err() {
            let source = Arc::get_mut(&mut self.graph.source).expect("checked at the start");
            source.raw = Handle::new(ptr::null_mut());
            source.ownership = Ownership::Borrowed;
        }
        settled
    }

    /// Gives the new nodes that no other depends on.
    fn commit(&mut self, view: &Graph) -> Result<Vec<Node>> {
        let mut captured = view.source.open()?;
        let mut last = captured.all_nodes()?;
        last.retain(|node| !self.earlier.contains(node));
        let mut opened = self.graph.source.open()?;
        for &node in &last {
            opened.nodes.insert(node, captured.nodes.raw(node)?);
        }
        let followed: HashSet<_> = captured.edges()?.iter().map(|edge| edge.0).collect();
        last.retain(|node| !followed.contains(node));
        drop(opened);
        for entry in view.footprint.entries() {
            for (&user, &access) in &entry.users {
                self.graph.footprint.add(user, &entry.resource, access);
            }
        }
        self.graph.is_as_captured = false;
        self.graph.shape += 1;
        Ok(last)
    }

    fn undo(&mut self, view: &Graph) -> Result<()> {
        let mut captured = view.source.open()?;
        for node in captured.all_nodes()? {
            if !self.earlier.contains(&node) {
                // SAFETY: the graph is open, and nothing else has the node's handle.
                unsafe { call!(cu_graph_destroy_node(captured.nodes.raw(node)?)) }?;
            }
        }
        Ok(())
    }
}

impl Drop for Extension<'_> {
    fn drop(&mut self) {
        // The caller gets the error or panic that cut the capture short.
        let _ = self.end(Self::undo);
    }
}
