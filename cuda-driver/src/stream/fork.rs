//! Branches of a stream, which are written alike in and outside a capture.

use super::Stream;
use crate::{Error, Event, Result};

impl Stream {
    /// A new stream of the same priority, whose work starts after what this one holds now.
    ///
    /// In a [capture](Self::capture) it is private too, and becomes a parallel branch of the graph.
    pub fn fork(&self) -> Result<Self> {
        if let Some(lane) = &self.timeline().lane {
            return lane.fork();
        }
        let fork = Self::with_priority(self.context(), self.priority()?)?;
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
}
