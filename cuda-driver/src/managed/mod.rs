//! Managed memory, which the driver moves to whichever side uses it.
//!
//! [`Context::alloc_managed`] returns a [`DeviceBuffer`] that kernels use like any other, and that
//! the host reaches through [`read`](BufferRef::read) and [`write`](BufferRef::write).
//! [`Stream::prefetch`](crate::Stream::prefetch) and [`BufferRef::advise`] are hints, which change
//! only how fast that is.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::Device;
//! use cuda_driver::managed::Location;
//!
//! let device = Device::new(0)?;
//! let context = device.primary_context()?;
//! let stream = context.shared_stream()?;
//!
//! let mut values = context.alloc_managed::<u32>(4)?;
//! values.write()?[0] = 1;
//! stream.prefetch(&values, Location::Device(device))?;
//! stream.fill(&mut values.slice_mut(2..)?, 7)?;
//! assert_eq!(*values.read()?, [1, 0, 7, 7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Devices without concurrent access
//!
//! On a device without [`CONCURRENT_MANAGED_ACCESS`](attribute::CONCURRENT_MANAGED_ACCESS), as on
//! Windows and Jetson, the host crashes if it touches managed memory while any kernel runs. To
//! prevent that, the guards from `read` and `write` take the allocation away from the devices for
//! as long as they live. Even a read guard then excludes all other use of it. This has been tested
//! only on the emulator.

mod advice;
mod location;
mod migration;
mod placement;
mod range;

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUmemAttach_flags;

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::device::attribute;
use crate::engine::context::{Active, Cleanup, Context, Cost};
use crate::engine::resource::{Backing, MemoryKind, Resource};
use crate::memory::{BufferRef, DeviceBuffer, block_len};

pub(crate) use placement::{HostSupport, Placement};

pub use advice::{Advice, Attachment};
pub use location::Location;
pub use range::RangeInfo;

/// # Allocating managed memory
impl Context {
    /// Allocates `len` zeroed elements of [managed memory](crate::managed), which every context can
    /// use. They start on the host, and [`memory_status`](Self::memory_status) does not count them.
    ///
    /// The driver waits for the device when it frees managed memory. So dropping the buffer does
    /// not free it at once: the next [`synchronize`](Self::synchronize), [`trim`](Self::trim) or
    /// managed allocation does that.
    ///
    /// # Errors
    /// [`Error::Unsupported`], [`Error::OutOfHostMemory`] or [`Error::SizeOverflow`].
    #[doc(alias = "cuMemAllocManaged")]
    pub fn alloc_managed<T: Pod>(self: &Arc<Self>, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = block_len::<T>(len)?;
        let active = self.enter_relaxed()?;
        self.device()
            .require(attribute::MANAGED_MEMORY, "managed memory")?;
        self.collect(&active, Cost::Synchronizing);

        let (address, backing) = if bytes == 0 {
            (0, Backing::Unowned)
        } else {
            allocate(&active, bytes)?
        };

        // SAFETY: the block is new, large enough and aligned, has one address on both sides, and is
        // zeroed before anyone else sees it.
        let buffer = unsafe {
            DeviceBuffer::from_resource(
                Resource::host_visible(
                    self,
                    MemoryKind::Managed,
                    (address as *mut u8, address),
                    bytes,
                    backing,
                ),
                len,
            )
        };
        if bytes != 0 {
            let _claim = buffer
                .span
                .resource()
                .claim_for_host(crate::engine::order::Access::Write)?;
            // SAFETY: the block is this long, and the claim lets the host write it.
            unsafe { (address as *mut u8).write_bytes(0, bytes) };
        }
        Ok(buffer)
    }
}

fn allocate(_: &Active<'_>, bytes: usize) -> Result<(u64, Backing)> {
    let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0;
    // SAFETY: the only pointer is the output.
    let address = match unsafe { query!(cu_mem_alloc_managed(_, bytes, flags)) } {
        Err(error) if error.status() == Some(Status::OutOfMemory) => {
            return Err(Error::OutOfHostMemory { requested: bytes });
        }
        address => address?,
    };
    // SAFETY: the cleanup runs once, after all work and guards.
    let free = Cleanup::new(Cost::Synchronizing, move |_| unsafe {
        call!(cu_mem_free(address))
    });
    Ok((address, free.into()))
}

impl<T> BufferRef<T> {
    fn ensure_managed(&self, what: &str) -> Result<()> {
        match self.kind() {
            MemoryKind::Managed => Ok(()),
            kind => Err(Error::invalid(format!(
                "{what} needs managed memory, and this is {kind:?} memory"
            ))),
        }
    }
}
