//! The part of a context that making a call needs: its handle, its gate and its streams.

use std::collections::HashMap;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cuda_sys::{CUcontext, CUstreamCaptureMode};

use super::gate::{Gate, Pass};
use crate::base::call::Handle;
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::order::SpareEvents;
use crate::engine::stream::Queue;

/// Queues and markers refer to this instead of the context. The context keeps some of them, so that
/// would be a cycle.
pub(crate) struct ContextCore {
    pub(crate) raw: Handle<CUcontext>,
    pub(crate) is_primary: bool,
    pub(crate) gate: Gate,
    /// There has been a sign of another library, which may be capturing at any time.
    pub(super) has_company: AtomicBool,
    pub(crate) spare_events: SpareEvents,
    /// The streams that we destroy and that run work, by their queues' ids.
    pub(crate) own_queues: Mutex<HashMap<u64, Weak<Queue>>, { rank::LEAF }>,
}

/// Proof that the context is current on this thread, and cannot end.
pub(crate) struct Active<'a> {
    core: &'a Arc<ContextCore>,
    relaxed: Option<Relaxed>,
    pub(super) binding: Binding,
    _pass: Pass<'a>,
}

/// Makes a reset return `Busy`, for as long as a guard, capture or export lives.
pub(crate) struct Hold(Arc<ContextCore>);

/// Makes a context current, and on drop restores the one that it displaced.
pub(super) struct Binding(Option<CUcontext>);

/// Allows calls that a capture on this thread, or a global one on any, would otherwise refuse.
pub(crate) struct Relaxed(Option<CUstreamCaptureMode>);

impl ContextCore {
    #[inline]
    pub(crate) fn enter(self: &Arc<Self>) -> Result<Active<'_>> {
        process::ensure_callable()?;
        let _pass = self.gate.pass()?;
        // SAFETY: the pass keeps the context alive.
        let binding = unsafe { Binding::new(self.raw.get(), self.is_primary) }?;
        Ok(Active {
            core: self,
            relaxed: None,
            binding,
            _pass,
        })
    }

    pub(crate) fn enter_relaxed(self: &Arc<Self>) -> Result<Active<'_>> {
        let mut active = self.enter()?;
        active.relaxed = Some(Relaxed::new());
        Ok(active)
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Result<Hold> {
        process::ensure_callable()?;
        mem::forget(self.gate.pass()?);
        Ok(Hold(self.clone()))
    }

    #[inline]
    pub(crate) fn note_company(&self) {
        if !self.has_company.load(Ordering::Relaxed) {
            self.has_company.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn own_queues(&self) -> Vec<Arc<Queue>> {
        let queues = lock(&self.own_queues);
        queues.values().filter_map(Weak::upgrade).collect()
    }
}

impl Active<'_> {
    #[inline]
    pub(crate) fn core(&self) -> &Arc<ContextCore> {
        self.core
    }

    /// Puts the thread into relaxed capture mode while the result lives, if it is not yet.
    pub(crate) fn relax(&self) -> Relaxed {
        match self.relaxed {
            Some(_) => Relaxed(None),
            None => Relaxed::new(),
        }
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
    pub(super) fn new() -> Self {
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
