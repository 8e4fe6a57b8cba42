//! Borrowed slices that are registered for the length of a closure.

use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CU_MEMHOSTREGISTER_READ_ONLY;

use super::registration::Registration;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::process;
use crate::engine::context::{Context, Hold};
use crate::engine::order::Use;
use crate::memory::{BufferRef, Owner};

/// # Pinning a borrowed slice
impl Context {
    /// Pins `data` where it is while `f` runs, and gives `f` a buffer that device work can read and
    /// write.
    ///
    /// The call returns only once all work on the buffer has finished, even if `f` panics. A graph
    /// or texture that was made from the buffer returns an error if it is used later.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let context = cuda_driver::Device::new(0)?.primary_context()?;
    /// let stream = context.shared_stream()?;
    /// let device = stream.alloc_from_host(&[1u8, 2, 3])?;
    ///
    /// let mut data = [0; 3];
    /// context.with_registered_mut(&mut data, |host| stream.copy(host, &device))??;
    /// assert_eq!(data, [1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`register`](Self::register), and [`Error::Busy`] during a capture in this context.
    #[doc(alias("cuMemHostRegister", "cuMemHostUnregister"))]
    pub fn with_registered_mut<T: Pod, R>(
        self: &Arc<Self>,
        data: &mut [T],
        f: impl FnOnce(&mut BufferRef<T>) -> R,
    ) -> Result<R> {
        // SAFETY: the scope ends before the borrow, since it never leaves this frame.
        let mut scope = unsafe { ScopedSlice::open(self, data.into(), 0) }?;
        let value = f(BufferRef::from_span_mut(scope.buffer.span_mut()));
        scope.close().map(|()| value)
    }

    /// Pins `data` where it is while `f` runs, for device work that only reads it. It waits and
    /// fails like [`with_registered_mut`](Self::with_registered_mut). If the device supports it,
    /// the pages may be read-only, like those of a mapped file.
    #[doc(alias("cuMemHostRegister", "cuMemHostUnregister"))]
    pub fn with_registered<T: Pod, R>(
        self: &Arc<Self>,
        data: &[T],
        f: impl FnOnce(&BufferRef<T>) -> R,
    ) -> Result<R> {
        // SAFETY: the scope ends before the borrow, and a shared buffer cannot be written.
        let mut scope =
            unsafe { ScopedSlice::open(self, data.into(), CU_MEMHOSTREGISTER_READ_ONLY) }?;
        let value = f(BufferRef::from_span(scope.buffer.span()));
        scope.close().map(|()| value)
    }
}

struct ScopedSlice<T> {
    buffer: Owner<T>,
    /// `None` once closed.
    registration: Option<Registration>,
    _hold: Hold,
}

impl<T: Pod> ScopedSlice<T> {
    /// # Safety
    /// The elements are borrowed until the scope is closed or dropped.
    unsafe fn open(context: &Arc<Context>, elements: NonNull<[T]>, flags: u32) -> Result<Self> {
        let _hold = context.core.hold()?;
        // A graph that used the slice could never run.
        if context.is_capturing() {
            let reason = "a graph capture is in progress in this context";
            return Err(Error::Busy { reason });
        }
        // SAFETY: the caller's promise.
        let (registration, resource) = unsafe { Registration::new(context, elements, flags) }?;

        Ok(Self {
            // SAFETY: the allocation is those elements, and is revoked when their borrow ends.
            buffer: unsafe { Owner::new(Arc::new(resource.scoped()), 0, elements.len()) },
            registration: Some(registration),
            _hold,
        })
    }
}

impl<T> ScopedSlice<T> {
    fn close(&mut self) -> Result<()> {
        let Some(registration) = self.registration.take() else {
            return Ok(());
        };
        process::ensure_callable()?;
        let resource = self.buffer.span().resource();
        // Borrowed memory cannot be leaked, so no failure may skip a later step.
        let waited = resource.revoke().iter().try_for_each(Use::synchronize);
        let active = resource.context().enter()?;
        if waited.is_err() {
            // SAFETY: the context is current. If this fails too, a fault has stopped the work.
            let _ = unsafe { call!(cu_ctx_synchronize()) };
            let _ = resource.context().peer_work.synchronize();
        }
        // SAFETY: the work is over, and no more can be queued.
        waited.and(unsafe { registration.end(&active) })
    }
}

impl<T> Drop for ScopedSlice<T> {
    fn drop(&mut self) {
        log_drop_failure("a registered slice", self.close());
    }
}
