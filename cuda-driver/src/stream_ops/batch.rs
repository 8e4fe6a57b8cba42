//! Several memory operations in one call.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{
    CUstreamBatchMemOpParams, CUstreamBatchMemOpType as Type, CUstreamMemoryBarrier_flags, Export,
};

use super::{Condition, Operation, Signal, Word};
use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::device::attribute;
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

/// For whom a [barrier](MemOpBatch::barrier) orders the writes. They see the writes before the
/// barrier earlier than those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BarrierScope {
    /// The stream's device.
    Device,
    /// The host and all devices.
    System,
}

/// A list of writes and waits, which [`Stream::run_batch`] queues with one call, as often as needed.
///
/// The batch keeps its signals and buffers alive, and each run counts as using them. A method that
/// adds an operation has the errors of the [`Stream`] method of the same name, and returns
/// [`Error::InvalidArgument`] beyond [`MAX_LEN`](Self::MAX_LEN) operations. After an error nothing
/// is added.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::stream_ops::{Condition, MemOpBatch, Signal};
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = cuda_driver::Stream::new(&context)?;
/// let (request, reply) = (Signal::new(&context, 0u32)?, Signal::new(&context, 0u32)?);
///
/// let mut batch = MemOpBatch::new();
/// batch.wait_signal(&request, Condition::Equal(1))?.signal(&reply, 7)?;
/// stream.run_batch(&batch)?;
///
/// request.store(1)?;
/// stream.synchronize()?;
/// assert_eq!(reply.load()?, 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct MemOpBatch {
    params: Vec<CUstreamBatchMemOpParams>,
    uses: Vec<(Arc<Resource>, Access)>,
    has_barrier: bool,
    has_flush: bool,
}

impl MemOpBatch {
    /// The most operations that the driver takes at once.
    pub const MAX_LEN: usize = 255;

    /// A batch with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.params.len()
    }

    /// Whether it has no operations.
    pub fn is_empty(&self) -> bool {
        self.params.is_empty()
    }

    /// Adds a [`Stream::signal`].
    pub fn signal<T: Word>(&mut self, signal: &Signal<T>, value: T) -> Result<&mut Self> {
        self.add(Operation::signal(signal, value))
    }

    /// Adds a [`Stream::wait_signal`].
    pub fn wait_signal<T: Word>(
        &mut self,
        signal: &Signal<T>,
        condition: Condition<T>,
    ) -> Result<&mut Self> {
        self.add(Operation::wait_signal(signal, condition))
    }

    /// Adds a [`Stream::write_value`]. Unlike that, it refuses pooled and managed memory.
    pub fn write_value<T: Word>(
        &mut self,
        dst: &mut BufferRef<T>,
        index: usize,
        value: T,
    ) -> Result<&mut Self> {
        self.add(Operation::write_value(dst, index, value)?)
    }

    /// Adds a [`Stream::wait_value`].
    pub fn wait_value<T: Word>(
        &mut self,
        src: &BufferRef<T>,
        index: usize,
        condition: Condition<T>,
    ) -> Result<&mut Self> {
        self.add(Operation::wait_value(src, index, condition)?)
    }

    /// Adds a memory barrier. Running it needs CUDA 11.7.
    pub fn barrier(&mut self, scope: BarrierScope) -> Result<&mut Self> {
        let scope = match scope {
            BarrierScope::Device => CUstreamMemoryBarrier_flags::CU_STREAM_MEMORY_BARRIER_TYPE_GPU,
            BarrierScope::System => CUstreamMemoryBarrier_flags::CU_STREAM_MEMORY_BARRIER_TYPE_SYS,
        };
        let mut raw = CUstreamBatchMemOpParams::default();
        raw.memoryBarrier.operation = Type::CU_STREAM_MEM_OP_BARRIER;
        raw.memoryBarrier.flags = scope.0;
        self.push(raw)?;
        self.has_barrier = true;
        Ok(self)
    }

    /// Adds a flush, after which later work sees the GPUDirect writes that have reached the device.
    /// Running it needs [`attribute::CAN_FLUSH_REMOTE_WRITES`].
    pub fn flush_remote_writes(&mut self) -> Result<&mut Self> {
        let mut raw = CUstreamBatchMemOpParams::default();
        raw.flushRemoteWrites.operation = Type::CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES;
        self.push(raw)?;
        self.has_flush = true;
        Ok(self)
    }

    fn add(&mut self, operation: Operation<'_>) -> Result<&mut Self> {
        self.push(operation.to_raw())?;
        self.uses
            .push((operation.resource.clone(), operation.access));
        Ok(self)
    }

    fn push(&mut self, raw: CUstreamBatchMemOpParams) -> Result<()> {
        if self.len() == Self::MAX_LEN {
            return Err(Error::invalid(format!(
                "a batch holds at most {} operations",
                Self::MAX_LEN
            )));
        }
        self.params.push(raw);
        Ok(())
    }

    /// A copy, because the driver writes into the array that it is given.
    pub(crate) fn raw_params(&self) -> Vec<CUstreamBatchMemOpParams> {
        self.params.clone()
    }

    pub(crate) fn usages(&self) -> Vec<Usage<'_>> {
        let uses = self.uses.iter();
        uses.map(|(resource, access)| Usage::new(resource, *access).held())
            .collect()
    }

    /// Whether `context` can reach all its memory and do all its operations.
    pub(crate) fn ensure_usable(&self, context: &Context) -> Result<()> {
        for (resource, _) in &self.uses {
            resource.ensure_reachable(context)?;
        }
        let current = Export::cu_stream_batch_mem_op;
        if self.has_barrier && !available(current) {
            return Err(Error::too_old("a barrier in a batch", current.since()));
        }
        let device = context.device();
        if self.has_flush && !device.attribute(attribute::CAN_FLUSH_REMOTE_WRITES)? {
            return Err(Error::unsupported("flushing remote writes in a stream"));
        }
        Ok(())
    }
}

/// # Batches of writes and waits
impl Stream {
    /// Queues the operations of `batch`, in order.
    ///
    /// # Errors
    /// [`Error::Unreachable`] for memory that the stream's device cannot address. [`Error::Busy`]
    /// if a host guard or a running [`with_ptr`](BufferRef::with_ptr) call conflicts with an
    /// operation. [`Error::Unsupported`] or [`Error::DriverTooOld`] if the device or the driver
    /// lacks flushes or barriers.
    #[doc(alias = "cuStreamBatchMemOp")]
    pub fn run_batch(&self, batch: &MemOpBatch) -> Result<()> {
        batch.ensure_usable(self.context())?;
        let mut params = batch.raw_params();
        let (count, params) = (params.len() as u32, params.as_mut_ptr());
        // SAFETY: the array has `count` entries, whose words the submission keeps.
        self.submit(&batch.usages(), |stream| unsafe {
            if count == 0 {
                Ok(())
            } else if available(Export::cu_stream_batch_mem_op) {
                call!(cu_stream_batch_mem_op(stream, count, params, 0))
            } else {
                call!(cu_stream_batch_mem_op_v1(stream, count, params, 0))
            }
        })
    }
}

impl fmt::Debug for MemOpBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemOpBatch")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
