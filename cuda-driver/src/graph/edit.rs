//! Building a graph node by node, and changing it.

use std::sync::Arc;

use cuda_sys::{CUgraph, CUgraphNode};

use super::{Graph, Node, Operation};
use crate::base::call::Ownership;
use crate::base::error::{Error, Result};
use crate::engine::capture::footprint::User;
use crate::engine::capture::node::NodeTable;
use crate::engine::context::Context;
use crate::engine::order::Usage;

/// # Adding and changing nodes
impl Graph {
    /// Adds a node that runs after those in `after`.
    ///
    /// Nodes that do not depend on each other may run at once. If one of them writes an allocation
    /// that the other uses, [`instantiate`](Self::instantiate) refuses the graph.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_driver::graph::{Graph, Operation};
    ///
    /// let context = cuda_driver::Device::new(0)?.primary_context()?;
    /// let stream = context.shared_stream()?;
    /// let (mut first, mut second) = (stream.alloc::<u32>(2)?, stream.alloc::<u32>(2)?);
    ///
    /// let mut graph = Graph::new(&context)?;
    /// let fill = graph.add(&[], Operation::fill(&mut first, 7))?;
    /// graph.add(&[fill], Operation::copy(&mut second, &first))?;
    ///
    /// let mut replay = graph.instantiate()?;
    /// replay.set(fill, Operation::fill(&mut first, 8))?;
    /// stream.launch_graph(&replay)?;
    /// assert_eq!(stream.to_vec(&second)?, [8, 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Any error from checking the [`Operation`], and [`Error::InvalidArgument`] if a node of
    /// `after` is not in this graph.
    pub fn add(&mut self, after: &[Node], operation: Operation<'_>) -> Result<Node> {
        let (context, mut added) = (self.context().clone(), None);
        operation.0(&context, &mut |raw, usages| {
            // SAFETY: the operation was checked, and `insert` opens the graph and keeps the usages.
            let node = self.insert(
                after,
                usages,
                |graph, after| unsafe { raw.add(graph, after, context.as_raw()) },
                |node| unsafe { raw.complete(node) },
            );
            node.map(|node| added = Some(node))
        })?;
        added.ok_or_else(|| Error::invalid("the operation's arguments were never listed"))
    }

    /// Adds a node in two steps, with the graph open. If the second fails, the node goes again.
    pub(super) fn insert(
        &mut self,
        after: &[Node],
        usages: &[Usage<'_>],
        add: impl FnOnce(CUgraph, &[CUgraphNode]) -> Result<CUgraphNode>,
        complete: impl FnOnce(CUgraphNode) -> Result<()>,
    ) -> Result<Node> {
        let _holds = self.footprint.admit(usages)?;
        let mut opened = self.source.open()?;
        let after = opened.nodes.raw_set(after)?;
        super::raw::surrender_if_borrowed(self.source.ownership, usages)?;
        let raw = add(opened.raw, &after)?;
        if let Err(error) = complete(raw) {
            // SAFETY: the graph is open, and nothing else knows the node.
            self.has_unfinished_node |= unsafe { call!(cu_graph_destroy_node(raw)) }.is_err();
            return Err(error);
        }
        let node = opened.nodes.name(raw);
        self.footprint.add_all(User::Node(node), usages);
        self.is_as_captured = false;
        self.shape += 1;
        Ok(node)
    }

    /// Replaces the operation of `node` with another of the same kind. The graph releases whatever
    /// only the old operation used.
    ///
    /// # Errors
    /// Any error from checking the [`Operation`], and [`Error::InvalidArgument`] if the node is not
    /// in this graph or is of another kind. The node is then unchanged.
    pub fn set(&mut self, node: Node, operation: Operation<'_>) -> Result<()> {
        // Dropped last, without locks, since that may drop values of the user's.
        let mut released = Vec::new();
        operation.0(&self.source.context, &mut |raw, usages| {
            let _holds = self.footprint.admit(usages)?;
            let opened = self.source.open()?;
            let handle = opened.nodes.raw(node)?;
            super::raw::surrender_if_borrowed(self.source.ownership, usages)?;
            // SAFETY: the operation was checked, the graph is open, and it keeps the usages.
            unsafe { raw.set(handle) }?;
            released = self.footprint.replace(node, usages);
            self.is_as_captured = false;
            Ok(())
        })
    }

    /// Removes a node and its edges. The nodes that depended on it no longer run after the nodes
    /// that it depended on.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the node is not in this graph, or the graph has allocation
    /// nodes.
    #[doc(alias = "cuGraphDestroyNode")]
    pub fn remove(&mut self, node: Node) -> Result<()> {
        self.ensure_no_allocations("lose nodes")?;
        let mut opened = self.source.open()?;
        // SAFETY: the graph is open, and the node is in it.
        unsafe { call!(cu_graph_destroy_node(opened.nodes.raw(node)?)) }?;
        opened.nodes.remove(node);
        drop(opened);
        self.conditions
            .iter_mut()
            .filter(|(_, decided)| *decided == Some(node))
            .for_each(|(_, decided)| *decided = None);
        self.is_as_captured = false;
        self.shape += 1;
        drop(self.footprint.replace(node, &[]));
        Ok(())
    }

    /// Makes `later` run after `earlier`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if either is not in this graph, they are the same node, or the
    /// edge exists.
    #[doc(alias = "cuGraphAddDependencies")]
    pub fn add_dependency(&mut self, earlier: Node, later: Node) -> Result<()> {
        if earlier == later || self.dependencies(later)?.contains(&earlier) {
            return Err(Error::invalid(format!(
                "{later:?} is {earlier:?}, or depends on it already"
            )));
        }
        // SAFETY: the graph is open, and each list is one of its nodes.
        self.edit_edge(earlier, later, |graph, from, to| unsafe {
            call!(cu_graph_add_dependencies(graph, from, to, 1))
        })
    }

    /// Removes the edge from `earlier` to `later`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if there is no such edge, or the graph has allocation nodes.
    #[doc(alias = "cuGraphRemoveDependencies")]
    pub fn remove_dependency(&mut self, earlier: Node, later: Node) -> Result<()> {
        self.ensure_no_allocations("lose edges")?;
        if !self.dependencies(later)?.contains(&earlier) {
            return Err(Error::invalid(format!(
                "there is no edge from {earlier:?} to {later:?}"
            )));
        }
        self.is_as_captured = false;
        // SAFETY: the graph is open, and each list is one of its nodes.
        self.edit_edge(earlier, later, |graph, from, to| unsafe {
            call!(cu_graph_remove_dependencies(graph, from, to, 1))
        })
    }

    fn edit_edge(
        &mut self,
        from: Node,
        to: Node,
        edit: impl FnOnce(CUgraph, &CUgraphNode, &CUgraphNode) -> Result<()>,
    ) -> Result<()> {
        let opened = self.source.open()?;
        edit(opened.raw, &opened.nodes.raw(from)?, &opened.nodes.raw(to)?)?;
        self.shape += 1;
        Ok(())
    }

    /// Copies the graph. The copy does the same work on the same memory, and can be changed
    /// independently. Each [`Node`] of this graph also identifies the matching node in the copy.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a graph with allocation or conditional nodes.
    #[doc(alias("cuGraphClone", "cuGraphNodeFindInClone"))]
    pub fn try_clone(&self) -> Result<Self> {
        const WHAT: &str = "be cloned or nested";
        self.ensure_no_allocations(WHAT)?;
        if !self.conditions.is_empty() {
            return Err(Error::invalid(format!(
                "a graph with conditions cannot {WHAT}"
            )));
        }
        let _holds = self.footprint.hold()?;
        let mut opened = self.source.open()?;
        // SAFETY: the graph is open, and all that it refers to is alive.
        let raw = unsafe { query!(cu_graph_clone(_, opened.raw)) }?;
        let mut clone = Self::assemble(
            self.context().clone(),
            raw,
            NodeTable::default(),
            Ownership::Owned,
        )?;
        let mut twins = clone.source.open()?;
        for node in opened.all_nodes()? {
            // SAFETY: both graphs are open, and the clone was made from the node's.
            let twin =
                unsafe { query!(cu_graph_node_find_in_clone(_, opened.nodes.raw(node)?, raw)) }?;
            twins.nodes.insert(node, twin);
        }
        drop(twins);
        clone.footprint = self.footprint.clone();
        clone.user_objects = self.user_objects.clone();
        clone.is_as_captured = self.is_as_captured;
        clone.has_unfinished_node = self.has_unfinished_node;
        Ok(clone)
    }

    /// A copy that is safe to run as a part of another graph. Nothing else can lock it, so the
    /// other graph can be open meanwhile.
    pub(super) fn checked_copy(&self, context: &Arc<Context>) -> Result<Self> {
        self.ensure_in(context)?;
        let copy = self.try_clone()?;
        copy.check(&mut copy.source.open()?)?;
        Ok(copy)
    }

    pub(super) fn ensure_in(&self, context: &Arc<Context>) -> Result<()> {
        self.context().enter()?;
        self.context().ensure_same(context, "the two graphs")
    }
}
