//! Pinned buffers to and from raw pointers.

use std::sync::Arc;

use bytemuck::Pod;

use super::pinned::freeing;
use super::{Owner, PinnedBuffer, byte_len, device_address};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::status::Status;
use crate::base::sync::unlocked;
use crate::engine::context::Context;
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Allocation, Backing, MemoryKind};

impl<T: Pod> PinnedBuffer<T> {
    /// Takes over an allocation, to free it with `cuMemFreeHost`. On an error it stays the caller's.
    ///
    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), and `host` starts an allocation that nothing else will
    /// use or free.
    pub unsafe fn from_raw(host: *mut T, len: usize, context: Arc<Context>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut buffer = unsafe { Self::borrow_raw(host, len, context) }?;
        if !host.is_null() {
            // SAFETY: the caller's promise.
            buffer.0.sole_allocation()?.backing = unsafe { freeing(host.cast()) };
        }
        Ok(buffer)
    }

    /// Uses pinned or registered memory that somebody else frees, such as a pinned PyTorch tensor.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `host` is null, misaligned or not pinned.
    ///
    /// # Safety
    /// `host` holds `len` initialised elements, pinned in `context`, until the buffer is gone and
    /// our work on it is done. Any other access to them is ordered with ours.
    #[doc(alias = "cuMemHostGetDevicePointer")]
    pub unsafe fn borrow_raw(host: *mut T, len: usize, context: Arc<Context>) -> Result<Self> {
        let bytes = byte_len::<T>(len)?;
        let refusal = || {
            let name = std::any::type_name::<T>();
            Error::invalid(format!(
                "{host:p} is not the address of {len} pinned `{name}`"
            ))
        };
        let _active = context.enter()?;
        let address = match bytes {
            0 => 0,
            _ if host.is_null() || !host.is_aligned() => return Err(refusal()),
            _ => device_address(host.cast()).map_err(|error| match error.status() {
                Some(Status::InvalidValue) => refusal(),
                _ => error,
            })?,
        };
        let allocation = Allocation::new(context.clone(), address, bytes, Backing::Unowned);
        // SAFETY: the extent is the caller's promise, and the alignment was checked.
        unsafe {
            let allocation = allocation.visible_at(MemoryKind::Pinned, host.cast());
            Ok(Self(Owner::new(Arc::new(allocation), 0, len)))
        }
    }

    /// Waits for the work on the buffer, and gives the memory up without freeing it. The pointer
    /// is the host's, and null if nothing was allocated.
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph or texture uses it.
    pub fn into_raw(mut self) -> Result<*mut T, Recoverable<Self>> {
        match self.0.idle_allocation() {
            Ok(allocation) => {
                allocation.backing = Backing::Unowned;
                Ok(allocation.host.get().cast())
            }
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}

impl<T> Owner<T> {
    /// The allocation, after waiting for its work, if nothing else can queue more.
    pub(crate) fn idle_allocation(&mut self) -> Result<&mut Allocation> {
        // First, because a graph could be launched and dropped between the wait and a later check.
        self.sole_allocation()?;
        let allocation = self.span().allocation();
        allocation.claim(Claimant::Transfer, Access::Write)?;
        let allocation = self.sole_allocation()?;
        if unlocked(&mut allocation.record).leaked {
            let reason = "another library's graph uses this memory";
            return Err(Error::Busy { reason });
        }
        Ok(allocation)
    }
}
