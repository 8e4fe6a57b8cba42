//! Streams to and from raw handles, and the driver's default streams.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUstream};

use super::{Open, Role, Stream, Timeline};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::process;
use crate::engine::context::Context;

fn or_legacy(raw: CUstream) -> CUstream {
    if raw.is_null() { CU_STREAM_LEGACY } else { raw }
}

impl Stream {
    /// The legacy default stream, on which PyTorch runs unless told otherwise.
    ///
    /// Like every borrowed stream it records an event after each operation, and has no free list.
    /// The driver orders a copy between two contexts on it with all other work in both.
    pub fn legacy(context: &Arc<Context>) -> Self {
        Self::assemble(context.clone(), CU_STREAM_LEGACY, Role::Borrowed)
    }

    /// The default stream of whichever thread makes each call. It counts as borrowed.
    pub fn per_thread(context: &Arc<Context>) -> Self {
        Self::assemble(context.clone(), CU_STREAM_PER_THREAD, Role::Borrowed)
    }

    /// Uses another library's stream, and never destroys it. Null is the legacy stream.
    ///
    /// # Safety
    /// `raw` is a stream of `context`, alive during every call made on the result.
    pub unsafe fn borrow_raw(raw: CUstream, context: Arc<Context>) -> Self {
        Self::assemble(context, or_legacy(raw), Role::Borrowed)
    }

    /// As [`borrow_raw`](Self::borrow_raw), for a stream that `owner` keeps alive. The owner is
    /// dropped with the last clone of the result.
    ///
    /// # Safety
    /// `raw` is a stream of `context`, alive until `owner` drops.
    pub unsafe fn from_foreign(
        raw: CUstream,
        context: Arc<Context>,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let timeline = Arc::new(Timeline::new(context, or_legacy(raw), Role::Borrowed));
        let owner: Arc<dyn Send + Sync> = Arc::new(owner);
        Self(Arc::new(Open {
            timeline,
            owner: Some(owner),
        }))
    }

    /// Takes over a stream, to destroy it on drop. A default stream is borrowed instead.
    ///
    /// # Safety
    /// `raw` is a live stream of `context` that nothing else will destroy.
    pub unsafe fn from_raw(raw: CUstream, context: Arc<Context>) -> Self {
        if raw <= CU_STREAM_PER_THREAD {
            // SAFETY: a default stream lives as long as its context.
            return unsafe { Self::borrow_raw(raw, context) };
        }
        let stream = Self::assemble(context, raw, Role::Owned);
        stream.timeline().exposed.store(true, Ordering::Relaxed);
        stream
    }

    /// The raw handle, valid while this stream lives. Work queued through it is not tracked:
    /// get its pointers from [`with_ptr`](crate::BufferRef::with_ptr).
    pub fn as_raw(&self) -> CUstream {
        self.timeline().exposed.store(true, Ordering::Relaxed);
        self.timeline().raw()
    }

    /// Gives the stream up without destroying it.
    ///
    /// # Errors
    /// [`Error::Busy`] while it has a clone, or is the last to have used memory that still lives.
    pub fn into_raw(mut self) -> Result<CUstream, Recoverable<Self>> {
        let timeline = self.timeline();
        let raw = timeline.raw();
        if timeline.is_private() {
            let error = Error::invalid("a capture's private stream cannot be given away");
            return Err(Recoverable::new(error, self));
        }
        if !timeline.is_owned() {
            // The handle has to stay valid.
            std::mem::forget(self.0.owner.clone());
            return Ok(raw);
        }
        if let Err(error) = process::ensure_callable() {
            return Err(Recoverable::new(error, self));
        }
        timeline.release_caches();
        match Arc::get_mut(&mut self.0).and_then(|open| Arc::get_mut(&mut open.timeline)) {
            Some(timeline) => {
                timeline.role = Role::Borrowed;
                timeline.context.note_own_stream(raw, false);
                std::mem::forget(timeline.parent.take());
                Ok(raw)
            }
            None => {
                let reason = "other handles or live memory still refer to the stream";
                Err(Recoverable::new(Error::Busy { reason }, self))
            }
        }
    }
}
