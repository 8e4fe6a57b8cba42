//! Contexts: the owners of memory, streams and code on a device.

mod anchor;
mod barriers;
mod cleanup;
mod current;
mod extensions;
mod gate;
mod options;
mod primary;
mod raw;
mod remains;
mod reset;
mod settings;
mod teardown;

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUcontext;

use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::engine::allocator::Allocator;
use crate::engine::capture::{Captures, NoCapture};
use crate::engine::order::Visits;
use crate::engine::stream::SharedStream;
use crate::memory::transfer::Staging;

pub(crate) use anchor::{Active, Anchor, Hold, Relaxed};
pub(crate) use cleanup::{Cleanup, Cost};
pub(crate) use current::Pushed;
pub(crate) use gate::Pass;
pub(crate) use remains::{Remnant, Scope};

pub use options::{ContextFlags, ContextOptions};
pub use settings::{CacheConfig, Limit};

/// A device's address space and the work in it. Every handle keeps its context alive.
///
/// No call depends on the thread's current context: each makes its own current, and puts back one
/// that it displaced. Most programs want [`Device::primary_context`].
///
/// Dropping the last handle of any other context waits for the work in it.
pub struct Context {
    pub(crate) anchor: Arc<Anchor>,
    device: Device,
    ownership: Ownership,
    pub(crate) allocator: Allocator,
    pub(crate) staging: Staging,
    pub(crate) shared_stream: SharedStream,
    pub(crate) visits: Visits,
    pub(crate) captures: Captures,
    cleanups: cleanup::CleanupQueue,
    remains: remains::Remains,
    extensions: extensions::Extensions,
}

/// What happens to the driver's context when the last handle drops.
pub(crate) enum Ownership {
    /// Only a reset ends it.
    Primary,
    /// This action destroys it.
    Owned(std::sync::Mutex<cleanup::Action>),
    Borrowed,
}

impl Ownership {
    pub(crate) fn owned(destroy: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self::Owned(std::sync::Mutex::new(Box::new(destroy)))
    }

    fn destroying(raw: Handle<CUcontext>) -> Self {
        // SAFETY: runs once, after the last handle and call of the context.
        Self::owned(move || unsafe { call!(cu_ctx_destroy(raw.get())) })
    }
}

impl Device {
    /// A context of its own, isolated from the primary one. Work in two contexts does not overlap.
    #[doc(alias("cuCtxCreate", "cuCtxDestroy"))]
    pub fn create_context(self) -> Result<Arc<Context>> {
        self.create_context_with(ContextOptions::new())
    }
}

impl Context {
    pub(crate) fn assemble(
        raw: Handle<CUcontext>,
        device: Device,
        ownership: Ownership,
    ) -> Arc<Self> {
        let anchor = Anchor {
            raw,
            is_primary: matches!(ownership, Ownership::Primary),
            gate: Default::default(),
            spare_events: Default::default(),
        };
        Arc::new(Self {
            anchor: Arc::new(anchor),
            device,
            ownership,
            allocator: Default::default(),
            staging: Default::default(),
            shared_stream: Default::default(),
            visits: Default::default(),
            captures: Default::default(),
            cleanups: Default::default(),
            remains: Default::default(),
            extensions: Default::default(),
        })
    }

    /// # Safety
    /// `raw` was just created on this thread, which left it on top of the thread's stack.
    pub(crate) unsafe fn adopt_created(raw: CUcontext, device: Device) -> Result<Arc<Self>> {
        let raw = Handle::non_null(raw, "context")?;
        let context = Self::assemble(raw, device, Ownership::destroying(raw));
        // SAFETY: the only pointer is the output.
        unsafe { query!(cu_ctx_pop_current(_)) }?;
        Ok(context)
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> Device {
        self.device
    }

    /// Whether this is the device's primary context.
    pub fn is_primary(&self) -> bool {
        self.anchor.is_primary
    }

    /// Whether a [reset](Device::reset) has ended it, so that its handles answer
    /// [`Error::DeviceReset`].
    #[inline]
    pub fn is_reset(&self) -> bool {
        self.anchor.gate.has_ended()
    }

    /// Waits for all work in the context, and releases what was dropped while it ran.
    ///
    /// # Errors
    /// [`Error::Busy`] during a graph capture, which the wait would invalidate.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _active = self.enter()?;
        let no_capture = self.ensure_no_capture()?;
        // SAFETY: the context is current.
        unsafe { call!(cu_ctx_synchronize()) }?;
        drop(no_capture);
        self.collect(Cost::Synchronizing);
        Ok(())
    }

    /// Every driver call that needs a context is made while the result lives.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Active<'_>> {
        self.anchor.enter()
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.captures.any()
    }

    /// For calls on the whole context, which would invalidate a capture. None starts while the
    /// result lives.
    pub(crate) fn ensure_no_capture(&self) -> Result<NoCapture<'_>> {
        let reason = "a graph capture is in progress in this context";
        self.captures.exclude().ok_or(Error::Busy { reason })
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("device", &self.device)
            .field("primary", &self.is_primary())
            .finish_non_exhaustive()
    }
}
