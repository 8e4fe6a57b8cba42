//! Events that order streams between processes.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUipcEventHandle;

use super::{Exported, RAW_BYTES, explain_open};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::engine::event::Event;

/// A handle by which another process opens an event. It comes from [`Event::export`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "CUipcEventHandle")]
pub struct EventHandle([u8; RAW_BYTES]);

/// # Sharing with another process
impl Event {
    /// Makes a handle by which other processes can open the event. Either side may then record it
    /// and wait for it.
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

    /// Opens the event. A wait on it waits for the latest point at which either process has
    /// recorded it.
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

    /// The handle as bytes. They are the driver's own, so other libraries understand them too.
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
