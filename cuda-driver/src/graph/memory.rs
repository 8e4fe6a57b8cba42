//! Memory that a graph allocates and frees in each run.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{
    CUDA_MEM_ALLOC_NODE_PARAMS, CUgraphMem_attribute as Attribute, CUmemAllocationType,
};

use super::{Graph, Node};
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::device::Device;
use crate::engine::capture::footprint::{Lifetime, User, key};
use crate::engine::capture::topology::list_pointer;
use crate::engine::order::{Access, Refusal};
use crate::engine::resource::{Backing, Reach, Resource};
use crate::memory::{Owner, block_len, owns_buffer};

/// Device memory that exists only while its graph runs, between the nodes from [`Graph::add_alloc`]
/// and [`Graph::add_free`]. It dereferences to [`BufferRef`](crate::BufferRef).
///
/// Only that graph's nodes can use it. Using it on a stream returns [`Error::InvalidArgument`]. The
/// driver lets graphs that do not run at the same time share the physical memory.
pub struct GraphBuffer<T>(Owner<T>);

owns_buffer!(GraphBuffer, 0);
crate::kernel::buffer_argument!(GraphBuffer<T>);

/// The memory behind all allocation nodes on a device, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphMemory {
    /// What is assigned to graphs.
    pub used: usize,
    /// The most that `used` has been since the peaks were reset.
    pub used_peak: usize,
    /// What the driver has taken from the device for them.
    pub reserved: usize,
    /// The most that `reserved` has been since the peaks were reset.
    pub reserved_peak: usize,
}

/// # Allocation nodes
impl Graph {
    /// Adds a node that allocates `len` elements in each launch. The memory is not cleared.
    ///
    /// Each node that uses them must depend on it, and the graph must [free](Self::add_free) them.
    /// Such a graph cannot be cloned or nested, lose nodes or edges, or have two instantiations.
    #[doc(alias = "cuGraphAddMemAllocNode")]
    pub fn add_alloc<T: Pod>(
        &mut self,
        after: &[Node],
        len: usize,
    ) -> Result<(Node, GraphBuffer<T>)> {
        let (context, bytes) = (self.context().clone(), block_len::<T>(len)?.max(1));
        let mut raw = CUDA_MEM_ALLOC_NODE_PARAMS {
            bytesize: bytes,
            ..Default::default()
        };
        raw.poolProps.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        raw.poolProps.location = context.device().location();
        // SAFETY: the graph is open, and the list has this length.
        let add = |graph, after: &[_]| unsafe {
            query!(cu_graph_add_mem_alloc_node(
                _,
                graph,
                list_pointer(after),
                after.len(),
                &mut raw
            ))
        };
        let alloc = self.insert(after, &[], add, |_| Ok(()))?;

        if self.footprint.lifetimes.is_empty() {
            // One instantiation after another has the same addresses, so their launches take turns.
            let turn = Arc::new(Resource::keep_alive(&context, Backing::Unowned));
            self.footprint.add(User::Graph, &turn, Access::Write);
        }
        let block = Arc::new(Resource::device_memory(
            &context,
            raw.dptr,
            bytes,
            Reach::OwnContext,
            Backing::Unowned,
        ));
        block.refuse(Some(Refusal::GraphOnly));
        self.footprint.add(User::Node(alloc), &block, Access::Write);
        self.footprint
            .lifetimes
            .insert(key(&block), Lifetime { alloc, free: None });
        // SAFETY: the block is new, large enough and aligned.
        Ok((alloc, GraphBuffer(unsafe { Owner::new(block, 0, len) })))
    }

    /// Adds the node that frees `buffer`. It must follow every node that uses it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if another graph allocates it, or this one frees it already.
    #[doc(alias = "cuGraphAddMemFreeNode")]
    pub fn add_free<T>(&mut self, after: &[Node], buffer: &GraphBuffer<T>) -> Result<Node> {
        let (usage, address) = (buffer.span.usage(Access::Write), buffer.as_raw());
        let key = key(usage.resource);
        let Some(&Lifetime { alloc, free: None }) = self.footprint.lifetimes.get(&key) else {
            return Err(Error::invalid(
                "a buffer is freed once, by the graph that allocates it",
            ));
        };
        // SAFETY: the graph is open, the list has this length, and the address is of its own node.
        let add = |graph, after: &[_]| unsafe {
            query!(cu_graph_add_mem_free_node(
                _,
                graph,
                list_pointer(after),
                after.len(),
                address
            ))
        };
        let free = self.insert(after, &[usage], add, |_| Ok(()))?;
        self.footprint.lifetimes.insert(
            key,
            Lifetime {
                alloc,
                free: Some(free),
            },
        );
        Ok(free)
    }

    pub(super) fn ensure_no_allocations(&self, to: &str) -> Result<()> {
        if self.footprint.lifetimes.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a graph with allocation nodes cannot {to}"
        )))
    }
}

/// # The memory of graphs' allocation nodes
impl Device {
    /// Reports the memory behind allocation nodes. Buffers that are allocated during a capture are
    /// ordinary buffers, and count in [`Context::memory_status`](crate::Context::memory_status)
    /// instead.
    #[doc(alias = "cuDeviceGetGraphMemAttribute")]
    pub fn graph_memory(self) -> Result<GraphMemory> {
        process::ensure_callable()?;
        let get = |attribute| {
            let mut bytes = 0u64;
            // SAFETY: each of these attributes is a 64-bit integer.
            unsafe {
                call!(cu_device_get_graph_mem_attribute(
                    self.as_raw(),
                    attribute,
                    (&raw mut bytes).cast()
                ))
            }
            .map(|()| bytes as usize)
        };
        Ok(GraphMemory {
            used: get(Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT)?,
            used_peak: get(Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)?,
            reserved: get(Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT)?,
            reserved_peak: get(Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)?,
        })
    }

    /// Resets the peaks that [`graph_memory`](Self::graph_memory) reports.
    #[doc(alias = "cuDeviceSetGraphMemAttribute")]
    pub fn reset_graph_memory_peaks(self) -> Result<()> {
        process::ensure_callable()?;
        let peaks = [
            Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH,
            Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH,
        ];
        peaks.into_iter().try_for_each(|attribute| {
            let mut zero = 0u64;
            // SAFETY: both attributes are 64-bit integers.
            unsafe {
                call!(cu_device_set_graph_mem_attribute(
                    self.as_raw(),
                    attribute,
                    (&raw mut zero).cast()
                ))
            }
        })
    }

    /// Releases the memory of allocation nodes that no queued launch needs.
    #[doc(alias = "cuDeviceGraphMemTrim")]
    pub fn trim_graph_memory(self) -> Result<()> {
        process::ensure_callable()?;
        // SAFETY: it takes no pointers.
        unsafe { call!(cu_device_graph_mem_trim(self.as_raw())) }
    }
}
