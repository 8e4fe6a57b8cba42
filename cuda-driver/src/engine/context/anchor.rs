//! The part of a context that making a call needs: its handle and its gate.

use std::mem;
use std::sync::Arc;

use cuda_sys::{CUcontext, CUstreamCaptureMode};

use super::gate::{Gate, Pass};
use crate::base::call::Handle;
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::engine::order::SpareEvents;

/// What a context's own queues refer to, since referring to the context would be a cycle.
pub(crate) struct Anchor {
    pub(crate) raw: Handle<CUcontext>,
    pub(crate) is_primary: bool,
    pub(crate) gate: Gate,
    pub(crate) spare_events: SpareEvents,
}

/// The context is current on this thread, and cannot end.
pub(crate) struct Active<'a> {
    _binding: Binding,
    _pass: Pass<'a>,
}

/// Makes reset answer `Busy`, for as long as a guard, capture or export lives.
pub(crate) struct Hold(Arc<Anchor>);

/// Puts back the context that was displaced.
pub(super) struct Binding(Option<CUcontext>);

/// Allows calls that a capture on this thread, or a global one on any, would otherwise refuse.
pub(crate) struct Relaxed(Option<CUstreamCaptureMode>);

impl Anchor {
    #[inline]
    pub(crate) fn enter(&self) -> Result<Active<'_>> {
        process::ensure_callable()?;
        let _pass = self.gate.pass()?;
        // SAFETY: the pass keeps the context alive.
        let _binding = unsafe { Binding::new(self.raw.get(), self.is_primary) }?;
        Ok(Active { _binding, _pass })
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Result<Hold> {
        process::ensure_callable()?;
        mem::forget(self.gate.pass()?);
        Ok(Hold(self.clone()))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.gate.leave();
    }
}

impl Binding {
    /// # Safety
    /// `context` stays alive for as long as the binding.
    #[inline]
    pub(super) unsafe fn new(context: CUcontext, may_stay: bool) -> Result<Self> {
        // SAFETY: the only pointer is the output.
        let displaced = unsafe { query!(cu_ctx_get_current(_)) }?;
        if displaced == context {
            return Ok(Self(None));
        }
        // SAFETY: the caller's promise.
        unsafe { call!(cu_ctx_set_current(context)) }?;
        Ok(Self(
            (!displaced.is_null() || !may_stay).then_some(displaced),
        ))
    }
}

impl Drop for Binding {
    #[inline]
    fn drop(&mut self) {
        if let Some(displaced) = self.0 {
            // SAFETY: it is null, or was current on this thread when the call began.
            log_drop_failure("the current context", unsafe {
                call!(cu_ctx_set_current(displaced))
            });
        }
    }
}

impl Relaxed {
    pub(crate) fn new() -> Self {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid for the exchange. If it fails, the guarded call says why.
        let exchanged = unsafe { call!(cu_thread_exchange_stream_capture_mode(&mut mode)) };
        Self(exchanged.ok().map(|()| mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        if let Some(mode) = &mut self.0 {
            // SAFETY: the pointer is valid for the exchange.
            let restored = unsafe { call!(cu_thread_exchange_stream_capture_mode(mode)) };
            log_drop_failure("the capture mode", restored);
        }
    }
}
