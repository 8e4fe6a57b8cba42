//! Memory that belongs to a graph.
//!
//! A block exists for as long as its node does. Allocating and freeing write poison to it, so that
//! work which does not lie between the two races with them, or reads the poison.

use std::collections::HashMap;
use std::ffi::c_void;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use cuda_sys::{
    CUDA_MEM_ALLOC_NODE_PARAMS, CUdevice, CUdeviceptr, CUgraph, CUgraphMem_attribute as Attribute,
    CUgraphNode, CUgraphNodeType as NodeKind,
};

use super::definition::{Action, Content, input};
use crate::memory::Access;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const POISON: u8 = 0x5A;

pub(crate) struct Memory {
    pub(super) address: CUdeviceptr,
    parameters: CUDA_MEM_ALLOC_NODE_PARAMS,
}

struct Block {
    owner: Weak<Memory>,
    device: CUdevice,
    bytes: usize,
    has_free_node: bool,
    /// It counts as reserved: a launch has needed it since the last trim.
    is_mapped: bool,
    is_allocated: bool,
}

#[derive(Default)]
struct Usage {
    reserved: u64,
    used_peak: u64,
    reserved_peak: u64,
}

#[derive(Default)]
struct GraphMemory {
    blocks: HashMap<CUdeviceptr, Block>,
    devices: HashMap<CUdevice, Usage>,
}

struct Boundary {
    address: CUdeviceptr,
    bytes: usize,
    allocates: bool,
    /// The graph frees on launch, so the block may still be allocated from the launch before.
    is_freed_first: bool,
}

impl Work for Boundary {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let host = run.access_by_copy(self.address, self.bytes, Access::Write)?;
        // SAFETY: the range was checked, and nothing else runs meanwhile.
        unsafe { host.write_bytes(POISON, self.bytes) };
        let GraphMemory { blocks, devices } = run.state.area();
        let block = blocks.get_mut(&self.address).ok_or(INVALID_VALUE)?;
        block.is_allocated &= !self.is_freed_first;
        ensure(
            std::mem::replace(&mut block.is_allocated, self.allocates) != self.allocates,
            INVALID_VALUE,
        )?;
        let usage = devices.entry(block.device).or_default();
        if !std::mem::replace(&mut block.is_mapped, true) {
            usage.reserved += self.bytes as u64;
        }
        usage.used_peak = usage.used_peak.max(usage.reserved);
        usage.reserved_peak = usage.reserved_peak.max(usage.reserved);
        Ok(Progress::Done)
    }
}

impl State {
    pub(super) fn graph_memory_work(
        &mut self,
        address: CUdeviceptr,
        allocates: bool,
        frees_on_launch: bool,
    ) -> Answer<Arc<dyn Work>> {
        let bytes = self
            .area::<GraphMemory>()
            .blocks
            .get(&address)
            .ok_or(INVALID_VALUE)?
            .bytes;
        Ok(Arc::new(Boundary {
            address,
            bytes,
            allocates,
            is_freed_first: allocates && frees_on_launch,
        }))
    }

    /// Removes the blocks that no graph or launch has any more.
    pub(super) fn release_graph_memory(&mut self) {
        let blocks = &mut self.area::<GraphMemory>().blocks;
        let unowned = blocks.extract_if(|_, block| block.owner.strong_count() == 0);
        for address in unowned.map(|(address, _)| address).collect::<Vec<_>>() {
            self.space.remove(address);
        }
    }

    fn graph_memory_usage(&mut self, device: CUdevice) -> Answer<&mut Usage> {
        self.ensure_device(device)?;
        Ok(self
            .area::<GraphMemory>()
            .devices
            .entry(device)
            .or_default())
    }
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    pub(crate) unsafe fn cu_graph_add_mem_alloc_node(
        &mut self,
        node: *mut CUgraphNode,
        graph: CUgraph,
        after: *const CUgraphNode,
        len: usize,
        parameters: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) -> Answer {
        let parameters = unsafe { parameters.as_mut() }.ok_or(INVALID_VALUE)?;
        let (device, bytes) = (
            unsafe { parameters.poolProps.location.__bindgen_anon_1.id },
            parameters.bytesize,
        );
        ensure(bytes != 0, INVALID_VALUE)?;
        ensure(parameters.accessDescCount == 0, NOT_SUPPORTED)?;
        self.ensure_device(device)?;
        let context = self.current()?;
        parameters.dptr = self.allocate_on_device(context, device, bytes)?.start;

        let memory = Rc::new(Memory {
            address: parameters.dptr,
            parameters: *parameters,
        });
        let block = Block {
            owner: Rc::downgrade(&memory),
            device,
            bytes,
            has_free_node: false,
            is_mapped: false,
            is_allocated: false,
        };
        self.area::<GraphMemory>()
            .blocks
            .insert(memory.address, block);
        let content = Content::new(
            NodeKind::CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Action::Allocate(memory),
        );
        unsafe { put(node, self.add_node(graph, input(after, len)?, content)?) }
    }

    pub(crate) unsafe fn cu_graph_add_mem_free_node(
        &mut self,
        node: *mut CUgraphNode,
        graph: CUgraph,
        after: *const CUgraphNode,
        len: usize,
        address: CUdeviceptr,
    ) -> Answer {
        let block = self
            .area::<GraphMemory>()
            .blocks
            .get_mut(&address)
            .ok_or(INVALID_VALUE)?;
        ensure(
            !std::mem::replace(&mut block.has_free_node, true),
            INVALID_VALUE,
        )?;
        let content = Content::new(NodeKind::CU_GRAPH_NODE_TYPE_MEM_FREE, Action::Free(address));
        unsafe { put(node, self.add_node(graph, input(after, len)?, content)?) }
    }

    pub(crate) unsafe fn cu_graph_mem_alloc_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_MEM_ALLOC_NODE_PARAMS,
    ) -> Answer {
        match &self.node(node)?.content.action {
            Action::Allocate(memory) => unsafe { put(output, memory.parameters) },
            _ => Err(INVALID_VALUE),
        }
    }

    pub(crate) unsafe fn cu_graph_mem_free_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUdeviceptr,
    ) -> Answer {
        match self.node(node)?.content.action {
            Action::Free(address) => unsafe { put(output, address) },
            _ => Err(INVALID_VALUE),
        }
    }

    pub(crate) fn cu_device_graph_mem_trim(&mut self, device: CUdevice) -> Answer {
        let mut kept = 0;
        for block in self
            .area::<GraphMemory>()
            .blocks
            .values_mut()
            .filter(|block| block.device == device)
        {
            block.is_mapped = block.is_allocated;
            kept += if block.is_mapped {
                block.bytes as u64
            } else {
                0
            };
        }
        self.graph_memory_usage(device)?.reserved = kept;
        Ok(())
    }

    pub(crate) unsafe fn cu_device_get_graph_mem_attribute(
        &mut self,
        device: CUdevice,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Answer {
        let usage = self.graph_memory_usage(device)?;
        let answer = match attribute {
            Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT
            | Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT => usage.reserved,
            Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => usage.used_peak,
            Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => usage.reserved_peak,
            _ => return Err(INVALID_VALUE),
        };
        unsafe { put(value.cast(), answer) }
    }

    pub(crate) unsafe fn cu_device_set_graph_mem_attribute(
        &mut self,
        device: CUdevice,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Answer {
        ensure(
            unsafe { value.cast::<u64>().as_ref() } == Some(&0),
            INVALID_VALUE,
        )?;
        let usage = self.graph_memory_usage(device)?;
        match attribute {
            Attribute::CU_GRAPH_MEM_ATTR_USED_MEM_HIGH => usage.used_peak = usage.reserved,
            Attribute::CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH => usage.reserved_peak = usage.reserved,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }
}
