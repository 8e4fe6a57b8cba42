//! Points in a stream that other streams, and the host, can wait for.

use std::sync::{Arc, Mutex};

use cuda_sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUstream};

use crate::base::call::{Handle, is_ready};
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::context::Anchor;

type SharedEvent = Arc<Handle<CUevent>>;

/// Events that no marker uses, so that ordering creates and allocates nothing in a steady state.
#[derive(Default)]
pub(crate) struct SpareEvents(Mutex<Vec<SharedEvent>>);

impl SpareEvents {
    /// Their context must be active.
    pub(crate) fn destroy(&self) -> Result<()> {
        let events = std::mem::take(&mut *lock(&self.0));
        // SAFETY: no marker refers to a spare event.
        events
            .iter()
            .try_for_each(|event| unsafe { call!(cu_event_destroy(event.get())) })
    }
}

/// A recorded event. Once its context has ended it counts as complete, since ending waits.
#[derive(Clone)]
pub(crate) struct Marker {
    anchor: Arc<Anchor>,
    /// `None` only during drop.
    event: Option<SharedEvent>,
}

impl Marker {
    /// Marks the present end of `stream`.
    ///
    /// # Safety
    /// `anchor` is active, and `stream` is a live stream of it.
    pub(crate) unsafe fn record(anchor: &Arc<Anchor>, stream: CUstream) -> Result<Self> {
        let spare = lock(&anchor.spare_events.0).pop();
        let event = match spare {
            Some(event) => event,
            None => {
                let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
                // SAFETY: the context is current, and the only pointer is the output.
                Arc::new(Handle::new(unsafe { query!(cu_event_create(_, flags)) }?))
            }
        };
        let raw = event.get();
        let marker = Self {
            anchor: anchor.clone(),
            event: Some(event),
        };
        // SAFETY: the event is ours alone, and the caller vouches for the stream.
        unsafe { call!(cu_event_record(raw, stream)) }?;
        Ok(marker)
    }

    /// Makes later work on `stream` wait for this point.
    ///
    /// # Safety
    /// `stream` is live, and its context active.
    pub(crate) unsafe fn block(&self, stream: CUstream, flags: CUevent_wait_flags) -> Result<()> {
        let Ok(_pass) = self.anchor.gate.pass() else {
            return Ok(());
        };
        // SAFETY: the pass keeps the event alive, and the caller vouches for the stream.
        unsafe { call!(cu_stream_wait_event(stream, self.raw(), flags.0)) }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive while its context is active.
        self.if_alive(|event| unsafe { call!(cu_event_synchronize(event)) })
    }

    pub(crate) fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is alive while its context is active.
        is_ready(self.if_alive(|event| unsafe { call!(cu_event_query(event)) }))
    }

    fn if_alive(&self, call: impl FnOnce(CUevent) -> Result<()>) -> Result<()> {
        match self.anchor.enter() {
            Ok(_active) => call(self.raw()),
            Err(Error::DeviceReset) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn raw(&self) -> CUevent {
        self.event
            .as_ref()
            .map_or(std::ptr::null_mut(), |event| event.get())
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if process::is_forked() {
            return;
        }
        // Clones let go under the lock, so that exactly one of them finds itself the last.
        let mut spare = lock(&self.anchor.spare_events.0);
        spare.extend(
            self.event
                .take()
                .filter(|event| Arc::strong_count(event) == 1),
        );
    }
}
