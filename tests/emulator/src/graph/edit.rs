//! The entry points that add a node, change it, or change its instantiated form.

use cuda_sys::{CUgraphNodeType as Kind, CUkernelNodeAttrID as Attribute, *};

use super::definition::{Content, Node, input};
use super::nodes::read;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

/// Each row names an entry point, its own parameters, and the method that makes the node of them.
macro_rules! entry_points {
    ($($form:ident $name:ident($($parameter:ident: $type:ty),*) => $content:ident($($argument:expr),*);)*) => {
        #[allow(unused_unsafe)]
        impl Call {
            $(entry_points!(@$form $name($($parameter: $type),*) => $content($($argument),*));)*
        }
    };
    (@add $name:ident($($parameter:ident: $type:ty),*) => $content:ident($($argument:expr),*)) => {
        pub(crate) unsafe fn $name(
            &mut self,
            node: *mut CUgraphNode,
            graph: CUgraph,
            after: *const CUgraphNode,
            len: usize,
            $($parameter: $type),*
        ) -> Answer {
            // SAFETY: the API's contract.
            unsafe {
                let content = self.$content($($argument),*)?;
                put(node, self.add_node(graph, input(after, len)?, content)?)
            }
        }
    };
    (@set $name:ident($($parameter:ident: $type:ty),*) => $content:ident($($argument:expr),*)) => {
        pub(crate) unsafe fn $name(&mut self, node: CUgraphNode, $($parameter: $type),*) -> Answer {
            // SAFETY: the API's contract.
            let content = unsafe { self.$content($($argument),*) }?;
            self.set_node(node, content)
        }
    };
    (@update $name:ident($($parameter:ident: $type:ty),*) => $content:ident($($argument:expr),*)) => {
        pub(crate) unsafe fn $name(&mut self, exec: CUgraphExec, node: CUgraphNode, $($parameter: $type),*) -> Answer {
            // SAFETY: the API's contract.
            let content = unsafe { self.$content($($argument),*) }?;
            self.set_exec_node(exec, node, content)
        }
    };
}

type Kernel = *const CUDA_KERNEL_NODE_PARAMS;
type OldKernel = *const CUDA_KERNEL_NODE_PARAMS_v1;
type Copy = *const CUDA_MEMCPY3D;
type Fill = *const CUDA_MEMSET_NODE_PARAMS;
type Host = *const CUDA_HOST_NODE_PARAMS;
type Batch = *const CUDA_BATCH_MEM_OP_NODE_PARAMS;
type Signals = *const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS;
type Waits = *const CUDA_EXT_SEM_WAIT_NODE_PARAMS;

entry_points! {
    add cu_graph_add_empty_node() => empty_content();
    add cu_graph_add_kernel_node(raw: Kernel) => kernel_content(raw);
    add cu_graph_add_kernel_node_v1(raw: OldKernel) => kernel_content_v1(raw);
    add cu_graph_add_memcpy_node(raw: Copy, context: CUcontext) => copy_content_in(raw, context);
    add cu_graph_add_memset_node(raw: Fill, context: CUcontext) => fill_content_in(raw, context);
    add cu_graph_add_host_node(raw: Host) => host_content(raw);
    add cu_graph_add_child_graph_node(child: CUgraph) => child_content(child);
    add cu_graph_add_event_record_node(event: CUevent) => record_content(event);
    add cu_graph_add_event_wait_node(event: CUevent) => wait_content(event);
    add cu_graph_add_batch_mem_op_node(raw: Batch) => batch_content(raw);
    add cu_graph_add_external_semaphores_signal_node(raw: Signals) => semaphore_signal_content(raw);
    add cu_graph_add_external_semaphores_wait_node(raw: Waits) => semaphore_wait_content(raw);

    set cu_graph_kernel_node_set_params(raw: Kernel) => kernel_content(raw);
    set cu_graph_kernel_node_set_params_v1(raw: OldKernel) => kernel_content_v1(raw);
    set cu_graph_memcpy_node_set_params(raw: Copy) => copy_content(raw);
    set cu_graph_memset_node_set_params(raw: Fill) => fill_content(raw);
    set cu_graph_host_node_set_params(raw: Host) => host_content(raw);
    set cu_graph_event_record_node_set_event(event: CUevent) => record_content(event);
    set cu_graph_event_wait_node_set_event(event: CUevent) => wait_content(event);
    set cu_graph_batch_mem_op_node_set_params(raw: Batch) => batch_content(raw);
    set cu_graph_external_semaphores_signal_node_set_params(raw: Signals) => semaphore_signal_content(raw);
    set cu_graph_external_semaphores_wait_node_set_params(raw: Waits) => semaphore_wait_content(raw);
    set cu_graph_node_set_params(raw: *mut CUgraphNodeParams) => tagged_content(raw);

    update cu_graph_exec_kernel_node_set_params(raw: Kernel) => kernel_content(raw);
    update cu_graph_exec_kernel_node_set_params_v1(raw: OldKernel) => kernel_content_v1(raw);
    update cu_graph_exec_memcpy_node_set_params(raw: Copy, context: CUcontext) => copy_content_in(raw, context);
    update cu_graph_exec_memset_node_set_params(raw: Fill, context: CUcontext) => fill_content_in(raw, context);
    update cu_graph_exec_host_node_set_params(raw: Host) => host_content(raw);
    update cu_graph_exec_child_graph_node_set_params(child: CUgraph) => child_content(child);
    update cu_graph_exec_event_record_node_set_event(event: CUevent) => record_content(event);
    update cu_graph_exec_event_wait_node_set_event(event: CUevent) => wait_content(event);
    update cu_graph_exec_batch_mem_op_node_set_params(raw: Batch) => batch_content(raw);
    update cu_graph_exec_external_semaphores_signal_node_set_params(raw: Signals) => semaphore_signal_content(raw);
    update cu_graph_exec_external_semaphores_wait_node_set_params(raw: Waits) => semaphore_wait_content(raw);
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    fn set_node(&mut self, node: CUgraphNode, content: Content) -> Answer {
        let old = &mut self.node(node)?.content;
        ensure(old.kind == content.kind, INVALID_VALUE).map(|()| *old = content)
    }

    unsafe fn copy_content_in(&mut self, raw: Copy, context: CUcontext) -> Answer<Content> {
        self.context(context)?;
        unsafe { self.copy_content(raw) }
    }

    unsafe fn fill_content_in(&mut self, raw: Fill, context: CUcontext) -> Answer<Content> {
        self.context(context)?;
        unsafe { self.fill_content(raw) }
    }

    /// Of the calls that take any kind of node. Each newer struct starts with the older one.
    unsafe fn tagged_content(&mut self, raw: *mut CUgraphNodeParams) -> Answer<Content> {
        unsafe {
            let CUgraphNodeParams {
                type_,
                __bindgen_anon_1: of,
                ..
            } = read(raw)?;
            match type_ {
                Kind::CU_GRAPH_NODE_TYPE_EMPTY => self.empty_content(),
                Kind::CU_GRAPH_NODE_TYPE_KERNEL => {
                    self.kernel_content((&raw const of.kernel).cast())
                }
                Kind::CU_GRAPH_NODE_TYPE_MEMCPY => self.copy_content(&of.memcpy.copyParams),
                Kind::CU_GRAPH_NODE_TYPE_MEMSET => self.fill_content((&raw const of.memset).cast()),
                Kind::CU_GRAPH_NODE_TYPE_HOST => self.host_content((&raw const of.host).cast()),
                Kind::CU_GRAPH_NODE_TYPE_GRAPH => self.child_content(of.graph.graph),
                Kind::CU_GRAPH_NODE_TYPE_EVENT_RECORD => self.record_content(of.eventRecord.event),
                Kind::CU_GRAPH_NODE_TYPE_WAIT_EVENT => self.wait_content(of.eventWait.event),
                _ => Err(NOT_SUPPORTED),
            }
        }
    }

    pub(crate) unsafe fn cu_graph_add_node(
        &mut self,
        node: *mut CUgraphNode,
        graph: CUgraph,
        after: *const CUgraphNode,
        edge_data: *const CUgraphEdgeData,
        len: usize,
        raw: *mut CUgraphNodeParams,
    ) -> Answer {
        ensure(edge_data.is_null(), NOT_SUPPORTED)?;
        unsafe {
            let content = match read(raw)?.type_ {
                Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                    self.conditional_content(graph, &mut (*raw).__bindgen_anon_1.conditional)
                }
                _ => self.tagged_content(raw),
            }?;
            put(node, self.add_node(graph, input(after, len)?, content)?)
        }
    }

    fn kernel_node(&mut self, node: CUgraphNode) -> Answer<&mut Node> {
        let node = self.node(node)?;
        ensure(
            node.content.kind == Kind::CU_GRAPH_NODE_TYPE_KERNEL,
            INVALID_VALUE,
        )
        .map(|()| node)
    }

    pub(crate) unsafe fn cu_graph_kernel_node_set_attribute(
        &mut self,
        node: CUgraphNode,
        id: Attribute,
        value: *const CUkernelNodeAttrValue,
    ) -> Answer {
        let node = self.kernel_node(node)?;
        unsafe {
            let value = read(value)?;
            match id {
                Attribute::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                    node.is_cooperative = value.cooperative != 0
                }
                Attribute::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                    node.cluster = [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z]
                }
                _ => return Err(NOT_SUPPORTED),
            }
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_graph_kernel_node_get_attribute(
        &mut self,
        node: CUgraphNode,
        id: Attribute,
        value: *mut CUkernelNodeAttrValue,
    ) -> Answer {
        let node = self.kernel_node(node)?;
        match id {
            Attribute::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => unsafe {
                put(value.cast(), i32::from(node.is_cooperative))
            },
            Attribute::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => unsafe {
                put(value.cast(), node.cluster)
            },
            _ => Err(NOT_SUPPORTED),
        }
    }
}
