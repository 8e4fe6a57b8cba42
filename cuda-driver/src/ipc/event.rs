//! Events that order streams between processes.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUipcEventHandle;

use super::{Exported, RAW_BYTES, explain_open};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::engine::event::Event;

/// Names an event to another process, from [`Event::export`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "CUipcEventHandle")]
pub struct EventHandle([u8; RAW_BYTES]);

impl Event {
    /// Names the event to other processes. Either side may then record it and wait for it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it has
    /// [`EventFlags::INTERPROCESS`](crate::EventFlags::INTERPROCESS).
    #[doc(alias = "cuIpcGetEventHandle")]
    pub fn export(&self) -> Result<Exported<EventHandle>> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the event is alive, and the only pointer is the output.
        match unsafe { query!(cu_ipc_get_event_handle(_, self.as_raw())) } {
            Ok(raw) => Exported::new(EventHandle::from_raw(raw), self.context(), self.clone()),
            Err(error)
                if matches!(
                    error.status(),
                    Some(Status::InvalidHandle | Status::InvalidValue)
                ) =>
            {
                Err(Error::invalid(
                    "only an event with `EventFlags::INTERPROCESS` can be exported",
                ))
            }
            Err(error) => Err(error),
        }
    }
}

impl EventHandle {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = RAW_BYTES;

    /// Opens the event. A wait sees the latest recording that either process has made by then.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] in the exporting process itself.
    ///
    /// # Safety
    /// The exporter keeps the event for as long as the result is used.
    #[doc(alias = "cuIpcOpenEventHandle")]
    pub unsafe fn open(&self, context: &Arc<Context>) -> Result<Event> {
        let _active = context.enter_relaxed()?;
        // SAFETY: the only pointer is the output, and the new event is ours to destroy.
        unsafe {
            let raw = explain_open(query!(cu_ipc_open_event_handle(_, self.as_raw())))?;
            Event::from_raw(raw, context.clone())
        }
    }

    /// The driver's own bytes, which other libraries understand too.
    pub const fn to_bytes(&self) -> [u8; Self::BYTES] {
        self.0
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for another length.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let wrong = |_| {
            Error::invalid(format!(
                "an event handle has {} bytes, not {}",
                Self::BYTES,
                bytes.len()
            ))
        };
        bytes.try_into().map(Self).map_err(wrong)
    }

    /// Wraps a handle that another library made.
    pub fn from_raw(raw: CUipcEventHandle) -> Self {
        Self(bytemuck::cast(raw.reserved))
    }

    /// The raw handle.
    pub fn as_raw(&self) -> CUipcEventHandle {
        CUipcEventHandle {
            reserved: bytemuck::cast(self.0),
        }
    }
}

impl fmt::Debug for EventHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventHandle").finish_non_exhaustive()
    }
}
