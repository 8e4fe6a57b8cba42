//! Pinning memory that the user allocated.

use std::ptr::NonNull;
use std::sync::Arc;

use cuda_sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};

use crate::base::call::Handle;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::status::Status;
use crate::engine::context::{Active, Context, Cost};
use crate::engine::resource::{Backing, MemoryKind, Resource};
use crate::memory::device_address;

/// The start of a registered range, or null for an empty one, which the driver never sees.
#[derive(Clone, Copy)]
pub(super) struct Registration(Handle<*mut u8>);

impl Registration {
    /// Registers `elements` for every context. The allocation does not end the registration.
    ///
    /// # Safety
    /// The elements are plain data, and stay valid until the registration has ended.
    pub(super) unsafe fn new<T>(
        context: &Arc<Context>,
        elements: NonNull<[T]>,
        extra_flags: u32,
    ) -> Result<(Self, Resource)> {
        let active = context.enter_relaxed()?;
        context.collect(&active, Cost::Synchronizing);
        let bytes = elements.len() * size_of::<T>();
        let (host, address) = match bytes {
            0 => (std::ptr::null_mut(), 0),
            _ => {
                let host = elements.as_ptr().cast();
                // SAFETY: the caller's promise.
                (host, unsafe {
                    register(&active, host, bytes, extra_flags)
                }?)
            }
        };

        // SAFETY: the caller's promise.
        let resource = unsafe {
            Resource::host_visible(
                context,
                MemoryKind::Pinned,
                (host, address),
                bytes,
                Backing::Unowned,
            )
        };
        Ok((Self(Handle::new(host)), resource))
    }

    /// # Safety
    /// No work uses the memory, and the registration has not ended.
    pub(super) unsafe fn end(self, active: &Active<'_>) -> Result<()> {
        if self.0.get().is_null() {
            return Ok(());
        }
        let _relaxed = active.relax();
        // SAFETY: the caller's promise.
        unsafe { call!(cu_mem_host_unregister(self.0.get().cast())) }
    }
}

/// Gives the address at which devices see the bytes.
///
/// # Safety
/// The bytes stay valid until their registration has ended.
unsafe fn register(
    active: &Active<'_>,
    host: *mut u8,
    bytes: usize,
    extra_flags: u32,
) -> Result<u64> {
    let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller vouches for the range.
    let attempt = |flags| unsafe { call!(cu_mem_host_register(host.cast(), bytes, flags)) };
    let registered = match attempt(flags | extra_flags) {
        // A device without read-only registration can still take pages that are writable.
        Err(error) if extra_flags != 0 && error.status() == Some(Status::NotSupported) => {
            attempt(flags)
        }
        first => first,
    };
    registered.map_err(|error| match error.status() {
        Some(Status::OutOfMemory) => Error::OutOfHostMemory { requested: bytes },
        Some(Status::NotSupported) => Error::unsupported("registering this host memory"),
        Some(Status::HostMemoryAlreadyRegistered) => {
            Error::invalid("some of this memory is registered already")
        }
        Some(Status::InvalidValue) => Error::invalid(
            "this memory cannot be registered: it is pinned or managed already, or not ordinary memory",
        ),
        _ => error,
    })?;
    device_address(active, host).inspect_err(|_| {
        // SAFETY: just registered, and nothing knows of it.
        log_drop_failure("a registration", unsafe {
            Registration(Handle::new(host)).end(active)
        });
    })
}
