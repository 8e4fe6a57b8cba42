//! Branches and loops that the device decides.

use std::{ptr, slice};

use cuda_sys::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CUDA_CONDITIONAL_NODE_PARAMS, CUgraphConditionalHandle,
    CUgraphConditionalNodeType as Form, CUgraphNodeParams, CUgraphNodeType, Version,
};

use super::{Graph, Node};
use crate::base::error::{Error, Result};
use crate::engine::capture::topology::list_pointer;
use crate::kernel::{Argument, AsArgument};

/// A 32-bit value that decides one conditional node, from [`Graph::new_condition`].
///
/// As a kernel argument it is a `cudaGraphConditionalHandle`. The kernel may run only as a part of
/// that graph, and sets the value with `cudaGraphSetConditional`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    raw: CUgraphConditionalHandle,
    /// The driver's handles repeat from one graph to the next.
    graph: u64,
}

impl Condition {
    /// The raw handle, for a kernel that finds it in a struct.
    pub const fn as_raw(self) -> CUgraphConditionalHandle {
        self.raw
    }
}

impl AsArgument for Condition {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::value(&self.raw))
    }
}

/// What a conditional node runs. Each body is copied as it is now, and may hold kernels, copies
/// and fills of device or pinned memory, and empty and child nodes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Conditional<'a> {
    /// Runs the body if the condition is not zero.
    If(&'a Graph),
    /// Runs the first body if the condition is not zero, and otherwise the second. Needs CUDA 12.8.
    IfElse(&'a Graph, &'a Graph),
    /// Runs the body repeatedly, while the condition is not zero.
    While(&'a Graph),
    /// Runs the body whose index is the condition, or none if there is no such body. Needs CUDA
    /// 12.8.
    Switch(&'a [&'a Graph]),
}

impl<'a> Conditional<'a> {
    fn into_parts(self) -> Result<(Form, Vec<&'a Graph>)> {
        const MORE_FORMS: Version = Version::new(12, 8);
        if matches!(self, Self::IfElse(..) | Self::Switch(_))
            && crate::base::process::driver_version()? < MORE_FORMS
        {
            return Err(Error::too_old(
                "a conditional node with a choice of bodies",
                MORE_FORMS,
            ));
        }
        Ok(match self {
            Self::If(body) => (Form::CU_GRAPH_COND_TYPE_IF, vec![body]),
            Self::IfElse(then, otherwise) => (Form::CU_GRAPH_COND_TYPE_IF, vec![then, otherwise]),
            Self::While(body) => (Form::CU_GRAPH_COND_TYPE_WHILE, vec![body]),
            Self::Switch([]) => return Err(Error::invalid("a switch needs at least one body")),
            Self::Switch(bodies) => (Form::CU_GRAPH_COND_TYPE_SWITCH, bodies.to_vec()),
        })
    }
}

/// # Conditional nodes
impl Graph {
    /// Creates a condition whose value is `initial` at the start of each launch. Needs CUDA 12.3.
    ///
    /// Pass it to exactly one [`add_conditional`](Self::add_conditional) call. A graph with a
    /// condition cannot be cloned or nested, or have two instantiations at once.
    #[doc(alias = "cuGraphConditionalHandleCreate")]
    pub fn new_condition(&mut self, initial: u32) -> Result<Condition> {
        let (opened, context) = (self.source.open()?, self.source.context.as_raw());
        // SAFETY: the graph is open, and the only pointer is the output.
        let raw = unsafe {
            query!(cu_graph_conditional_handle_create(
                _,
                opened.raw,
                context,
                initial,
                CU_GRAPH_COND_ASSIGN_DEFAULT
            ))
        }?;
        let condition = Condition {
            raw,
            graph: self.source.id,
        };
        self.conditions.push((condition, None));
        Ok(condition)
    }

    /// Adds a node that runs other graphs as `condition` decides. The node counts as using all the
    /// memory that those graphs use.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a condition that is another graph's or has a node already,
    /// and for a body that [`Operation::child`](super::Operation::child) would refuse.
    #[doc(alias = "cuGraphAddNode")]
    pub fn add_conditional(
        &mut self,
        after: &[Node],
        condition: Condition,
        conditional: Conditional<'_>,
    ) -> Result<Node> {
        let unused = self
            .conditions
            .iter()
            .position(|&entry| entry == (condition, None));
        let unused = unused.ok_or_else(|| {
            Error::invalid("a condition decides one node, in the graph that made it")
        })?;
        let (form, bodies) = conditional.into_parts()?;
        let bodies = bodies.iter().map(|body| body.checked_copy(self.context()));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;
        let usages: Vec<_> = bodies
            .iter()
            .flat_map(|body| body.footprint.usages())
            .collect();

        let mut raw = CUgraphNodeParams {
            type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        raw.__bindgen_anon_1.conditional = CUDA_CONDITIONAL_NODE_PARAMS {
            handle: condition.raw,
            type_: form,
            size: u32::try_from(bodies.len())
                .map_err(|_| Error::invalid("a switch has too many bodies"))?,
            phGraph_out: ptr::null_mut(),
            ctx: self.context().as_raw(),
        };
        let raw = &raw mut raw;
        // SAFETY: the graph is open, the list has this length, and the parameters are complete.
        let add = |graph, after: &[_]| unsafe {
            query!(cu_graph_add_node(
                _,
                graph,
                list_pointer(after),
                ptr::null(),
                after.len(),
                raw
            ))
        };
        // SAFETY: the driver has answered with an empty graph for each body, which the node owns.
        let fill = |_| unsafe {
            let empty = slice::from_raw_parts(
                (*raw).__bindgen_anon_1.conditional.phGraph_out,
                bodies.len(),
            );
            (empty.iter().zip(&bodies)).try_for_each(|(&empty, body)| {
                query!(cu_graph_add_child_graph_node(
                    _,
                    empty,
                    ptr::null(),
                    0,
                    body.as_raw()
                ))
                .map(drop)
            })
        };
        let node = self.insert(after, &usages, add, fill)?;
        self.conditions[unused].1 = Some(node);
        Ok(node)
    }

    pub(super) fn ensure_conditions_are_used(&self) -> Result<()> {
        if self.conditions.iter().all(|(_, node)| node.is_some()) {
            return Ok(());
        }
        Err(Error::invalid(
            "the graph has a condition that decides no node",
        ))
    }
}
