//! Streams: queues of work on a device.

mod callback;
mod completion;
mod fork;
mod idle;
mod raw;
mod settings;
mod shared;
mod timeline;
mod watcher;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_sys::{CUstream, CUstream_flags};

use crate::base::call::is_ready;
use crate::base::error::Result;
use crate::base::process;
use crate::device::Device;
use crate::engine::capture::Lane;
use crate::engine::context::{Context, Cost};

pub(crate) use callback::Callback;
pub use completion::Completion;
pub(crate) use idle::CollectIfIdle;
pub use settings::{MemoryDomain, WaitPolicy};
pub(crate) use shared::SharedStream;
pub(crate) use timeline::{Role, Timeline, drain};

pub(crate) const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING.0;

/// A queue of work. Allocations, copies, fills and launches are its methods.
///
/// Work on one stream runs in order. Work on two streams may overlap, unless one writes an
/// allocation that the other uses: then the later call waits for the earlier, on the device.
/// A clone is another handle to the same stream.
#[derive(Clone)]
pub struct Stream(Arc<Open>);

/// Shared by the user's handles alone, so that their end can be noticed.
struct Open {
    timeline: Arc<Timeline>,
    /// What keeps a borrowed stream alive.
    owner: Option<Arc<dyn Send + Sync>>,
}

impl Stream {
    /// A new stream. It does not synchronize with the legacy default stream.
    #[doc(alias("cuStreamCreate", "cuStreamDestroy"))]
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let _active = context.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        let raw = unsafe { query!(cu_stream_create(_, NON_BLOCKING)) }?;
        Ok(Self::assemble(context.clone(), raw, Role::Owned))
    }

    /// A new stream whose kernels go before those of streams with a higher number.
    /// The number is clamped to [`Context::stream_priorities`].
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn with_priority(context: &Arc<Context>, priority: i32) -> Result<Self> {
        let _active = context.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        let raw = unsafe { query!(cu_stream_create_with_priority(_, NON_BLOCKING, priority)) }?;
        Ok(Self::assemble(context.clone(), raw, Role::Owned))
    }

    pub(crate) fn assemble(context: Arc<Context>, raw: CUstream, role: Role) -> Self {
        Self::from_timeline(Timeline::new(context, raw, role))
    }

    fn from_timeline(timeline: Timeline) -> Self {
        let timeline = Arc::new(timeline);
        Self(Arc::new(Open {
            timeline,
            owner: None,
        }))
    }

    /// The stream that a private stream's capture started from, or else this one.
    pub(crate) fn uncaptured(&self) -> &Self {
        self.timeline().lane.as_ref().map_or(self, Lane::origin)
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    /// The context that it belongs to.
    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        &self.timeline().context
    }

    /// The device that it runs on.
    #[inline]
    pub fn device(&self) -> Device {
        self.context().device()
    }

    /// Its priority; lower numbers go first.
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let _active = self.context().enter()?;
        let mut priority = 0;
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_get_priority(self.timeline().raw(), &mut priority)) }?;
        Ok(priority)
    }

    /// Waits for all its work.
    ///
    /// # Errors
    /// [`Error::Fault`](crate::Error::Fault) if work has faulted, and
    /// [`Error::Capturing`](crate::Error::Capturing) during a capture.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _active = self.context().enter()?;
        self.timeline().refuse_capture("synchronizing")?;
        // SAFETY: the stream is alive.
        unsafe { call!(cu_stream_synchronize(self.timeline().raw())) }?;
        self.context().collect(Cost::Quick);
        Ok(())
    }

    /// Whether all its work is done, without waiting.
    ///
    /// # Errors
    /// As [`synchronize`](Self::synchronize).
    #[doc(alias = "cuStreamQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let _active = self.context().enter()?;
        self.timeline().refuse_capture("querying the stream")?;
        // SAFETY: the stream is alive.
        is_ready(unsafe { call!(cu_stream_query(self.timeline().raw())) })
    }
}

impl Context {
    /// The priorities that a stream can have, from the most urgent to the least.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let _active = self.enter()?;
        let (mut least, mut most) = (0, 0);
        // SAFETY: both pointers are valid for the writes.
        unsafe { call!(cu_ctx_get_stream_priority_range(&mut least, &mut most)) }?;
        Ok(most..=least)
    }
}

impl Timeline {
    /// Gives back the cached blocks and staging slots that rely on the stream.
    fn release_caches(self: &Arc<Self>) {
        self.context.allocator.shards.close_stream(self.id);
        self.context.release_staging_of(self);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.timeline.closed.store(true, Ordering::Release);
        if let Some(owner) = self.owner.take() {
            process::run_drop(move || drop(owner));
        }
        if self.timeline.is_owned() {
            let timeline = self.timeline.clone();
            process::run_drop(move || timeline.release_caches());
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("device", &self.device())
            .field("raw", &self.timeline().raw())
            .finish_non_exhaustive()
    }
}
