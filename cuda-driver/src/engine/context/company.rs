//! Calls on the whole context, while another library ("company") may be capturing in it.
//!
//! `cuCtxSynchronize` and `cuCtxRecordEvent` invalidate a capture on any thread, and we can detect
//! a capture only on streams whose handles we know. But the driver also waits for all work when it
//! frees memory, and captures survive that wait.

use std::sync::atomic::Ordering;

use cuda_sys::{CU_STREAM_LEGACY, CUstream, CUstreamCaptureStatus};

use super::core::{Binding, Relaxed};
use super::{Active, Context, ContextCore, Lifespan};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::allocator::is_the_only_context;
use crate::engine::capture::NoCapture;

impl ContextCore {
    /// Whether there has been a sign of another library.
    pub(super) fn has_company(&self) -> bool {
        self.has_company.load(Ordering::Relaxed)
    }

    /// Waits for all work when the context is ending, at which point an `Active` may no longer be
    /// available.
    pub(super) fn wait_until_idle(&self, binding: &Binding) -> Result<()> {
        match self.has_company() {
            true => wait_by_freeing(binding),
            // SAFETY: the context is current.
            false => unsafe { call!(cu_ctx_synchronize()) },
        }
    }
}

impl Context {
    /// Waits for all work in the context, without invalidating any capture.
    pub(crate) fn wait_beside_captures(&self, active: &Active<'_>) -> Result<()> {
        // Without it the wait is only slower.
        let _ = self.extension(|| KeptPinned::new(self, active));
        wait_by_freeing(&active.binding)
    }

    /// Waits for all work when the user has asked for it. Unlike
    /// [`wait_for_all_work`](Self::wait_for_all_work), it avoids waiting by a free where it can,
    /// because a free may wait for other contexts too, whose collectives may be waiting for this
    /// thread.
    pub(crate) fn wait_for_own_work(&self, active: &Active<'_>) -> Result<()> {
        if self.core.has_company() && (is_the_only_context(self) || sees_a_capture(active)?) {
            return self.wait_for_all_work(active);
        }
        // SAFETY: the context is current.
        self.wait_for_all_work_by(|| unsafe { call!(cu_ctx_synchronize()) })
    }

    /// For a call that would invalidate any capture: fails during a capture of ours, like
    /// [`ensure_no_capture`](Self::ensure_no_capture), and during those of another library that we
    /// can see.
    pub(super) fn ensure_no_visible_capture(&self, active: &Active<'_>) -> Result<NoCapture<'_>> {
        let no_capture = self.ensure_no_capture()?;
        if sees_a_capture(active)? {
            let reason = "another library is capturing a stream of this context";
            return Err(Error::Busy { reason });
        }
        Ok(no_capture)
    }
}

/// A byte of pinned memory that lives as long as the context. It makes the driver keep the pages that
/// serve [`wait_by_freeing`], which would otherwise spend a millisecond on pinning them each time.
struct KeptPinned;

impl KeptPinned {
    fn new(context: &Context, active: &Active<'_>) -> Result<Self> {
        let _relaxed = active.relax();
        // SAFETY: the only pointer is the output, and the block is freed once.
        unsafe {
            let block = Handle::new(query!(cu_mem_host_alloc(_, 1, 0))?);
            context.at_end(Lifespan::Context, move || {
                call!(cu_mem_free_host(block.get()))
            });
        }
        Ok(Self)
    }
}

/// The driver does not know which work uses a block, so it waits for all before it frees one.
fn wait_by_freeing(_: &Binding) -> Result<()> {
    let _relaxed = Relaxed::new();
    // SAFETY: the only pointers are the outputs, and the block is freed once.
    unsafe {
        // Host memory comes first, because the device may be full.
        match query!(cu_mem_host_alloc(_, 1, 0)) {
            Ok(block) => call!(cu_mem_free_host(block)),
            Err(_) => query!(cu_mem_alloc(_, 1)).and_then(|block| call!(cu_mem_free(block))),
        }
    }
}

/// Whether one of our streams is being captured, or one that the legacy stream orders.
fn sees_a_capture(active: &Active<'_>) -> Result<bool> {
    if !active.core().has_company() {
        return Ok(false);
    }
    for queue in active.core().own_queues() {
        if queue.with_raw(|active, _| queue.is_in_foreign_capture(active))? == Some(true) {
            return Ok(true);
        }
    }
    // SAFETY: it lives as long as the context.
    unsafe { is_captured(active, CU_STREAM_LEGACY) }
}

/// Synchronizes the streams whose handles we know. A pool releases a block only once the stream
/// that freed it has been synchronized, and [`Context::wait_beside_captures`] does not count as
/// that.
pub(super) fn observe_frees(active: &Active<'_>) -> Result<()> {
    let _relaxed = active.relax();
    // SAFETY: `with_raw` gives a live handle, and the legacy stream lives as long as the context.
    let synchronize = |active: &Active<'_>, stream| unsafe {
        match is_captured(active, stream)? {
            true => Ok(()),
            false => call!(cu_stream_synchronize(stream)),
        }
    };
    for queue in active.core().own_queues() {
        queue.with_raw(synchronize)?;
    }
    synchronize(active, CU_STREAM_LEGACY)
}

/// Whether the stream is being captured. The legacy stream counts as captured while any stream that
/// synchronizes with it is.
///
/// # Safety
/// `stream` is a live stream of the active context.
unsafe fn is_captured(_: &Active<'_>, stream: CUstream) -> Result<bool> {
    let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut status = none;
    // SAFETY: the caller's promise, and the pointer is valid for the write.
    match unsafe { call!(cu_stream_is_capturing(stream, &mut status)) } {
        Err(error) if error.status() == Some(Status::StreamCaptureImplicit) => Ok(true),
        asked => asked.map(|()| status != none),
    }
}
