//! Buffers from a pool.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{MemoryPool, ensure_supported};
use crate::base::error::{Error, Result};
use crate::base::sync::lock;
use crate::engine::context::{Context, Relaxed, Scope};
use crate::engine::order::Access;
use crate::engine::resource::{Allocation, Backing, Origin};
use crate::engine::stream::Stream;
use crate::memory::{DeviceBuffer, block_len};

/// A buffer from `pool`, or else from the device's current pool.
pub(crate) fn allocate<T: Pod>(
    stream: &Stream,
    pool: Option<&MemoryPool>,
    len: usize,
) -> Result<DeviceBuffer<T>> {
    let (context, bytes) = (stream.context(), block_len::<T>(len)?);
    let (_active, _relaxed) = (context.enter()?, Relaxed::new());
    pool.map_or_else(
        || ensure_supported(context),
        |pool| pool.ensure_serves(stream),
    )?;
    if pool.is_some_and(MemoryPool::is_imported) {
        return Err(Error::invalid(
            "only the process that made a pool can allocate from it",
        ));
    }
    stream.timeline().refuse_capture("allocating from a pool")?;
    let raw = stream.timeline().raw();
    // SAFETY: the pool and the stream are alive, and the new block is ours alone, long enough and aligned.
    let mut buffer = unsafe {
        let block = if bytes == 0 {
            Allocation::new(context.clone(), 0, 0, Backing::Unowned)
                .with_origin(Origin::Pool(pool.cloned()))
        } else {
            let address = context.retry_after_trim(bytes, || match pool {
                Some(pool) => query!(cu_mem_alloc_from_pool_async(_, bytes, pool.as_raw(), raw)),
                None => query!(cu_mem_alloc_async(_, bytes, raw)),
            })?;
            Allocation::pooled(context, pool, address, bytes)
        };
        DeviceBuffer::from_allocation(block, len)
    };
    stream
        .submit(&mut [buffer.span.usage(Access::Write)], |_| Ok(()))
        .inspect_err(|_| {
            // Nothing says when the pool's allocation is complete, so it cannot be freed.
            lock(&buffer.span.allocation().record).leaked = true;
        })?;
    if pool.is_some_and(MemoryPool::is_shareable) {
        buffer.clear_block(stream)?;
    }
    Ok(buffer)
}

impl Allocation {
    /// A block that is freed in stream order, or when the context ends.
    ///
    /// # Safety
    /// `address` starts a block of `pool` that nothing else frees. It came from a call inside
    /// [`Context::retry_after_trim`], which also starts the allocator that will free it.
    pub(crate) unsafe fn pooled(
        context: &Arc<Context>,
        pool: Option<&MemoryPool>,
        address: CUdeviceptr,
        bytes: usize,
    ) -> Self {
        let accounted = context.allocator.account(bytes);
        let remnant = context.at_end(Scope::Process, move || {
            drop(accounted);
            // SAFETY: once the context has ended, no handle can use or free the block.
            unsafe { call!(cu_mem_free(address)) }
        });
        Self::new(context.clone(), address, bytes, Backing::OtherPool(remnant))
            .with_origin(Origin::Pool(pool.cloned()))
    }
}
