//! Green contexts: streams whose kernels run on only some of the device's multiprocessors (SMs).
//!
//! They keep urgent work from queuing behind a large kernel, and need CUDA 12.5. Get the device's
//! SMs from [`Context::sms`], [split](SmSet::split) them, and make a [`GreenContext`] of each part.
//!
//! A green stream is an ordinary [`Stream`] of the primary context. It uses the same buffers,
//! modules and events as every other, and is ordered with them in the same way.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::green::GreenContext;
//!
//! let context = cuda_driver::Device::new(0)?.primary_context()?;
//! let split = context.sms()?.split(1, 16)?;
//! let urgent = GreenContext::new(&split.groups)?.new_stream()?;
//! let bulk = GreenContext::new(split.remainder.as_slice())?.new_stream()?;
//!
//! let data = bulk.alloc_from_host(&[1, 2, 3])?;
//! assert_eq!(urgent.to_vec(&data)?, [1, 2, 3]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod lifetime;
mod sm_set;

use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::{CUgreenCtx, CUgreenCtxCreate_flags};

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::{Context, Cost, Pushed};
use crate::engine::event::Event;
use crate::engine::stream::{NON_BLOCKING, Stream};
use lifetime::Green;
pub use sm_set::{SmSet, SmSplit, SplitFlags};

/// A part of a device's SMs, on which streams can be made. A clone is another handle to it.
///
/// It stays alive as long as its streams, any graph that was captured on them, and any memory that
/// one of them was the last to use. Until then, a [reset](crate::Device::reset) returns
/// [`Error::Busy`]. Destroying it waits for its work, so a drop leaves that to the next
/// [`Context::synchronize`], reset or new green context.
#[derive(Clone)]
pub struct GreenContext(Arc<Green>);

impl GreenContext {
    /// Creates a green context on all the SMs in `sets`. Several sets must come from the same
    /// split.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for no sets, or sets that do not go together.
    #[doc(alias("cuGreenCtxCreate", "cuDevResourceGenerateDesc", "cuGreenCtxDestroy"))]
    pub fn new(sets: &[SmSet]) -> Result<Self> {
        let Some(first) = sets.first() else {
            return Err(Error::invalid("a green context needs a set of SMs"));
        };
        let context = first.context();
        let active = context.enter()?;
        SmSet::ensure_combinable(sets)?;
        context.collect(&active, Cost::Synchronizing);
        let _relaxed = active.relax();
        let mut resources: Vec<_> = sets.iter().map(SmSet::as_raw).collect();
        let (count, resources) = (resources.len() as u32, resources.as_mut_ptr());
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        let device = context.device().as_raw();
        Green::create(context, first.origin().cloned(), || {
            // SAFETY: the array holds `count` resources that the driver filled in, and the other
            // pointers are the outputs.
            unsafe {
                let description = query!(cu_dev_resource_generate_desc(_, resources, count))?;
                query!(cu_green_ctx_create(_, description, device, flags))
            }
        })
        .map(Self)
    }

    /// The primary context that it is a part of.
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// The raw handle, valid while this green context lives.
    pub fn as_raw(&self) -> CUgreenCtx {
        self.0.raw.get()
    }

    /// Its SMs, which can be split further.
    #[doc(alias = "cuGreenCtxGetDevResource")]
    pub fn sms(&self) -> Result<SmSet> {
        SmSet::query(self.context(), Some(self), |resource, kind| {
            // SAFETY: the green context is alive, and the pointer is valid for the write.
            unsafe { call!(cu_green_ctx_get_dev_resource(self.as_raw(), resource, kind)) }
        })
    }

    /// Creates a stream whose kernels run only on this green context's SMs. So do the kernels of
    /// its [forks](Stream::fork), and of a graph that is captured on it.
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Creates a stream on this green context's SMs, with a [priority](Stream::with_priority).
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        let _active = self.context().enter()?;
        let green = self.as_raw();
        // SAFETY: the green context is alive, and the only pointer is the output.
        let raw = unsafe { query!(cu_green_ctx_stream_create(_, green, NON_BLOCKING, priority)) }?;
        Ok(Stream::owned(self.context(), raw, Some(self.0.clone())))
    }

    /// Whether `stream`, which may be another library's, runs on this green context.
    #[doc(alias = "cuStreamGetGreenCtx")]
    pub fn runs(&self, stream: &Stream) -> Result<bool> {
        let _active = stream.context().enter()?;
        let mut green = ptr::null_mut();
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        match unsafe { call!(cu_stream_get_green_ctx(stream.queue().raw(), &mut green)) } {
            // The answer for the per-thread stream.
            Err(error) if error.status() == Some(Status::InvalidHandle) => Ok(false),
            result => result.map(|()| green == self.as_raw()),
        }
    }

    /// Runs `f` with this green context current, for libraries that size their work by the current
    /// context. See [`Context::with_current`].
    #[doc(alias = "cuCtxFromGreenCtx")]
    pub fn with_current<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        let _active = self.context().enter()?;
        // SAFETY: the converted handle lives as long as the green context, which `self` keeps.
        let _pushed = unsafe { Pushed::new(query!(cu_ctx_from_green_ctx(_, self.as_raw()))?) }?;
        Ok(f())
    }

    /// Records `event` after the work that is now queued on this green context's streams. It fails
    /// like [`Context::record`].
    #[doc(alias = "cuGreenCtxRecordEvent")]
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the green context and the event are alive.
        self.context().record_with(event, || unsafe {
            call!(cu_green_ctx_record_event(self.as_raw(), event.as_raw()))
        })
    }

    /// Makes later work on this green context's streams wait for `event`. It fails like
    /// [`Context::wait`].
    #[doc(alias = "cuGreenCtxWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: the green context and the event are alive.
        self.context().wait_with(event, || unsafe {
            call!(cu_green_ctx_wait_event(self.as_raw(), event.as_raw()))
        })
    }
}

impl fmt::Debug for GreenContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GreenContext")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish()
    }
}
