//! The driver's stream, as allocations remember it.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_sys::{CU_STREAM_PER_THREAD, CUstream, CUstreamCaptureStatus};

use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::capture::Lane;
use crate::engine::context::Context;
use crate::engine::order::Marker;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// Destroyed with the last reference, so it can be marked at any later time.
    Owned,
    /// Another library's, or one of the driver's default streams. It may be gone after each call.
    Borrowed,
    /// Made for one of our captures. No work ever runs on it, so no record names it.
    Private,
}

/// Outlives the user's [`Stream`](super::Stream) handles while live memory has work on it.
pub(crate) struct Timeline {
    pub(crate) context: Arc<Context>,
    raw: Handle<CUstream>,
    pub(super) role: Role,
    /// Unique in the process, unlike the handle, which the driver reuses.
    pub(crate) id: u64,
    /// Other code knows the handle, and so might capture the stream.
    pub(crate) exposed: AtomicBool,
    /// The user's last handle is gone.
    pub(super) closed: AtomicBool,
    /// The place of a private stream in its capture.
    pub(crate) lane: Option<Lane>,
    /// The green context that it was made in, which must outlive it.
    pub(crate) parent: OnceLock<Arc<dyn Any + Send + Sync>>,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Timeline {
    pub(crate) fn new(context: Arc<Context>, raw: CUstream, role: Role) -> Self {
        if role == Role::Owned {
            context.note_own_stream(raw, true);
        }
        Self {
            context,
            raw: Handle::new(raw),
            role,
            id: next_id(),
            exposed: AtomicBool::new(role == Role::Borrowed),
            closed: AtomicBool::new(false),
            lane: None,
            parent: OnceLock::new(),
        }
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.raw.get()
    }

    #[inline]
    pub(crate) fn is_owned(&self) -> bool {
        self.role == Role::Owned
    }

    /// Whether it belongs to one of our captures.
    #[inline]
    pub(crate) fn is_private(&self) -> bool {
        self.role == Role::Private
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }

    /// False for the per-thread stream, whose one handle names another queue on each thread.
    #[inline]
    pub(crate) fn is_one_queue(&self) -> bool {
        self.raw() != CU_STREAM_PER_THREAD
    }

    /// Equal for two submissions only if the later one is ordered after the earlier.
    pub(crate) fn queue_id(&self) -> u64 {
        if self.is_one_queue() {
            self.id
        } else {
            next_id()
        }
    }

    /// Whether another library is capturing the stream. The context must be active.
    #[inline]
    pub(crate) fn is_in_foreign_capture(&self) -> Result<bool> {
        if !self.exposed.load(Ordering::Relaxed) || self.is_private() {
            return Ok(false);
        }
        self.driver_is_capturing()
    }

    /// Waiting for an event of another library's capture makes a stream a part of that capture.
    /// The context must be active.
    pub(crate) fn notice_foreign_capture(&self) -> Result<()> {
        if !self.exposed.load(Ordering::Relaxed) && self.driver_is_capturing()? {
            self.exposed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The context must be active.
    pub(crate) fn driver_is_capturing(&self) -> Result<bool> {
        let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = none;
        // SAFETY: the stream is alive, and the pointer is valid for the write.
        unsafe { call!(cu_stream_is_capturing(self.raw(), &mut status)) }?;
        Ok(status != none)
    }

    /// For operations that wait, or that borrow host memory. The context must be active.
    pub(crate) fn refuse_capture(&self, what: &'static str) -> Result<()> {
        if let Some(lane) = &self.lane {
            lane.ensure_open()?;
        }
        if self.is_private() || self.is_in_foreign_capture()? {
            return Err(Error::Capturing { what });
        }
        Ok(())
    }

    /// Marks the end of an owned stream, for work that was queued without a marker.
    /// `None` if a reset has waited for that work already.
    pub(crate) fn mark_late(&self) -> Result<Option<Marker>> {
        let _active = match self.context.enter() {
            Err(Error::DeviceReset) => return Ok(None),
            active => active?,
        };
        if self.is_in_foreign_capture()? {
            let reason = "another library is capturing the stream that last used this memory";
            return Err(Error::Busy { reason });
        }
        // SAFETY: the context is active, and an owned stream lives as long as its timeline.
        unsafe { Marker::record(&self.context.anchor, self.raw()) }.map(Some)
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        if self.role != Role::Borrowed {
            let raw = self.raw;
            self.context.note_own_stream(raw.get(), false);
            // SAFETY: nothing else refers to the stream, and the driver lets queued work finish.
            self.context.dispose("a stream", move || unsafe {
                call!(cu_stream_destroy(raw.get()))
            });
        }
    }
}

/// Waits for a stream whose work must be over on return, whatever fails.
///
/// # Safety
/// `stream` is alive and its context active.
pub(crate) unsafe fn drain(stream: CUstream) -> Result<()> {
    // SAFETY: the caller's promise. If the second wait fails too, a fault has stopped the work.
    unsafe {
        call!(cu_stream_synchronize(stream)).inspect_err(|_| drop(call!(cu_ctx_synchronize())))
    }
}
