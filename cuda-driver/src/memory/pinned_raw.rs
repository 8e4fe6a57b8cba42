//! Pinned buffers to and from raw pointers.

use std::sync::Arc;

use bytemuck::Pod;

use super::pinned::freeing;
use super::{Owner, PinnedBuffer, byte_len, device_address};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Backing, MemoryKind, Resource};

/// # Raw pointers
impl<T: Pod> PinnedBuffer<T> {
    /// Takes ownership of a raw pinned allocation, and frees it with `cuMemFreeHost`. After an
    /// error the caller still owns it.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and `host` is the start of an
    /// allocation that nothing else will use or free.
    pub unsafe fn from_raw(host: *mut T, len: usize, context: Arc<Context>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut buffer = unsafe { Self::borrow_raw(host, len, context) }?;
        if !host.is_null() {
            // SAFETY: the caller's promise.
            buffer
                .0
                .sole_resource()?
                .set_backing(unsafe { freeing(host.cast()) });
        }
        Ok(buffer)
    }

    /// Uses pinned or registered memory that other code owns, such as a pinned PyTorch tensor, and
    /// never frees it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `host` is null, misaligned or not pinned.
    ///
    /// # Safety
    /// `host` points to `len` initialised elements that are pinned in `context`. They stay so until
    /// the buffer is dropped and the work queued on it has finished. The caller orders any other
    /// access to them with that work.
    #[doc(alias = "cuMemHostGetDevicePointer")]
    pub unsafe fn borrow_raw(host: *mut T, len: usize, context: Arc<Context>) -> Result<Self> {
        let bytes = byte_len::<T>(len)?;
        let refusal = || {
            let name = std::any::type_name::<T>();
            Error::invalid(format!(
                "{host:p} is not the address of {len} pinned `{name}`"
            ))
        };
        let active = context.enter()?;
        let address = match bytes {
            0 => 0,
            _ if host.is_null() || !host.is_aligned() => return Err(refusal()),
            _ => device_address(&active, host.cast()).map_err(|error| match error.status() {
                Some(Status::InvalidValue) => refusal(),
                _ => error,
            })?,
        };

        // SAFETY: the extent is the caller's promise, and the alignment was checked.
        unsafe {
            let resource = Resource::host_visible(
                &context,
                MemoryKind::Pinned,
                (host.cast(), address),
                bytes,
                Backing::Unowned,
            );
            Ok(Self(Owner::new(Arc::new(resource), 0, len)))
        }
    }

    /// Waits for the work on the buffer, then gives up ownership and returns the host pointer. The
    /// pointer is null if nothing was allocated.
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph or texture uses it.
    pub fn into_raw(mut self) -> Result<*mut T, Recoverable<Self>> {
        match self.0.idle_resource() {
            Ok(resource) => {
                resource.take_backing();
                Ok(resource.host().cast())
            }
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}

impl<T> Owner<T> {
    /// The resource, after waiting for its work, if nothing else can queue more.
    pub(crate) fn idle_resource(&mut self) -> Result<&mut Resource> {
        // First, because a graph could be launched and dropped between the wait and a later check.
        if self.sole_resource()?.is_part() {
            let reason = "this buffer is a part of an allocation, or a second handle to one";
            return Err(Error::Busy { reason });
        }
        let resource = self.span().resource();
        resource.claim(Claimant::Call, Access::Write)?;
        if resource.history().has_untracked_work {
            let context = resource.context();
            context.wait_beside_captures(&context.enter()?)?;
        }
        let resource = self.sole_resource()?;
        if resource.history_mut().is_leaked {
            let reason = "another library's graph uses this memory";
            return Err(Error::Busy { reason });
        }
        Ok(resource)
    }
}
