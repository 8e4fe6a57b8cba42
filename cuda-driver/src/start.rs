//! The methods that a program starts with.
//!
//! They are apart from the engine so that the pages of `Stream` and `Context` open with them, and
//! go on with memory and kernels before the engine's settings and raw handles.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::base::error::Result;
use crate::engine::context::Context;
use crate::engine::stream::{NON_BLOCKING, Stream};

/// # Creating a stream
impl Stream {
    /// Creates a stream. It is non-blocking in CUDA's sense: its work does not synchronize with
    /// the legacy default stream.
    #[doc(alias("cuStreamCreate", "cuStreamDestroy"))]
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::create(context)
    }

    /// Creates a stream with a priority. Kernels on a stream with a lower number are scheduled
    /// first. The number is clamped to [`Context::stream_priorities`].
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn with_priority(context: &Arc<Context>, priority: i32) -> Result<Self> {
        let _active = context.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        let raw = unsafe { query!(cu_stream_create_with_priority(_, NON_BLOCKING, priority)) }?;
        Ok(Self::owned(context, raw, None))
    }
}

/// # Streams and synchronizing
impl Context {
    /// Returns the context's shared stream: an ordinary non-blocking stream that is the same for
    /// every caller. Use [`Stream::new`] for work that should overlap with it.
    pub fn shared_stream(self: &Arc<Self>) -> Result<Stream> {
        self.find_or_create_shared_stream()
    }

    /// The priorities that a stream can have, from the most urgent to the least.
    #[doc(alias = "cuCtxGetStreamPriorityRange")]
    pub fn stream_priorities(&self) -> Result<RangeInclusive<i32>> {
        let _active = self.enter()?;
        let (mut least, mut most) = (0, 0);
        // SAFETY: both pointers are valid for the writes.
        unsafe { call!(cu_ctx_get_stream_priority_range(&mut least, &mut most)) }?;
        Ok(most..=least)
    }

    /// Waits for all work in the context, and releases what was dropped while that work ran.
    ///
    /// When another library uses the context too, this waits in a slower way that does not
    /// invalidate that library's graph captures. That way may also wait for other contexts. So if
    /// this crate has several contexts, it is used only while this crate can see a capture, and any
    /// other capture is invalidated. Waiting for a stream or an event never invalidates a capture
    /// of another stream.
    ///
    /// # Errors
    /// [`Error::Busy`](crate::Error::Busy) while [`Stream::capture`] is running in this context.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let active = self.enter()?;
        self.wait_for_own_work(&active)?;
        self.release_after_a_wait(&active)
    }
}
