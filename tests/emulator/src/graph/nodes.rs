//! Explicit nodes. Each does the work that the stream call of its kind would queue.

use std::ffi::c_uint;

use cuda_sys::{CUgraphNodeType as Kind, *};

use super::definition::{Action, Content, input};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

/// What a node tells about itself. Pointers to the caller's arrays are not kept.
#[derive(Clone)]
pub(crate) enum Parameters {
    Copy(CUDA_MEMCPY3D),
    Fill(CUDA_MEMSET_NODE_PARAMS),
    Batch(CUcontext, Vec<CUstreamBatchMemOpParams>),
}

impl Parameters {
    /// Only such copies and fills can be updated in an instantiated graph.
    pub(super) fn is_linear(&self) -> bool {
        match self {
            Self::Copy(copy) => copy.Height <= 1 && copy.Depth <= 1,
            Self::Fill(fill) => fill.height <= 1,
            _ => true,
        }
    }
}

/// # Safety
/// `parameters` is null or valid.
pub(super) unsafe fn read<T: Copy>(parameters: *const T) -> Answer<T> {
    // SAFETY: the caller's promise.
    unsafe { parameters.as_ref() }.copied().ok_or(INVALID_VALUE)
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    pub(super) unsafe fn kernel_content(
        &mut self,
        raw: *const CUDA_KERNEL_NODE_PARAMS,
    ) -> Answer<Content> {
        let k = unsafe { read(raw) }?;
        let action = self.intercept(|call, stream| unsafe {
            call.cu_launch_kernel(
                k.func,
                k.gridDimX,
                k.gridDimY,
                k.gridDimZ,
                k.blockDimX,
                k.blockDimY,
                k.blockDimZ,
                k.sharedMemBytes,
                stream,
                k.kernelParams,
                k.extra,
            )
        })?;
        Ok(Content::new(Kind::CU_GRAPH_NODE_TYPE_KERNEL, action))
    }

    pub(super) unsafe fn kernel_content_v1(
        &mut self,
        raw: *const CUDA_KERNEL_NODE_PARAMS_v1,
    ) -> Answer<Content> {
        let mut grown = CUDA_KERNEL_NODE_PARAMS::default();
        // The newer struct starts with the older one.
        unsafe {
            (&raw mut grown)
                .cast::<CUDA_KERNEL_NODE_PARAMS_v1>()
                .write(read(raw)?);
            self.kernel_content(&grown)
        }
    }

    pub(super) unsafe fn copy_content(&mut self, raw: *const CUDA_MEMCPY3D) -> Answer<Content> {
        let copy = unsafe { read(raw) }?;
        ensure(
            copy.WidthInBytes != 0 && copy.Height != 0 && copy.Depth != 0,
            INVALID_VALUE,
        )?;
        for (kind, address) in [
            (copy.dstMemoryType, copy.dstDevice),
            (copy.srcMemoryType, copy.srcDevice),
        ] {
            let is_unified = kind == CUmemorytype::CU_MEMORYTYPE_UNIFIED;
            ensure(!is_unified || self.may_be_unified(address), INVALID_VALUE)?;
        }
        let action =
            self.intercept(|call, stream| unsafe { call.cu_memcpy_3d_async(raw, stream) })?;
        Ok(Content::new(Kind::CU_GRAPH_NODE_TYPE_MEMCPY, action).described(Parameters::Copy(copy)))
    }

    pub(super) unsafe fn fill_content(
        &mut self,
        raw: *const CUDA_MEMSET_NODE_PARAMS,
    ) -> Answer<Content> {
        let fill = unsafe { read(raw) }?;
        let row_fits =
            fill.height == 1 || fill.pitch / fill.elementSize.max(1) as usize >= fill.width;
        ensure(
            fill.width != 0 && fill.height != 0 && row_fits,
            INVALID_VALUE,
        )?;
        let action = self.intercept(|call, stream| {
            let mut rows = (0..fill.height).map(|row| fill.dst + (row * fill.pitch) as u64);
            rows.try_for_each(|row| match fill.elementSize {
                1 => call.cu_memset_d8_async(row, fill.value as u8, fill.width, stream),
                2 => call.cu_memset_d16_async(row, fill.value as u16, fill.width, stream),
                4 => call.cu_memset_d32_async(row, fill.value, fill.width, stream),
                _ => Err(INVALID_VALUE),
            })
        })?;
        Ok(Content::new(Kind::CU_GRAPH_NODE_TYPE_MEMSET, action).described(Parameters::Fill(fill)))
    }

    pub(super) unsafe fn host_content(
        &mut self,
        raw: *const CUDA_HOST_NODE_PARAMS,
    ) -> Answer<Content> {
        let host = unsafe { read(raw) }?;
        let action = self
            .intercept(|call, stream| call.cu_launch_host_func(stream, host.fn_, host.userData))?;
        Ok(Content::new(Kind::CU_GRAPH_NODE_TYPE_HOST, action))
    }

    pub(super) fn child_content(&mut self, child: CUgraph) -> Answer<Content> {
        let child = self.graph(child)?.clone();
        ensure(!child.is_unique(), NOT_SUPPORTED)?;
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_GRAPH,
            Action::Child(child),
        ))
    }

    pub(super) fn record_content(&mut self, event: CUevent) -> Answer<Content> {
        self.event(event)?;
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Action::Record(event),
        ))
    }

    pub(super) fn wait_content(&mut self, event: CUevent) -> Answer<Content> {
        self.event(event)?;
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Action::Wait(event),
        ))
    }

    pub(super) unsafe fn batch_content(
        &mut self,
        raw: *const CUDA_BATCH_MEM_OP_NODE_PARAMS,
    ) -> Answer<Content> {
        let batch = unsafe { read(raw) }?;
        self.context(batch.ctx)?;
        ensure(batch.count != 0, INVALID_VALUE)?;
        let operations = unsafe { input(batch.paramArray, batch.count as usize) }?.to_vec();
        let action = self.intercept(|call, stream| unsafe {
            call.cu_stream_batch_mem_op(stream, batch.count, batch.paramArray, batch.flags)
        })?;
        let content = Content::new(Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, action);
        Ok(content.described(Parameters::Batch(batch.ctx, operations)))
    }

    pub(super) unsafe fn semaphore_signal_content(
        &mut self,
        raw: *const CUDA_EXT_SEM_SIGNAL_NODE_PARAMS,
    ) -> Answer<Content> {
        let signals = unsafe { read(raw) }?;
        let action = self.intercept(|call, stream| unsafe {
            call.cu_signal_external_semaphores_async(
                signals.extSemArray,
                signals.paramsArray,
                signals.numExtSems,
                stream,
            )
        })?;
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL,
            action,
        ))
    }

    pub(super) unsafe fn semaphore_wait_content(
        &mut self,
        raw: *const CUDA_EXT_SEM_WAIT_NODE_PARAMS,
    ) -> Answer<Content> {
        let waits = unsafe { read(raw) }?;
        let action = self.intercept(|call, stream| unsafe {
            call.cu_wait_external_semaphores_async(
                waits.extSemArray,
                waits.paramsArray,
                waits.numExtSems,
                stream,
            )
        })?;
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT,
            action,
        ))
    }

    pub(super) fn empty_content(&mut self) -> Answer<Content> {
        Ok(Content::new(
            Kind::CU_GRAPH_NODE_TYPE_EMPTY,
            Action::Work(Vec::new()),
        ))
    }

    fn parameters(&mut self, node: CUgraphNode, kind: Kind) -> Answer<&mut Parameters> {
        let content = &mut self.node(node)?.content;
        ensure(content.kind == kind, INVALID_VALUE)?;
        content.parameters.as_mut().ok_or(NOT_SUPPORTED)
    }

    pub(crate) unsafe fn cu_graph_kernel_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_KERNEL_NODE_PARAMS,
    ) -> Answer {
        let kernel = self.node(node)?.content.kernel().ok_or(INVALID_VALUE)?;
        let mut raw = CUDA_KERNEL_NODE_PARAMS {
            func: kernel.function,
            sharedMemBytes: kernel.shape.shared_memory as c_uint,
            ..Default::default()
        };
        [raw.gridDimX, raw.gridDimY, raw.gridDimZ] = kernel.shape.grid;
        [raw.blockDimX, raw.blockDimY, raw.blockDimZ] = kernel.shape.block;
        unsafe { put(output, raw) }
    }

    pub(crate) unsafe fn cu_graph_kernel_node_get_params_v1(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_KERNEL_NODE_PARAMS_v1,
    ) -> Answer {
        let mut grown = CUDA_KERNEL_NODE_PARAMS::default();
        unsafe {
            self.cu_graph_kernel_node_get_params(node, &mut grown)?;
            put(output, read((&raw const grown).cast())?)
        }
    }

    pub(crate) unsafe fn cu_graph_memcpy_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_MEMCPY3D,
    ) -> Answer {
        match self.parameters(node, Kind::CU_GRAPH_NODE_TYPE_MEMCPY)? {
            Parameters::Copy(copy) => unsafe { put(output, *copy) },
            _ => Err(NOT_SUPPORTED),
        }
    }

    pub(crate) unsafe fn cu_graph_memset_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_MEMSET_NODE_PARAMS,
    ) -> Answer {
        match self.parameters(node, Kind::CU_GRAPH_NODE_TYPE_MEMSET)? {
            Parameters::Fill(fill) => unsafe { put(output, *fill) },
            _ => Err(NOT_SUPPORTED),
        }
    }

    pub(crate) unsafe fn cu_graph_batch_mem_op_node_get_params(
        &mut self,
        node: CUgraphNode,
        output: *mut CUDA_BATCH_MEM_OP_NODE_PARAMS,
    ) -> Answer {
        let Parameters::Batch(ctx, operations) =
            self.parameters(node, Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP)?
        else {
            return Err(NOT_SUPPORTED);
        };
        let batch = CUDA_BATCH_MEM_OP_NODE_PARAMS {
            ctx: *ctx,
            count: operations.len() as c_uint,
            paramArray: operations.as_mut_ptr(),
            flags: 0,
        };
        unsafe { put(output, batch) }
    }
}
