//! Branches of a stream, which are written alike in and outside a capture.

use cuda_sys::CUstream;

use super::{NON_BLOCKING, Role, Stream, Timeline};
use crate::base::error::{Error, Result};
use crate::engine::capture::Lane;
use crate::engine::event::Event;

impl Stream {
    /// A new stream of the same priority, whose work starts after what this one holds now.
    ///
    /// In a [capture](Self::capture) it is private too, and becomes a parallel branch of the graph.
    pub fn fork(&self) -> Result<Self> {
        if let Some(lane) = &self.timeline().lane {
            return lane.fork();
        }
        let fork = Self::from_timeline(self.sibling(Role::Owned)?);
        fork.join(self)?;
        Ok(fork)
    }

    /// Makes later work on this stream wait for what `other` holds now. The host does not wait.
    ///
    /// Memory orders streams without this, and the end of a capture joins all its forks.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if one stream is private to a capture and the other is not of it.
    pub fn join(&self, other: &Self) -> Result<()> {
        match (&self.timeline().lane, &other.timeline().lane) {
            (None, None) => {
                let event = Event::new(other.context())?;
                other.record(&event)?;
                self.wait(&event)
            }
            (Some(lane), Some(other)) if lane.shares_capture_with(other) => lane.join(other),
            _ => Err(Error::invalid(
                "a capture's streams can be joined only with each other",
            )),
        }
    }

    /// A new stream like this one, for the lane of a capture that `lane` makes.
    pub(crate) fn private_sibling(&self, lane: impl FnOnce(CUstream) -> Lane) -> Result<Self> {
        let mut timeline = self.sibling(Role::Private)?;
        timeline.lane = Some(lane(timeline.raw()));
        Ok(Self::from_timeline(timeline))
    }

    /// A new stream with this one's priority, and in its green context if it has one.
    fn sibling(&self, role: Role) -> Result<Timeline> {
        let (own, priority) = (self.timeline(), self.priority()?);
        let _active = own.context.enter()?;
        // SAFETY: the context is current, and the stream keeps its green context alive.
        let raw = unsafe {
            if own.parent.get().is_some() {
                let mut green = std::ptr::null_mut();
                call!(cu_stream_get_green_ctx(own.raw(), &mut green))?;
                query!(cu_green_ctx_stream_create(_, green, NON_BLOCKING, priority))
            } else {
                query!(cu_stream_create_with_priority(_, NON_BLOCKING, priority))
            }
        }?;
        let mut timeline = Timeline::new(own.context.clone(), raw, role);
        timeline.parent = own.parent.clone();
        Ok(timeline)
    }
}
