//! Owned device memory.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Owner, block_len, owns_buffer};
use crate::base::error::{Recoverable, Result};
use crate::engine::allocator;
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Elements of device or managed memory, from [`Stream::alloc`] or [`Stream::alloc_with`]. It
/// dereferences to [`BufferRef`](crate::BufferRef).
///
/// It may be used on any stream and dropped on any thread, at any time: dropping never waits, and
/// the memory is reused only after all work that was queued on it.
pub struct DeviceBuffer<T>(pub(crate) Owner<T>);

owns_buffer!(DeviceBuffer, 0);

impl Stream {
    /// Allocates `len` elements that hold arbitrary bytes, at an address aligned to 256 bytes.
    ///
    /// A size that this thread has dropped on this stream comes from a free list, with no call to
    /// the driver.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) or
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow).
    #[doc(alias("cuMemAlloc", "cuMemAllocFromPoolAsync"))]
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let resource = allocator::allocate(self, block_len::<T>(len)?)?;
        // SAFETY: the block is new, large enough and aligned.
        Ok(DeviceBuffer(unsafe { Owner::new(resource, 0, len) }))
    }

    /// As [`alloc`](Self::alloc), with every byte zero.
    pub fn alloc_zeroed<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// As [`alloc`](Self::alloc), then [`copy_from_host`](Self::copy_from_host).
    pub fn alloc_from_host<T: Pod>(&self, data: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(data.len())?;
        self.copy_from_host(&mut buffer, data)?;
        Ok(buffer)
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Drops the buffer, and reports the error that `Drop` could only log. The memory goes to the
    /// cache, and [`Context::trim`](crate::Context::trim) gives that to the driver.
    #[doc(alias("cuMemFree", "cuMemFreeAsync"))]
    pub fn free(self) -> Result<()> {
        self.0.free()
    }

    /// As [`reinterpret`](crate::BufferRef::reinterpret), keeping ownership.
    pub fn into_reinterpreted<U: Pod>(self) -> Result<DeviceBuffer<U>, Recoverable<Self>> {
        let cast = self.0.cast().map(DeviceBuffer);
        cast.map_err(|(error, owner)| Recoverable::new(error, Self(owner)))
    }

    /// # Safety
    /// The allocation is new, and `len` elements fit at its start, which is aligned.
    pub(crate) unsafe fn from_resource(resource: Resource, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Owner::new(Arc::new(resource), 0, len) })
    }

    /// Zeroes the whole block, also beyond the elements, so that no export shows what it held.
    pub(crate) fn clear_block(&mut self, stream: &Stream) -> Result<()> {
        let resource = self.0.span().resource();
        // SAFETY: the owner covers the block, shares its history, and ends within this borrow.
        let mut whole = DeviceBuffer(unsafe { Owner::new(resource.clone(), 0, resource.bytes()) });
        stream.fill(&mut whole, 0u8)
    }
}
