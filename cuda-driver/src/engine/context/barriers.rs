//! Ordering that covers a whole context.

use cuda_sys::CUflushGPUDirectRDMAWritesTarget as Target;

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::device::FlushScope;
use crate::engine::context::Context;
use crate::engine::event::Event;

/// # Barriers across all streams
impl Context {
    /// Records `event` after the work that is now queued on all the context's streams. Needs CUDA
    /// 12.5.
    ///
    /// If another library is capturing one of its own streams, this crate cannot detect that, and
    /// both this call and [`wait`](Self::wait) invalidate the capture.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the event belongs to another context; [`Error::Busy`] during a
    /// graph capture.
    #[doc(alias = "cuCtxRecordEvent")]
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the context and the event are alive.
        self.record_with(event, || unsafe {
            call!(cu_ctx_record_event(self.as_raw(), event.as_raw()))
        })
    }

    /// Makes later work on all the context's streams wait for `event`, as it was last recorded. The
    /// event may belong to any context, and the host does not wait. Needs CUDA 12.5.
    ///
    /// # Errors
    /// [`Error::Busy`] during a graph capture.
    #[doc(alias = "cuCtxWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the context and the event are alive.
        self.wait_with(event, || unsafe {
            call!(cu_ctx_wait_event(self.as_raw(), event.as_raw()))
        })
    }

    pub(crate) fn record_with(
        &self,
        event: &Event,
        record: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.wait_with(event, || {
            self.ensure_same(event.context(), "the event and the streams")?;
            record()
        })
    }

    /// Runs a call on `event` and on all streams, while both contexts are kept from ending.
    pub(crate) fn wait_with(&self, event: &Event, call: impl FnOnce() -> Result<()>) -> Result<()> {
        let active = self.enter()?;
        let _pass = event.context().core.gate.pass()?;
        let _no_capture = self.ensure_no_visible_capture(&active)?;
        call()
    }

    /// Waits until the writes of a network card or other GPUDirect device, into this context's
    /// memory, are visible in `scope`.
    ///
    /// # Errors
    /// [`Error::Unsupported`] where the host cannot flush them.
    #[doc(alias = "cuFlushGPUDirectRDMAWrites")]
    pub fn flush_gpudirect_writes(&self, scope: FlushScope) -> Result<()> {
        let _active = self.enter()?;
        let target = Target::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX;
        // SAFETY: the context is current.
        match unsafe { call!(cu_flush_gpudirect_rdma_writes(target, scope.to_raw())) } {
            Err(error) if error.status() == Some(Status::NotSupported) => {
                Err(Error::unsupported("flushing GPUDirect writes"))
            }
            result => result,
        }
    }
}
