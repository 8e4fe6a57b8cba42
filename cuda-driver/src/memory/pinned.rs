//! Owned host memory that devices can reach.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};

use super::{Allocation, Backing, MemoryKind, Owner, byte_len, owns_buffer};
use crate::call::Handle;
use crate::context::{Cleanup, Cost, Relaxed};
use crate::{Context, Error, Result, Status, allocator};

/// Elements of page-locked host memory. It dereferences to [`BufferRef`](crate::BufferRef).
///
/// [`Stream::copy`](crate::Stream::copy) to and from it returns at once and runs at the bus's full
/// rate. The host gets at the elements through [`read`](crate::BufferRef::read) and
/// [`write`](crate::BufferRef::write), which wait for those copies.
///
/// Freeing it makes the driver wait for the device, so dropping leaves that to the next
/// [`Context::synchronize`], [`Context::trim`] or pinned allocation.
///
/// ```
/// # cuda_emulator::install()?;
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
///
/// let mut host = context.alloc_pinned::<u32>(3)?;
/// let device = stream.alloc_from_host(&[7, 8, 9])?;
/// stream.copy(&mut host, &device)?;
/// assert_eq!(*host.read()?, [7, 8, 9]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct PinnedBuffer<T>(Owner<T>);

owns_buffer!(PinnedBuffer, 0);

impl Context {
    /// Allocates `len` zeroed elements that every context can use, and that the host reads as fast
    /// as a `Vec`. Pinning is slow, so keep the buffer.
    ///
    /// # Errors
    /// [`Error::OutOfHostMemory`] or [`Error::SizeOverflow`].
    #[doc(alias("cuMemHostAlloc", "cuMemFreeHost"))]
    pub fn alloc_pinned<T: Pod>(self: &Arc<Self>, len: usize) -> Result<PinnedBuffer<T>> {
        if align_of::<T>() > allocator::ALIGNMENT {
            return Err(Error::invalid(
                "elements cannot need an alignment above 256 bytes",
            ));
        }
        let bytes = byte_len::<T>(len)?;
        let _active = self.enter()?;
        self.collect(Cost::Synchronizing);
        let (host, backing) = if bytes == 0 {
            (std::ptr::null_mut(), Backing::Unowned)
        } else {
            let host = pin(bytes)?;
            // SAFETY: the cleanup runs once, after all work and guards.
            let free = move || unsafe { call!(cu_mem_free_host(host.get().cast())) };
            // SAFETY: the block is new and `bytes` long.
            unsafe { host.get().write_bytes(0, bytes) };
            (host.get(), Cleanup::new(Cost::Synchronizing, free).into())
        };
        // With unified addressing, cacheable pinned memory has one address on host and device.
        let allocation = Allocation::new(self.clone(), host as u64, bytes, backing);
        // SAFETY: the block is new, zeroed, large enough and aligned.
        unsafe {
            let allocation = Arc::new(allocation.visible_at(MemoryKind::Pinned, host));
            Ok(PinnedBuffer(Owner::new(allocation, 0, len)))
        }
    }
}

/// Allocates pinned bytes that every context can use. A context must be active.
pub(crate) fn pin(bytes: usize) -> Result<Handle<*mut u8>> {
    let _relaxed = Relaxed::new();
    let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: the only pointer is the output.
    match unsafe { query!(cu_mem_host_alloc(_, bytes, flags)) } {
        Err(error) if error.status() == Some(Status::OutOfMemory) => {
            Err(Error::OutOfHostMemory { requested: bytes })
        }
        host => Handle::non_null(host?.cast(), "pinned memory"),
    }
}
