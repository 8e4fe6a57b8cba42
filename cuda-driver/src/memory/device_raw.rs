//! Device buffers to and from raw addresses.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{DeviceBuffer, Owner, byte_len};
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::{Cleanup, Cost};
use crate::engine::order::Access;
use crate::engine::resource::{Backing, Reach, Resource};
use crate::engine::stream::Stream;

impl<T: Pod> DeviceBuffer<T> {
    /// Takes over an allocation, to free it with `cuMemFree`. On an error it stays the caller's.
    ///
    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), and `address` starts an allocation that nothing else
    /// will use or free.
    pub unsafe fn from_raw(address: CUdeviceptr, len: usize, stream: &Stream) -> Result<Self> {
        // SAFETY: the caller's promise; the cleanup runs after all work on the memory.
        unsafe {
            let free = Cleanup::new(Cost::Synchronizing, move |_| call!(cu_mem_free(address)));
            Self::adopt(address, len, stream, free.into())
        }
    }

    /// Uses memory that `owner` keeps alive, such as another library's tensor. The owner is dropped
    /// once the buffer is gone and our work on it is done, by a later call that synchronizes or
    /// allocates. On an error it is dropped at once.
    ///
    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), with the memory valid until `owner` drops.
    pub unsafe fn from_foreign(
        address: CUdeviceptr,
        len: usize,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let release = Cleanup::dropping(owner);
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(address, len, stream, release.into()) }
    }

    /// Uses memory that somebody else frees. Our work on it comes after what `stream` holds now.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a null or misaligned address.
    ///
    /// # Safety
    /// `address` holds `len` elements that the stream's context can reach, until our work on them
    /// is done. Any other access to them, also through another buffer, is ordered with ours.
    pub unsafe fn borrow_raw(address: CUdeviceptr, len: usize, stream: &Stream) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(address, len, stream, Backing::Unowned) }
    }

    /// # Safety
    /// As [`borrow_raw`](Self::borrow_raw), with the memory valid until `backing` releases it.
    pub(crate) unsafe fn adopt(
        address: CUdeviceptr,
        len: usize,
        stream: &Stream,
        backing: Backing,
    ) -> Result<Self> {
        let bytes = byte_len::<T>(len)?;
        let fits = address != 0 && address.checked_add(bytes as u64).is_some();
        if bytes != 0 && !(fits && address.is_multiple_of(align_of::<T>() as u64)) {
            let name = std::any::type_name::<T>();
            return Err(Error::invalid(format!(
                "{address:#x} cannot be the address of {len} `{name}`"
            )));
        }
        let reach = if bytes == 0 {
            Reach::Everywhere
        } else {
            Reach::OwnContext
        };
        let resource =
            Resource::device_memory(stream.context(), address, bytes, reach, Backing::Unowned);
        // SAFETY: the extent is the caller's promise, and the alignment was checked.
        let mut owner = unsafe { Owner::new(Arc::new(resource), 0, len) };
        stream
            .uncaptured()
            .submit(&[owner.span().usage(Access::Write)], |_| Ok(()))?;
        owner.sole_resource()?.set_backing(backing);
        Ok(Self(owner))
    }

    /// Waits for the work on the buffer, and gives the memory up without freeing it. Memory from
    /// [`Stream::alloc`] is then freed with `cuMemFree`, or by [`from_raw`](Self::from_raw).
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph, texture or export uses it.
    pub fn into_raw(mut self) -> Result<CUdeviceptr, Recoverable<Self>> {
        match self.0.idle_resource().map(Resource::disown) {
            Ok(()) => Ok(self.as_raw()),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}
