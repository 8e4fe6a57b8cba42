//! The driver's stream, as histories remember it.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use cuda_sys::{CU_STREAM_PER_THREAD, CUstream, CUstreamCaptureStatus};

use crate::base::call::{Handle, Ownership};
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::lock;
use crate::base::user_code;
use crate::engine::context::{Active, ContextCore};
use crate::engine::order::Progress;

/// The green context that a stream was made in, which must outlive it.
pub(crate) type Green = Arc<dyn Any + Send + Sync>;

thread_local! {
    /// Whether this thread has given out the handle of a shared stream, or drawn one into a capture.
    static HAS_EXPOSED_A_SHARED_STREAM: Cell<bool> = const { Cell::new(false) };
}

/// Outlives the user's [`Stream`](super::Stream) handles while a history names it. An owned stream
/// is destroyed with its queue, so it can be marked at any later time. A borrowed one may be gone
/// after each call.
pub(crate) struct Queue {
    pub(crate) core: Arc<ContextCore>,
    raw: Handle<CUstream>,
    ownership: Ownership,
    /// Unique in the process, unlike the handle, which the driver reuses.
    pub(crate) id: u64,
    pub(crate) progress: Progress,
    /// Other code knows the handle, and so might capture the stream.
    is_exposed: AtomicBool,
    /// It is its context's shared stream, which threads use without knowing of each other.
    pub(super) is_shared: AtomicBool,
    /// It is borrowed, and its end is marked when its last handle drops.
    is_leased: bool,
    /// False for a borrowed stream without a lease, and once an owned one is destroyed or given away. It is
    /// outside the lock order: readers do not exclude each other, and a writer waits for nothing.
    outlives_calls: RwLock<bool>,
    pub(crate) green: Option<Green>,
}

impl Queue {
    pub(super) fn new(
        core: &Arc<ContextCore>,
        raw: CUstream,
        ownership: Ownership,
        green: Option<Green>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        if ownership == Ownership::Borrowed {
            core.note_company();
        }
        Arc::new(Self {
            core: core.clone(),
            raw: Handle::new(raw),
            ownership,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            progress: Progress::default(),
            is_exposed: AtomicBool::new(ownership == Ownership::Borrowed),
            is_shared: AtomicBool::new(false),
            is_leased: false,
            outlives_calls: RwLock::new(ownership == Ownership::Owned),
            green,
        })
    }

    /// Lets a new borrowed queue be marked at any time, until it is [let go](Self::let_go).
    pub(super) fn lease(&mut self) {
        self.is_leased = true;
        self.outlives_calls = RwLock::new(true);
    }

    #[inline]
    pub(crate) fn is_leased(&self) -> bool {
        self.is_leased
    }

    /// Valid during a call on one of its [`Stream`](super::Stream)s.
    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.raw.get()
    }

    /// Calls `f` with the handle at any other time, in its context. `None` if it may be gone.
    pub(crate) fn with_raw<R>(
        &self,
        f: impl FnOnce(&Active<'_>, CUstream) -> Result<R>,
    ) -> Result<Option<R>> {
        let active = self.core.enter_relaxed()?;
        let is_alive = self.outlives_calls.read();
        let is_alive = is_alive.unwrap_or_else(PoisonError::into_inner);
        is_alive.then(|| f(&active, self.raw())).transpose()
    }

    /// Ends our use of the handle, and tells whether it was still ours.
    pub(super) fn let_go(&self) -> bool {
        lock(&self.core.own_queues).remove(&self.id);
        let is_alive = self.outlives_calls.write();
        std::mem::take(&mut is_alive.unwrap_or_else(PoisonError::into_inner))
    }

    /// For the end of the context, after all its work.
    pub(crate) fn destroy(&self, _: &Active<'_>) -> Result<()> {
        self.progress.retire(u64::MAX);
        if !self.let_go() {
            return Ok(());
        }
        // SAFETY: no handle of the user's is left, and nothing uses the stream from here on.
        unsafe { call!(cu_stream_destroy(self.raw())) }
    }

    #[inline]
    pub(crate) fn is_owned(&self) -> bool {
        self.ownership == Ownership::Owned
    }

    /// False for the per-thread stream, whose one handle names another stream on each thread.
    #[inline]
    pub(crate) fn is_one_stream(&self) -> bool {
        self.raw() != CU_STREAM_PER_THREAD
    }

    pub(super) fn expose(&self) {
        self.core.note_company();
        self.is_exposed.store(true, Ordering::Relaxed);
        if self.is_shared.load(Ordering::Relaxed) {
            HAS_EXPOSED_A_SHARED_STREAM.set(true);
        }
    }

    /// False if the stream can be in another library's capture only through another thread's doing.
    pub(crate) fn may_be_captured_by_this_thread(&self) -> bool {
        !self.is_shared.load(Ordering::Relaxed) || HAS_EXPOSED_A_SHARED_STREAM.get()
    }

    /// Whether another library is capturing the stream.
    #[inline]
    pub(crate) fn is_in_foreign_capture(&self, active: &Active<'_>) -> Result<bool> {
        if !self.is_exposed.load(Ordering::Relaxed) {
            return Ok(false);
        }
        self.driver_is_capturing(active)
    }

    /// Waiting for an event of another library's capture makes a stream a part of that capture.
    pub(crate) fn notice_foreign_capture(&self, active: &Active<'_>) -> Result<()> {
        if self.driver_is_capturing(active)? {
            self.expose();
        }
        Ok(())
    }

    pub(crate) fn driver_is_capturing(&self, _: &Active<'_>) -> Result<bool> {
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_is_capturing(self.raw(), &mut status)) }?;
        Ok(status != none)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let is_ours = self.outlives_calls.get_mut();
        if self.is_leased || !*is_ours.unwrap_or_else(PoisonError::into_inner) {
            // A stream that was given away still needs its green context.
            return std::mem::forget(self.green.take());
        }
        let (core, raw, id, green) = (self.core.clone(), self.raw, self.id, self.green.take());
        user_code::run_drop(move || {
            lock(&core.own_queues).remove(&id);
            // SAFETY: nothing else refers to the stream, and the driver lets queued work finish.
            let destroy = |_active| unsafe { call!(cu_stream_destroy(raw.get())) };
            log_drop_failure("a stream", core.enter().and_then(destroy));
            drop(green);
        });
    }
}

/// Waits for a stream whose work must be over on return, whatever fails.
///
/// # Safety
/// `stream` is a live stream of the active context.
pub(crate) unsafe fn drain(_: &Active<'_>, stream: CUstream) -> Result<()> {
    // SAFETY: the caller's promise. If the second wait fails too, a fault has stopped the work.
    unsafe {
        call!(cu_stream_synchronize(stream)).inspect_err(|_| drop(call!(cu_ctx_synchronize())))
    }
}
