//! The host's access to memory that devices also use.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::{fmt, slice};

use bytemuck::Pod;

use super::BufferRef;
use crate::base::error::{Error, Result};
use crate::engine::order::Access;
use crate::memory::HostClaim;

/// A buffer's elements as a slice, from [`BufferRef::read`]. While the guard lives, queuing work
/// that writes the allocation returns [`Error::Busy`], and so does a reset.
pub struct ReadGuard<'a, T> {
    buffer: &'a BufferRef<T>,
    _claim: HostClaim,
}

/// A buffer's elements as a mutable slice, from [`BufferRef::write`]. While the guard lives, any
/// other use of the allocation returns [`Error::Busy`], and so does a reset.
pub struct WriteGuard<'a, T> {
    buffer: &'a mut BufferRef<T>,
    _claim: HostClaim,
}

/// # Reading and writing on the host
impl<T: Pod> BufferRef<T> {
    /// Waits for queued writes to the buffer, and returns its elements as a slice. The memory must
    /// be pinned or managed.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for device memory; [`Error::Busy`] while another part of the
    /// allocation has a [`WriteGuard`].
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        let _claim = self.claim_for_host(Access::Read)?;
        Ok(ReadGuard {
            buffer: self,
            _claim,
        })
    }

    /// Waits for all queued work on the buffer, and returns its elements as a mutable slice. The
    /// memory must be pinned or managed.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for device memory; [`Error::Busy`] while another part of the
    /// allocation has a guard.
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        let _claim = self.claim_for_host(Access::Write)?;
        Ok(WriteGuard {
            buffer: self,
            _claim,
        })
    }

    /// The host address of the first element, or `None` for device memory. Unlike
    /// [`read`](Self::read) and [`write`](Self::write), it neither waits for queued work nor keeps
    /// new work away.
    pub fn as_host_ptr(&self) -> Option<*mut T> {
        let is_visible = self.span.resource().is_host_visible();
        is_visible.then(|| self.first_on_host())
    }

    fn claim_for_host(&self, access: Access) -> Result<HostClaim> {
        let resource = self.span.resource();
        if !resource.is_host_visible() {
            return Err(Error::invalid(
                "the host cannot access device memory; copy it instead",
            ));
        }
        resource.claim_for_host(access)
    }

    fn first_on_host(&self) -> *mut T {
        if self.bytes() == 0 {
            return NonNull::dangling().as_ptr();
        }
        self.span
            .resource()
            .host()
            .wrapping_add(self.span.offset())
            .cast()
    }
}

macro_rules! guard {
    ($name:ident) => {
        impl<T: Pod> Deref for $name<'_, T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                // SAFETY: the span is aligned and initialised, any bytes are a valid `T`, and the
                // claim keeps writers and resets away.
                unsafe { slice::from_raw_parts(self.buffer.first_on_host(), self.buffer.len()) }
            }
        }

        impl<T: Pod + fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

guard!(ReadGuard);
guard!(WriteGuard);

impl<T: Pod> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the claim keeps readers away too.
        unsafe { slice::from_raw_parts_mut(self.buffer.first_on_host(), self.buffer.len()) }
    }
}
