//! Looking at a graph.

use std::ffi::CString;
use std::fs::File;
use std::path::Path;

use cuda_sys::{
    CUDA_KERNEL_NODE_PARAMS, CUdeviceptr, CUgraphDebugDot_flags as Dot, CUgraphNode,
    CUgraphNodeType as Type,
};

use super::operation::has_current_kernel_calls;
use super::{Graph, Node};
use crate::base::error::{Error, Result};
use crate::engine::capture::topology;
use crate::kernel::Dim3;
use crate::region::Extent;

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NodeKind {
    /// Launches a kernel.
    Kernel,
    /// Copies memory.
    Copy,
    /// Fills memory with a word.
    Fill,
    /// Calls a function on the host.
    Host,
    /// Runs another graph.
    Child,
    /// Only orders other nodes.
    Empty,
    /// Records an event.
    RecordEvent,
    /// Waits for an event.
    WaitEvent,
    /// Signals external semaphores.
    SignalSemaphores,
    /// Waits for external semaphores.
    WaitSemaphores,
    /// Allocates memory of the graph's own.
    Alloc,
    /// Frees such memory.
    Free,
    /// Writes and waits for words in memory.
    Batch,
    /// Runs graphs as a value on the device decides.
    Conditional,
    /// A kind that this crate has no name for, by the driver's number.
    Other(u32),
}

/// The parameters of a node, from [`Graph::parameters`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a variant's comment explains its fields")]
pub enum NodeParameters {
    /// The shape of the launch, with the bytes of dynamic shared memory.
    #[non_exhaustive]
    Kernel {
        grid: Dim3,
        block: Dim3,
        shared_memory: usize,
    },
    /// The box that is copied, with its width in bytes.
    #[non_exhaustive]
    Copy { extent: Extent },
    /// `height` rows, `pitch` bytes apart, of `width` words that are `word_size` bytes long.
    #[non_exhaustive]
    Fill {
        address: CUdeviceptr,
        word: u32,
        word_size: usize,
        width: usize,
        height: usize,
        pitch: usize,
    },
    /// The allocated block, which has this address in every launch.
    #[non_exhaustive]
    Alloc { address: CUdeviceptr, bytes: usize },
    /// The address of the block that is freed.
    #[non_exhaustive]
    Free { address: CUdeviceptr },
    /// The number of operations.
    #[non_exhaustive]
    Batch { len: usize },
}

bitflags::bitflags! {
    /// What [`Graph::write_dot`] shows besides nodes and edges.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct DotFlags: u32 {
        /// All that the driver knows.
        const VERBOSE = Dot::CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE.0;
        /// The shapes of launches.
        const KERNELS = Dot::CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS.0;
        /// The parameters of copies.
        const COPIES = Dot::CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS.0;
        /// The parameters of fills.
        const FILLS = Dot::CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS.0;
        /// The raw handles of nodes and kernels.
        const HANDLES = Dot::CU_GRAPH_DEBUG_DOT_FLAGS_HANDLES.0;
    }
}

impl NodeKind {
    /// # Safety
    /// The node's graph is open.
    pub(super) unsafe fn of(node: CUgraphNode) -> Result<Self> {
        let mut raw = Type::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the caller's promise, and the pointer is valid for the write.
        unsafe { call!(cu_graph_node_get_type(node, &mut raw)) }?;
        Ok(match raw {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => Self::Kernel,
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => Self::Copy,
            Type::CU_GRAPH_NODE_TYPE_MEMSET => Self::Fill,
            Type::CU_GRAPH_NODE_TYPE_HOST => Self::Host,
            Type::CU_GRAPH_NODE_TYPE_GRAPH => Self::Child,
            Type::CU_GRAPH_NODE_TYPE_EMPTY => Self::Empty,
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => Self::RecordEvent,
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => Self::WaitEvent,
            Type::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL => Self::SignalSemaphores,
            Type::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => Self::WaitSemaphores,
            Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC => Self::Alloc,
            Type::CU_GRAPH_NODE_TYPE_MEM_FREE => Self::Free,
            Type::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => Self::Batch,
            Type::CU_GRAPH_NODE_TYPE_CONDITIONAL => Self::Conditional,
            other => Self::Other(other.0),
        })
    }
}

impl NodeParameters {
    /// # Safety
    /// The node's graph is open.
    unsafe fn of(node: CUgraphNode) -> Result<Option<Self>> {
        macro_rules! get {
            ($accessor:ident) => {{
                let mut raw = std::mem::zeroed();
                call!($accessor(node, &mut raw))?;
                raw
            }};
        }
        // SAFETY: the caller's promise. Each call suits the kind, and zeros are valid for its output.
        Ok(Some(unsafe {
            match NodeKind::of(node)? {
                NodeKind::Kernel => {
                    let mut raw = CUDA_KERNEL_NODE_PARAMS::default();
                    if has_current_kernel_calls() {
                        call!(cu_graph_kernel_node_get_params(node, &mut raw))
                    } else {
                        call!(cu_graph_kernel_node_get_params_v1(
                            node,
                            (&raw mut raw).cast()
                        ))
                    }?;
                    Self::Kernel {
                        grid: Dim3::new(raw.gridDimX, raw.gridDimY, raw.gridDimZ),
                        block: Dim3::new(raw.blockDimX, raw.blockDimY, raw.blockDimZ),
                        shared_memory: raw.sharedMemBytes as usize,
                    }
                }
                NodeKind::Copy => {
                    let raw = get!(cu_graph_memcpy_node_get_params);
                    Self::Copy {
                        extent: [raw.WidthInBytes, raw.Height, raw.Depth].into(),
                    }
                }
                NodeKind::Fill => {
                    let raw = get!(cu_graph_memset_node_get_params);
                    Self::Fill {
                        address: raw.dst,
                        word: raw.value,
                        word_size: raw.elementSize as usize,
                        width: raw.width,
                        height: raw.height,
                        pitch: raw.pitch,
                    }
                }
                NodeKind::Alloc => {
                    let raw = get!(cu_graph_mem_alloc_node_get_params);
                    Self::Alloc {
                        address: raw.dptr,
                        bytes: raw.bytesize,
                    }
                }
                NodeKind::Free => Self::Free {
                    address: get!(cu_graph_mem_free_node_get_params),
                },
                NodeKind::Batch => Self::Batch {
                    len: get!(cu_graph_batch_mem_op_node_get_params).count as usize,
                },
                _ => return Ok(None),
            }
        }))
    }
}

/// # Inspecting
impl Graph {
    /// All its nodes.
    #[doc(alias = "cuGraphGetNodes")]
    pub fn nodes(&self) -> Result<Vec<Node>> {
        self.source.open()?.all_nodes()
    }

    /// All its edges, each with the earlier node first.
    #[doc(alias = "cuGraphGetEdges")]
    pub fn edges(&self) -> Result<Vec<(Node, Node)>> {
        self.source.open()?.edges()
    }

    /// The nodes that `node` directly depends on.
    #[doc(alias = "cuGraphNodeGetDependencies")]
    pub fn dependencies(&self, node: Node) -> Result<Vec<Node>> {
        let mut opened = self.source.open()?;
        // SAFETY: the graph is open, and the node is in it.
        let raw = unsafe { topology::dependencies(opened.nodes.raw(node)?) }?;
        Ok(opened.nodes.names(raw))
    }

    /// The nodes that directly depend on `node`.
    #[doc(alias = "cuGraphNodeGetDependentNodes")]
    pub fn dependents(&self, node: Node) -> Result<Vec<Node>> {
        let mut opened = self.source.open()?;
        // SAFETY: the graph is open, and the node is in it.
        let raw = unsafe { topology::dependents(opened.nodes.raw(node)?) }?;
        Ok(opened.nodes.names(raw))
    }

    /// What `node` does.
    #[doc(alias = "cuGraphNodeGetType")]
    pub fn kind(&self, node: Node) -> Result<NodeKind> {
        let opened = self.source.open()?;
        // SAFETY: the graph is open, and the node is in it.
        unsafe { NodeKind::of(opened.nodes.raw(node)?) }
    }

    /// The parameters of `node`, or `None` for a kind whose only parameters are handles, such as an
    /// event node.
    #[doc(alias(
        "cuGraphKernelNodeGetParams",
        "cuGraphMemcpyNodeGetParams",
        "cuGraphMemsetNodeGetParams"
    ))]
    #[doc(alias(
        "cuGraphMemAllocNodeGetParams",
        "cuGraphMemFreeNodeGetParams",
        "cuGraphBatchMemOpNodeGetParams"
    ))]
    pub fn parameters(&self, node: Node) -> Result<Option<NodeParameters>> {
        let _holds = self.footprint.hold()?;
        let opened = self.source.open()?;
        // SAFETY: the graph is open, and the node is in it.
        unsafe { NodeParameters::of(opened.nodes.raw(node)?) }
    }

    /// Writes the graph to a file in Graphviz's DOT language.
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be created.
    #[doc(alias = "cuGraphDebugDotPrint")]
    pub fn write_dot(&self, path: impl AsRef<Path>, flags: DotFlags) -> Result<()> {
        let path = path.as_ref();
        let name = CString::new(path.as_os_str().as_encoded_bytes());
        let name = name.map_err(|_| Error::invalid("the path contains a NUL"))?;
        let _holds = self.footprint.hold()?;
        let opened = self.source.open()?;
        // The driver would not say why it cannot write there.
        File::create(path).map_err(|error| Error::Io {
            path: Some(path.to_owned()),
            error,
        })?;
        // SAFETY: the graph is open, all that it refers to is alive, and the name ends in NUL.
        unsafe {
            call!(cu_graph_debug_dot_print(
                opened.raw,
                name.as_ptr(),
                flags.bits()
            ))
        }
    }
}
