//! Instantiated graphs, and their updates.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::ptr;

use cuda_sys::{
    CUgraph, CUgraphExec, CUgraphExecUpdateResult as Update, CUgraphExecUpdateResultInfo,
    CUgraphInstantiate_flags as Flags, CUgraphNode, CUgraphNodeType as Kind, CUresult, CUstream,
};

use super::definition::{Action, Content, Graph, Node};
use crate::clock::{Point, QueueId};
use crate::objects::Object;
use crate::schedule::Nothing;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

pub(super) struct Exec {
    source: CUgraph,
    pub(super) graph: Graph,
    /// The queues of its parallel branches.
    pub(super) queues: Vec<QueueId>,
    /// A launch waits for the one before.
    pub(super) last_launch: Option<Point>,
    /// A launch first frees what the one before allocated and left.
    pub(super) frees_on_launch: bool,
}

impl Object for Exec {
    const WHAT: &'static str = "instantiated graph";
}

/// Each node's dependencies, with nodes numbered in the order of their making.
fn shape(graph: &Graph) -> Vec<Vec<usize>> {
    let numbers: BTreeMap<_, _> = graph.nodes.keys().zip(0..).collect();
    let numbered = |node: &Node| node.dependencies.iter().map(|from| numbers[from]).collect();
    graph.nodes.values().map(numbered).collect()
}

/// Why `new` cannot take the place of `old`, and the node of `new` that is to blame.
fn difference(old: &Graph, new: &Graph) -> Option<(Update, CUgraphNode)> {
    if shape(old) != shape(new) {
        return Some((
            Update::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
            ptr::null_mut(),
        ));
    }
    (old.nodes.values().zip(&new.nodes)).find_map(|(old, (&handle, new))| {
        match (&old.content.action, &new.content.action) {
            _ if old.content.kind != new.content.kind => {
                Some((Update::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, handle))
            }
            (Action::Child(old), Action::Child(new)) => difference(old, new),
            _ => None,
        }
    })
}

impl State {
    pub(super) fn exec(&mut self, exec: CUgraphExec) -> Answer<&mut Exec> {
        self.ensure_no_fault()?;
        self.object(exec)
    }

    /// A copy that later edits do not reach.
    fn snapshot(&mut self, graph: CUgraph) -> Answer<Graph> {
        self.ensure_not_being_captured(graph)?;
        let mut graph = self.graph(graph)?.clone();
        graph.in_order()?;
        self.freeze_conditionals(&mut graph)?;
        Ok(graph)
    }

    /// The instantiated form of a node, which must still be in the original graph.
    fn exec_node(&mut self, exec: CUgraphExec, node: CUgraphNode) -> Answer<&mut Node> {
        self.node(node)?;
        self.exec(exec)?
            .graph
            .nodes
            .get_mut(&node)
            .ok_or(INVALID_VALUE)
    }

    pub(super) fn set_exec_node(
        &mut self,
        exec: CUgraphExec,
        node: CUgraphNode,
        new: Content,
    ) -> Answer {
        let old = &mut self.exec_node(exec, node)?.content;
        let is_linear = |content: &Content| {
            content
                .parameters
                .as_ref()
                .is_none_or(|known| known.is_linear())
        };
        ensure(
            old.kind == new.kind && is_linear(old) && is_linear(&new),
            INVALID_VALUE,
        )?;
        if let (Action::Child(old), Action::Child(new)) = (&old.action, &new.action) {
            ensure(difference(old, new).is_none(), INVALID_VALUE)?;
        }
        *old = new;
        Ok(())
    }
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    pub(crate) unsafe fn cu_graph_instantiate_with_flags(
        &mut self,
        exec: *mut CUgraphExec,
        source: CUgraph,
        flags: u64,
    ) -> Answer {
        let [frees, from_device, priorities] = [
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH,
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH,
            Flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
        ]
        .map(|flag| u64::from(flag.0));
        let frees_on_launch = flags & frees != 0;
        ensure(!frees_on_launch || flags & from_device == 0, INVALID_VALUE)?;
        ensure(flags & !(frees | priorities) == 0, NOT_SUPPORTED)?;
        let (context, graph) = (self.current()?, self.snapshot(source)?);
        let is_another = |exec: &mut Exec| exec.source != source;
        ensure(
            !graph.is_unique() || self.objects.all().all(is_another),
            NOT_SUPPORTED,
        )?;
        let created = Exec {
            source,
            graph,
            queues: Vec::new(),
            last_launch: None,
            frees_on_launch,
        };
        unsafe { put(exec, self.objects.insert(Some(context), created)) }
    }

    pub(crate) fn cu_graph_exec_destroy(&mut self, exec: CUgraphExec) -> Answer {
        self.destroy_object::<Exec, _>(exec)?;
        self.release_graph_memory();
        Ok(())
    }

    pub(crate) fn cu_graph_upload(&mut self, exec: CUgraphExec, stream: CUstream) -> Answer {
        self.exec(exec)?;
        self.enqueue(stream, Nothing).map(drop)
    }

    pub(crate) unsafe fn cu_graph_exec_update(
        &mut self,
        exec: CUgraphExec,
        graph: CUgraph,
        info: *mut CUgraphExecUpdateResultInfo,
    ) -> Answer {
        let info = unsafe { info.as_mut() }.ok_or(INVALID_VALUE)?;
        info.errorFromNode = ptr::null_mut();
        unsafe { self.update_exec(exec, graph, &mut info.errorNode, &mut info.result) }
    }

    /// A GPU's driver reports a different topology as unsupported through this older entry point.
    pub(crate) unsafe fn cu_graph_exec_update_v1(
        &mut self,
        exec: CUgraphExec,
        graph: CUgraph,
        culprit: *mut CUgraphNode,
        result: *mut Update,
    ) -> Answer {
        let answer = unsafe { self.update_exec(exec, graph, culprit, result) };
        if answer == Err(CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
            && let Some(verdict) = unsafe { result.as_mut() }
            && *verdict == Update::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED
        {
            *verdict = Update::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED;
        }
        answer
    }

    unsafe fn update_exec(
        &mut self,
        exec: CUgraphExec,
        graph: CUgraph,
        culprit: *mut CUgraphNode,
        result: *mut Update,
    ) -> Answer {
        let new = self.snapshot(graph)?;
        let old = &mut self.exec(exec)?.graph;
        let difference = difference(old, &new);
        let (verdict, node) =
            difference.unwrap_or((Update::CU_GRAPH_EXEC_UPDATE_SUCCESS, ptr::null_mut()));
        unsafe { put(culprit, node).and(put(result, verdict)) }?;
        ensure(
            difference.is_none(),
            CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE,
        )?;
        (old.nodes.values_mut().zip(new.nodes.into_values()))
            .for_each(|(old, new)| old.content = new.content);
        (old.user_objects, old.conditions) = (new.user_objects, new.conditions);
        self.release_graph_memory();
        Ok(())
    }

    pub(crate) fn cu_graph_node_set_enabled(
        &mut self,
        exec: CUgraphExec,
        node: CUgraphNode,
        is_enabled: c_uint,
    ) -> Answer {
        self.switchable_node(exec, node)?.is_enabled = is_enabled != 0;
        Ok(())
    }

    pub(crate) unsafe fn cu_graph_node_get_enabled(
        &mut self,
        exec: CUgraphExec,
        node: CUgraphNode,
        is_enabled: *mut c_uint,
    ) -> Answer {
        unsafe {
            put(
                is_enabled,
                self.switchable_node(exec, node)?.is_enabled.into(),
            )
        }
    }

    fn switchable_node(&mut self, exec: CUgraphExec, node: CUgraphNode) -> Answer<&mut Node> {
        let kinds = [
            Kind::CU_GRAPH_NODE_TYPE_KERNEL,
            Kind::CU_GRAPH_NODE_TYPE_MEMCPY,
            Kind::CU_GRAPH_NODE_TYPE_MEMSET,
        ];
        let node = self.exec_node(exec, node)?;
        ensure(kinds.contains(&node.content.kind), INVALID_VALUE).map(|()| node)
    }
}
