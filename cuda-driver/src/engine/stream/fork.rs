//! Branches of a stream, which are written alike in and outside a capture.

use std::sync::Arc;

use cuda_sys::CUstream;

use super::{NON_BLOCKING, Open, Queue, Stream};
use crate::base::call::Ownership;
use crate::base::error::{Error, Result};
use crate::base::user_code::UserValue;
use crate::engine::capture::PrivateStream;
use crate::engine::event::Event;

/// # Forking and joining
impl Stream {
    /// Creates a stream of the same priority, whose work starts after the work that is now queued
    /// on this one.
    ///
    /// In a [capture](Self::capture), the new stream is captured too, and becomes a parallel branch
    /// of the graph.
    pub fn fork(&self) -> Result<Self> {
        if let Some(private) = self.private() {
            return private.fork();
        }
        let fork = Self::owned(self.context(), self.sibling()?, self.queue().green.clone());
        fork.join(self)?;
        Ok(fork)
    }

    /// Makes later work on this stream wait for the work that is now queued on `other`. The host
    /// does not wait.
    ///
    /// This is seldom needed: work on the same buffer is ordered without it, and the end of a
    /// capture joins all its forks.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if one stream belongs to a capture and the other does not belong
    /// to the same capture.
    pub fn join(&self, other: &Self) -> Result<()> {
        match (self.private(), other.private()) {
            (None, None) => {
                let event = Event::new(other.context())?;
                other.record(&event)?;
                self.wait(&event)
            }
            (Some(private), Some(other)) if private.shares_capture_with(other) => {
                private.join(other)
            }
            _ => Err(Error::invalid(
                "a capture's streams can be joined only with each other",
            )),
        }
    }

    /// A new stream like this one, at the place in a capture that `place` gives it.
    pub(crate) fn private_sibling(
        &self,
        place: impl FnOnce(CUstream) -> PrivateStream,
    ) -> Result<Self> {
        let (context, raw) = (self.context(), self.sibling()?);
        let green = self.queue().green.clone();
        Ok(Self(Arc::new(Open {
            queue: Queue::new(&context.core, raw, Ownership::Owned, green),
            context: context.clone(),
            shards: Default::default(),
            private: Some(place(raw)),
            _counted: None,
            owner: None,
        })))
    }

    /// A private stream with this one's handle, which it keeps alive.
    pub(crate) fn private_alias(&self, place: PrivateStream) -> Self {
        let context = self.context();
        Self(Arc::new(Open {
            queue: Queue::new(&context.core, place.raw.get(), Ownership::Borrowed, None),
            context: context.clone(),
            shards: Default::default(),
            private: Some(place),
            _counted: None,
            owner: Some(Arc::new(UserValue::new(Box::new(self.clone())))),
        }))
    }

    /// A new stream with this one's priority, and in its green context if it has one.
    fn sibling(&self) -> Result<CUstream> {
        let priority = self.priority()?;
        let _active = self.context().enter()?;
        // SAFETY: the context is current, and the stream keeps its green context alive.
        unsafe {
            if self.queue().green.is_some() {
                let mut green = std::ptr::null_mut();
                call!(cu_stream_get_green_ctx(self.queue().raw(), &mut green))?;
                query!(cu_green_ctx_stream_create(_, green, NON_BLOCKING, priority))
            } else {
                query!(cu_stream_create_with_priority(_, NON_BLOCKING, priority))
            }
        }
    }
}
