//! Contexts to and from raw handles.

use std::ptr;
use std::sync::Arc;

use cuda_sys::{CU_STREAM_PER_THREAD, CUcontext, CUstream, Export};

use super::Context;
use super::core::Binding;
use crate::base::call::{Handle, Ownership, available};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::process;
use crate::device::Device;

/// # Raw handles
impl Context {
    /// The raw handle, valid while this context lives and is not reset.
    pub fn as_raw(&self) -> CUcontext {
        self.core.raw.get()
    }

    /// Takes ownership of a raw context, and destroys it on drop. A primary context is shared
    /// instead, and not destroyed.
    ///
    /// # Safety
    /// `raw` is a live context that nothing else will destroy.
    pub unsafe fn from_raw(raw: CUcontext) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(raw, Ownership::Owned) }
    }

    /// Uses another library's context, and never destroys it.
    ///
    /// # Safety
    /// `raw` is a context that stays alive until every handle made from the result has dropped.
    #[doc(alias = "cuCtxGetDevice")]
    pub unsafe fn borrow_raw(raw: CUcontext) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        unsafe { Self::adopt(raw, Ownership::Borrowed) }
    }

    /// Finds the context of another library's stream, which
    /// [`Stream::borrow_raw`](crate::Stream::borrow_raw) needs. For a default stream this is the
    /// thread's current context, and for the stream of a [green context](crate::green) it is the
    /// primary context.
    ///
    /// # Safety
    /// `stream` is a live stream, and its context stays alive until every handle made from the
    /// result has dropped.
    #[doc(alias = "cuStreamGetCtx")]
    pub unsafe fn of_raw_stream(stream: CUstream) -> Result<Arc<Self>> {
        process::start()?;
        let (mut raw, mut green) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller's promise, and both pointers are valid for the writes.
        unsafe {
            call!(cu_stream_get_ctx(stream, &mut raw))?;
            if available(Export::cu_stream_get_green_ctx) && stream != CU_STREAM_PER_THREAD {
                call!(cu_stream_get_green_ctx(stream, &mut green))?;
            }
            if green.is_null() {
                return Self::borrow_raw(raw);
            }
            device_of(raw)?.primary_context()
        }
    }

    /// Gives up ownership and returns the raw handle, without destroying the context.
    ///
    /// # Errors
    /// [`Error::Busy`] if another handle refers to it, as one always does to a primary context.
    pub fn into_raw(self: Arc<Self>) -> Result<CUcontext, Recoverable<Arc<Self>>> {
        let reason = "other handles still refer to the context";
        let mut context = Arc::try_unwrap(self)
            .map_err(|context| Recoverable::new(Error::Busy { reason }, context))?;
        context.ownership = Ownership::Borrowed;
        Ok(context.as_raw())
    }

    /// # Safety
    /// `raw` is null or a live context, which outlives the result.
    unsafe fn adopt(raw: CUcontext, ownership: Ownership) -> Result<Arc<Self>> {
        process::start()?;
        let raw = Handle::non_null(raw, "context")?;
        // SAFETY: the caller promises a live context.
        let device = unsafe { device_of(raw.get()) }?;
        // One primary context must have one gate, or a reset would miss this handle.
        if device.is_primary_context_active()? {
            let primary = device.retain_primary()?;
            // SAFETY: the retain of the line above, used only for the comparison.
            unsafe { device.release_primary() }?;
            if primary == raw {
                return device.primary_context();
            }
        }
        let context = Self::assemble(raw, device, ownership, false);
        context.core.note_company();
        Ok(context)
    }
}

/// # Safety
/// `context` is alive.
unsafe fn device_of(context: CUcontext) -> Result<Device> {
    // SAFETY: the caller's promise, and the only pointer is the output.
    unsafe {
        let _binding = Binding::new(context, false)?;
        Device::from_raw(query!(cu_ctx_get_device(_))?)
    }
}
