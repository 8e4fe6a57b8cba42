//! The driver's call for each kind of node, to add one, change it, or update its instantiation.
//!
//! Each method needs the operation's pointers and the handles alive, the graph open, and its
//! context current.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::*;

use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::graph::NodeKind;
use crate::kernel::{Dim3, LaunchConfig};

#[derive(Clone, Copy)]
pub(in crate::graph) enum RawOperation<'a> {
    Empty,
    Kernel(CUDA_KERNEL_NODE_PARAMS, LaunchConfig),
    Copy(&'a CUDA_MEMCPY3D),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Host(CUDA_HOST_NODE_PARAMS),
    Child(CUgraph),
    Record(CUevent),
    Wait(CUevent),
    SignalSemaphores(CUDA_EXT_SEM_SIGNAL_NODE_PARAMS),
    WaitSemaphores(CUDA_EXT_SEM_WAIT_NODE_PARAMS),
    Batch(CUDA_BATCH_MEM_OP_NODE_PARAMS),
}

/// Before CUDA 12.0 the kernel calls take a struct that is the start of today's.
pub(in crate::graph) fn has_current_kernel_calls() -> bool {
    available(Export::cu_graph_add_kernel_node)
}

fn older(kernel: &CUDA_KERNEL_NODE_PARAMS) -> *const CUDA_KERNEL_NODE_PARAMS_v1 {
    ptr::from_ref(kernel).cast()
}

impl RawOperation<'_> {
    pub(super) fn kernel(
        function: CUfunction,
        config: LaunchConfig,
        parameters: *mut *mut c_void,
    ) -> Self {
        let (grid, block) = (config.grid(), config.block());
        let raw = CUDA_KERNEL_NODE_PARAMS {
            func: function,
            gridDimX: grid.x,
            gridDimY: grid.y,
            gridDimZ: grid.z,
            blockDimX: block.x,
            blockDimY: block.y,
            blockDimZ: block.z,
            sharedMemBytes: config.shared_memory() as u32,
            kernelParams: parameters,
            ..Default::default()
        };
        Self::Kernel(raw, config)
    }

    /// The driver refuses a node with nothing to do.
    pub(super) fn unless(self, is_empty: bool) -> Self {
        if is_empty { Self::Empty } else { self }
    }

    fn kind(&self) -> NodeKind {
        match self {
            Self::Empty => NodeKind::Empty,
            Self::Kernel(..) => NodeKind::Kernel,
            Self::Copy(_) => NodeKind::Copy,
            Self::Fill(_) => NodeKind::Fill,
            Self::Host(_) => NodeKind::Host,
            Self::Child(_) => NodeKind::Child,
            Self::Record(_) => NodeKind::RecordEvent,
            Self::Wait(_) => NodeKind::WaitEvent,
            Self::SignalSemaphores(_) => NodeKind::SignalSemaphores,
            Self::WaitSemaphores(_) => NodeKind::WaitSemaphores,
            Self::Batch(_) => NodeKind::Batch,
        }
    }

    /// Adds the node, which [`complete`](Self::complete) must follow.
    ///
    /// # Safety
    /// `graph` is open and has the nodes, and what the operation uses is alive.
    pub(in crate::graph) unsafe fn add(
        &self,
        graph: CUgraph,
        after: &[CUgraphNode],
        context: CUcontext,
    ) -> Result<CUgraphNode> {
        let (len, after) = (
            after.len(),
            crate::engine::capture::topology::list_pointer(after),
        );
        macro_rules! add {
            ($accessor:ident($($argument:expr),*)) => { query!($accessor(_, graph, after, len $(, $argument)*)) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Empty => add!(cu_graph_add_empty_node()),
                Self::Kernel(raw, _) if has_current_kernel_calls() => {
                    add!(cu_graph_add_kernel_node(raw))
                }
                Self::Kernel(raw, _) => add!(cu_graph_add_kernel_node_v1(older(raw))),
                Self::Copy(raw) => add!(cu_graph_add_memcpy_node(*raw, context)),
                Self::Fill(raw) => add!(cu_graph_add_memset_node(raw, context)),
                Self::Host(raw) => add!(cu_graph_add_host_node(raw)),
                Self::Child(child) => add!(cu_graph_add_child_graph_node(*child)),
                Self::Record(event) => add!(cu_graph_add_event_record_node(*event)),
                Self::Wait(event) => add!(cu_graph_add_event_wait_node(*event)),
                Self::SignalSemaphores(raw) => {
                    add!(cu_graph_add_external_semaphores_signal_node(raw))
                }
                Self::WaitSemaphores(raw) => add!(cu_graph_add_external_semaphores_wait_node(raw)),
                Self::Batch(raw) => add!(cu_graph_add_batch_mem_op_node(raw)),
            }
        }
    }

    /// Gives a new node what its first call has no room for.
    ///
    /// # Safety
    /// `node` was just added for this operation, and its graph is open.
    pub(in crate::graph) unsafe fn complete(&self, node: CUgraphNode) -> Result<()> {
        let Self::Kernel(_, config) = self else {
            return Ok(());
        };
        // SAFETY: the caller's promise, and each value is of its attribute's type.
        (config.raw_attributes()).try_for_each(|raw| unsafe {
            call!(cu_graph_kernel_node_set_attribute(node, raw.id, &raw.value))
        })
    }

    /// # Safety
    /// `node`'s graph is open, and what the operation uses is alive.
    pub(in crate::graph) unsafe fn set(&self, node: CUgraphNode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.ensure_replaces(node)?;
            match self {
                Self::Empty => Ok(()),
                Self::Kernel(raw, _) if has_current_kernel_calls() => {
                    call!(cu_graph_kernel_node_set_params(node, raw))
                }
                Self::Kernel(raw, _) => call!(cu_graph_kernel_node_set_params_v1(node, older(raw))),
                Self::Copy(raw) => call!(cu_graph_memcpy_node_set_params(node, *raw)),
                Self::Fill(raw) => call!(cu_graph_memset_node_set_params(node, raw)),
                Self::Host(raw) => call!(cu_graph_host_node_set_params(node, raw)),
                Self::Child(child) => {
                    let mut raw = CUgraphNodeParams {
                        type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH,
                        ..Default::default()
                    };
                    raw.__bindgen_anon_1.graph.graph = *child;
                    call!(cu_graph_node_set_params(node, &mut raw))
                }
                Self::Record(event) => call!(cu_graph_event_record_node_set_event(node, *event)),
                Self::Wait(event) => call!(cu_graph_event_wait_node_set_event(node, *event)),
                Self::SignalSemaphores(raw) => call!(
                    cu_graph_external_semaphores_signal_node_set_params(node, raw)
                ),
                Self::WaitSemaphores(raw) => {
                    call!(cu_graph_external_semaphores_wait_node_set_params(node, raw))
                }
                Self::Batch(raw) => call!(cu_graph_batch_mem_op_node_set_params(node, raw)),
            }
        }
    }

    /// # Safety
    /// `node` is a live node of the graph behind `exec`, and what the operation uses is alive.
    pub(in crate::graph) unsafe fn update(
        &self,
        exec: CUgraphExec,
        node: CUgraphNode,
        context: CUcontext,
    ) -> Result<()> {
        macro_rules! update {
            ($accessor:ident($($argument:expr),*)) => { call!($accessor(exec, node $(, $argument)*)) };
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.ensure_replaces(node)?;
            match self {
                Self::Empty => Ok(()),
                Self::Kernel(raw, _) if has_current_kernel_calls() => {
                    update!(cu_graph_exec_kernel_node_set_params(raw))
                }
                Self::Kernel(raw, _) => {
                    update!(cu_graph_exec_kernel_node_set_params_v1(older(raw)))
                }
                Self::Copy(raw) => update!(cu_graph_exec_memcpy_node_set_params(*raw, context)),
                Self::Fill(raw) => update!(cu_graph_exec_memset_node_set_params(raw, context)),
                Self::Host(raw) => update!(cu_graph_exec_host_node_set_params(raw)),
                Self::Child(child) => update!(cu_graph_exec_child_graph_node_set_params(*child)),
                Self::Record(event) => update!(cu_graph_exec_event_record_node_set_event(*event)),
                Self::Wait(event) => update!(cu_graph_exec_event_wait_node_set_event(*event)),
                Self::SignalSemaphores(raw) => update!(
                    cu_graph_exec_external_semaphores_signal_node_set_params(raw)
                ),
                Self::WaitSemaphores(raw) => {
                    update!(cu_graph_exec_external_semaphores_wait_node_set_params(raw))
                }
                Self::Batch(raw) => update!(cu_graph_exec_batch_mem_op_node_set_params(raw)),
            }
        }
    }

    /// # Safety
    /// `node`'s graph is open.
    unsafe fn ensure_replaces(&self, node: CUgraphNode) -> Result<()> {
        // SAFETY: the caller's promise.
        let (old, new) = (unsafe { NodeKind::of(node) }?, self.kind());
        if old != new {
            return Err(Error::invalid(format!(
                "a node of the kind `{old:?}` cannot become one of the kind `{new:?}`"
            )));
        }
        let Self::Kernel(_, config) = self else {
            return Ok(());
        };
        // SAFETY: the caller's promise, and each attribute is read as its own type.
        let is_alike = unsafe {
            let attribute = |id| {
                let mut value = std::mem::zeroed();
                call!(cu_graph_kernel_node_get_attribute(node, id, &mut value)).map(|()| value)
            };
            let cluster = || {
                let cluster =
                    attribute(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?
                        .clusterDim;
                Ok::<_, Error>(Dim3::new(cluster.x, cluster.y, cluster.z))
            };
            let is_cooperative =
                attribute(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative != 0;
            is_cooperative == config.is_cooperative()
                && (config.cluster().is_none() || config.cluster() == Some(cluster()?))
        };
        if !is_alike {
            return Err(Error::invalid(
                "a kernel node cannot change its clusters, or whether it is cooperative",
            ));
        }
        Ok(())
    }
}
