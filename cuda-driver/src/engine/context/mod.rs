//! Contexts: the owners of memory, streams and code on a device.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod primary;

mod options;

mod reset;

mod barriers;
mod cleanup;
mod company;
mod core;
mod current;
mod extensions;
mod finalizers;
mod gate;
mod raw;
mod settings;
mod shutdown;
mod teardown;
mod untracked;

use std::any::Any;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use cuda_sys::CUcontext;

use crate::base::call::{Handle, Ownership};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::engine::allocator::{self, Allocator};
use crate::engine::capture::{Captures, NoCapture};
use crate::engine::order::{HistoryLock, PeerWork};
use crate::engine::resource::PeerAccess;
use crate::engine::stream::{Queue, SharedStream};
use company::observe_frees;

pub(crate) use self::core::{Active, ContextCore, Hold};
pub(crate) use cleanup::{Cleanup, Cost};
pub(crate) use current::Pushed;
pub(crate) use finalizers::{Finalizer, Lifespan};
pub(crate) use gate::Pass;

pub use options::{ContextFlags, ContextOptions};
pub use settings::{CacheConfig, Limit};

/// An address space on a device, with the streams, memory and code that belong to it.
///
/// Most programs want [`Device::primary_context`], which is the context that PyTorch, cudarc and
/// the CUDA runtime use too. A context is held in an `Arc`, and every stream, buffer or module
/// keeps its context alive. Work is queued through a [`Stream`](crate::Stream). The context itself
/// allocates pinned and managed memory, and controls the cache of device memory.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, Stream};
///
/// let context = Device::new(0)?.primary_context()?;
/// let stream = Stream::new(&context)?;
///
/// let buffer = stream.alloc_zeroed::<u8>(1 << 20)?;
/// assert_eq!(context.memory_status()?.allocated, 1 << 20);
///
/// drop(buffer); // the memory goes to the cache
/// context.trim()?; // and from there back to the driver
/// assert_eq!(context.memory_status()?.allocated, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Unlike in CUDA C, you never set a current context. Each call makes its own context current, and
/// restores the previous one if it displaced any.
///
/// Dropping the last handle of a context other than the primary one waits for the work in it.
pub struct Context {
    pub(crate) core: Arc<ContextCore>,
    device: Device,
    /// A primary context counts as borrowed, because only a reset ends it.
    ownership: Ownership,
    pub(crate) allocator: Allocator,
    pub(crate) histories: HistoryLock,
    pub(crate) staging: OnceLock<Box<dyn Staging>>,
    pub(crate) shared_stream: SharedStream,
    pub(crate) peer_access: PeerAccess,
    pub(crate) peer_work: PeerWork,
    pub(crate) captures: Captures,
    /// Ends what a higher level has made and a reset cannot, or refuses the reset.
    pub(crate) before_reset: OnceLock<fn(&Self) -> Result<()>>,
    cleanups: cleanup::CleanupQueue,
    finalizers: finalizers::Finalizers,
    extensions: extensions::Extensions,
}

/// The staging memory of the transfer engine, which is a level above. It has a field of its own
/// instead of being an [extension](Context::extension), because every small copy looks it up.
pub(crate) trait Staging: Any + Send + Sync + RefUnwindSafe + UnwindSafe {
    /// The user's last handle of a stream that we own is dropping, or giving the stream away.
    fn stream_closes(&self, context: &Context, queue: &Arc<Queue>);
}

/// # Device and state
impl Context {
    fn assemble(
        raw: Handle<CUcontext>,
        device: Device,
        ownership: Ownership,
        is_primary: bool,
    ) -> Arc<Self> {
        let core = ContextCore {
            raw,
            is_primary,
            gate: Default::default(),
            has_company: Default::default(),
            spare_events: Default::default(),
            own_queues: Default::default(),
        };
        let context = Arc::new(Self {
            core: Arc::new(core),
            device,
            ownership,
            allocator: Default::default(),
            histories: Default::default(),
            staging: Default::default(),
            shared_stream: Default::default(),
            peer_access: Default::default(),
            peer_work: Default::default(),
            captures: Default::default(),
            before_reset: Default::default(),
            cleanups: Default::default(),
            finalizers: Default::default(),
            extensions: Default::default(),
        });
        allocator::enlist(&context);
        context
    }

    /// # Safety
    /// `raw` was just created on this thread, which left it on top of the thread's stack.
    pub(crate) unsafe fn adopt_created(raw: CUcontext, device: Device) -> Result<Arc<Self>> {
        let raw = Handle::non_null(raw, "context")?;
        let context = Self::assemble(raw, device, Ownership::Owned, false);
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
        self.core.is_primary
    }

    /// Whether a [reset](Device::reset) has ended this context, so that its handles return
    /// [`Error::DeviceReset`].
    #[inline]
    pub fn is_reset(&self) -> bool {
        self.core.gate.has_ended()
    }

    pub(crate) fn release_after_a_wait(&self, active: &Active<'_>) -> Result<()> {
        // Freeing a block may let go of what needs a cleanup, and a cleanup may let go of a block.
        self.free_all_dropped_blocks(active)?;
        self.collect(active, Cost::Synchronizing);
        self.free_all_dropped_blocks(active)
    }

    /// Waits for all work without invalidating other libraries' captures. It fails with
    /// [`Error::Busy`] during a capture of ours.
    pub(crate) fn wait_for_all_work(&self, active: &Active<'_>) -> Result<()> {
        self.wait_for_all_work_by(|| match self.core.has_company() {
            true => self
                .wait_beside_captures(active)
                .and_then(|()| observe_frees(active)),
            // SAFETY: the context is current.
            false => unsafe { call!(cu_ctx_synchronize()) },
        })
    }

    fn wait_for_all_work_by(&self, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        let _no_capture = self.ensure_no_capture()?;
        // Older drivers do not promise to wait for the streams of green contexts.
        let queues = self.core.own_queues();
        let ordinary = queues.iter().filter(|queue| queue.green.is_none());
        let latest: Vec<_> = ordinary.map(Queue::latest).collect();
        wait()?;
        latest.iter().for_each(|used| used.retire());
        Ok(())
    }

    /// Every driver call that needs a context is made while the result lives.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Active<'_>> {
        self.core.enter()
    }

    /// Enters the context in relaxed capture mode. Use it for calls that another library's capture
    /// would refuse, or that would invalidate it: those that allocate, free, load, wait or query.
    pub(crate) fn enter_relaxed(&self) -> Result<Active<'_>> {
        self.core.enter_relaxed()
    }

    /// Checks that two handles have the same context. A context that was reset differs from its
    /// successor, and in that case the reset is reported instead of `error`.
    #[inline]
    pub(crate) fn ensure_same_or(&self, other: &Self, error: impl FnOnce() -> Error) -> Result<()> {
        if self == other {
            Ok(())
        } else if self.is_reset() || other.is_reset() {
            Err(Error::DeviceReset)
        } else {
            Err(error())
        }
    }

    /// `whose` names the two handles, as in "the event and the stream".
    #[inline]
    pub(crate) fn ensure_same(&self, other: &Self, whose: &str) -> Result<()> {
        self.ensure_same_or(other, || {
            Error::invalid(format!("{whose} belong to different contexts"))
        })
    }

    /// For a stream of this context, and memory that must be of it too.
    pub(crate) fn ensure_owns(&self, memory: &Self) -> Result<()> {
        self.ensure_same_or(memory, || Error::Unreachable {
            stream: self.device.ordinal(),
            memory: memory.device.ordinal(),
        })
    }

    pub(crate) fn is_capturing(&self) -> bool {
        self.captures.any()
    }

    /// Fails during a capture of ours, and keeps one from starting while the result lives. Use it
    /// for calls on the whole context, which would invalidate a capture.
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
