//! Owned device memory.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Owner, block_len, owns_buffer};
use crate::base::error::{Recoverable, Result};
use crate::engine::allocator;
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// An owned buffer of device or managed memory, from [`Stream::alloc`] and its relatives.
///
/// It dereferences to [`BufferRef`](crate::BufferRef), which has its length and views. Copies,
/// fills and launches are methods of [`Stream`].
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, DeviceBuffer, Stream};
///
/// let stream = Stream::new(&Device::new(0)?.primary_context()?)?;
/// let mut buffer: DeviceBuffer<f32> = stream.alloc_zeroed(4)?;
/// stream.copy_from_host(&mut buffer.slice_mut(..2)?, &[1.0, 2.0])?;
/// assert_eq!(stream.to_vec(&buffer)?, [1.0, 2.0, 0.0, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A buffer may be used on any stream, and dropped on any thread at any time. Dropping never waits,
/// and the memory is reused only after all work that was queued on it has finished.
pub struct DeviceBuffer<T>(pub(crate) Owner<T>);

owns_buffer!(DeviceBuffer, 0);

/// # Allocating
impl Stream {
    /// Allocates `len` elements of device memory, aligned to 256 bytes. The memory is not cleared,
    /// so it may hold earlier data of this process.
    ///
    /// Allocations are cached. If this thread has dropped a buffer of a similar size from this
    /// stream, its memory is reused with no call to the driver.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if the device is full, and
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow) if the size in bytes overflows.
    #[doc(alias("cuMemAlloc", "cuMemAllocFromPoolAsync"))]
    #[inline]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let resource = allocator::allocate(self, block_len::<T>(len)?)?;
        // SAFETY: the block is new, large enough and aligned.
        Ok(DeviceBuffer(unsafe { Owner::new(resource, 0, len) }))
    }

    /// Allocates `len` elements of device memory, and queues a fill with zeros. Its errors are
    /// those of [`alloc`](Self::alloc).
    pub fn alloc_zeroed<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(len)?;
        self.fill(&mut buffer, T::zeroed())?;
        Ok(buffer)
    }

    /// Allocates a device buffer and copies `data` into it. It combines [`alloc`](Self::alloc) and
    /// [`copy_from_host`](Self::copy_from_host), and has the errors of both.
    pub fn alloc_from_host<T: Pod>(&self, data: &[T]) -> Result<DeviceBuffer<T>> {
        let mut buffer = self.alloc(data.len())?;
        self.copy_from_host(&mut buffer, data)?;
        Ok(buffer)
    }
}

/// # Freeing and converting
impl<T: Pod> DeviceBuffer<T> {
    /// Drops the buffer, and returns any error, which `Drop` could only log. The memory goes to the
    /// cache, from which [`Context::trim`](crate::Context::trim) returns it to the driver.
    #[doc(alias("cuMemFree", "cuMemFreeAsync"))]
    pub fn free(self) -> Result<()> {
        self.0.free()
    }

    /// Turns the buffer into one of another element type, with the same bytes. If the size or the
    /// alignment does not suit `U`, the error hands the buffer back.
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
