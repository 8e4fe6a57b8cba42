//! Device buffers to and from raw addresses.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{DeviceBuffer, Owner, PinnedBuffer, byte_len};
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::order::Access;
use crate::engine::resource::{Backing, Reach, Resource};
use crate::engine::stream::Stream;

/// # Raw addresses and other libraries' memory
impl<T: Pod> DeviceBuffer<T> {
    /// Takes ownership of a raw allocation, and frees it with `cuMemFree`. After an error the
    /// caller still owns it.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and `address` is the start of an
    /// allocation that nothing else will use or free.
    pub unsafe fn from_raw(address: CUdeviceptr, len: usize, stream: &Stream) -> Result<Self> {
        // SAFETY: the caller's promise; the cleanup runs after all work on the memory.
        unsafe {
            let free = Cleanup::new(Cost::Synchronizing, move |_| call!(cu_mem_free(address)));
            Self::adopt(address, len, stream, free.into())
        }
    }

    /// Uses memory that `owner` keeps alive, such as another library's tensor.
    ///
    /// The owner is dropped once the buffer is gone and the work queued on it has finished, by a
    /// later call that synchronizes or allocates. After an error it is dropped at once.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and the memory stays valid until
    /// `owner` drops.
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

    /// Uses pinned host memory that `owner` keeps alive, given by its host address. The owner is
    /// dropped as in [`from_foreign`](Self::from_foreign).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `host` is null, misaligned or not pinned.
    ///
    /// # Safety
    /// The requirements of [`PinnedBuffer::borrow_raw`] apply, and the memory stays valid until
    /// `owner` drops.
    pub unsafe fn from_foreign_pinned(
        host: *mut T,
        len: usize,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let release = Cleanup::dropping(owner);
        // SAFETY: the caller's promise.
        unsafe {
            let pinned = PinnedBuffer::borrow_raw(host, len, stream.context().clone())?;
            let resource = Arc::into_inner(pinned.0.into_resource()).expect("it is new");
            Self::adopt_resource(resource, len, stream, release.into())
        }
    }

    /// Uses memory that other code owns, and never frees it. Work on the buffer runs after the work
    /// that is now queued on `stream`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a null or misaligned address.
    ///
    /// # Safety
    /// `address` points to `len` elements that the stream's context can address, and they stay
    /// valid until the work queued on the buffer has finished. The caller orders any other access
    /// to them with that work, including access through another buffer.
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
        let resource = Self::describe(address, len, stream.context())?;
        // SAFETY: the caller's promise.
        unsafe { Self::adopt_resource(resource, len, stream, backing) }
    }

    /// A resource for `len` elements at `address`, which owns nothing.
    pub(super) fn describe(
        address: CUdeviceptr,
        len: usize,
        context: &Arc<Context>,
    ) -> Result<Resource> {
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
        Ok(Resource::device_memory(
            context,
            address,
            bytes,
            reach,
            Backing::Unowned,
        ))
    }

    /// On an error `backing` is dropped without running.
    ///
    /// # Safety
    /// As [`adopt`](Self::adopt), for a resource that holds `len` aligned elements and owns nothing.
    unsafe fn adopt_resource(
        resource: Resource,
        len: usize,
        stream: &Stream,
        backing: Backing,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut owner = unsafe { Owner::new(Arc::new(resource), 0, len) };
        // Before the submission, in which another library's graph may take a reference.
        owner.sole_resource()?.set_backing(backing);
        let usage = owner.span().usage(Access::Write);
        if let Err(error) = stream.uncaptured().submit(&[usage], |_| Ok(())) {
            match owner.sole_resource() {
                Ok(resource) => drop(resource.take_backing()),
                Err(_) => owner.span().resource().history().is_leaked = true,
            }
            return Err(error);
        }
        Ok(Self(owner))
    }

    /// Gives the memory to another library, without blocking the host. `stream` waits for all work
    /// on the buffer. The library then frees the memory with `cuMemFree`, or with `cuMemFreeAsync`
    /// on that stream.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it is a whole allocation from [`Stream::alloc`] or a pool,
    /// in the stream's context. [`Error::Busy`] while a graph, texture or export uses it, and
    /// [`Error::Capturing`] during a capture.
    pub fn hand_over(mut self, stream: &Stream) -> Result<CUdeviceptr, Recoverable<Self>> {
        match self.disown_on(stream) {
            Ok(()) => Ok(self.as_raw()),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }

    fn disown_on(&mut self, stream: &Stream) -> Result<()> {
        let active = stream.context().enter()?;
        stream.refuse_capture(&active, "handing memory over")?;
        let address = self.as_raw();
        let resource = self.0.sole_resource()?;
        stream.context().ensure_owns(resource.context())?;
        if resource.block().is_none() || resource.address() != address {
            return Err(Error::invalid(
                "only a whole allocation of this library can be handed over; copy the elements into one",
            ));
        }
        let history = resource.history_mut();
        if history.is_leaked || history.has_untracked_work {
            // No stream can be made to wait for that work.
            return self.0.idle_resource().map(Resource::disown);
        }
        // A submission would leave out the work of second handles, which only a release waits for.
        for work in history.unfinished(Access::Write) {
            if !work.is_on(stream.queue()) {
                // SAFETY: the stream is alive during a call on it, and its context is active.
                unsafe { work.block(&active, stream.queue().raw()) }?;
            }
        }
        self.0.sole_resource().map(Resource::disown)
    }

    /// Waits for the work on the buffer, then gives up ownership and returns the address. To free
    /// memory that came from [`Stream::alloc`], call `cuMemFree` or pass it to
    /// [`from_raw`](Self::from_raw).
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
