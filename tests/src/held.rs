//! Shows a false wait without a clock: a stream is held until the test lets it go.

use std::time::Duration;

use anyhow::{Context, Result};
use cuda_driver::Stream;
use cuda_driver::stream_ops::{Condition, Signal};

/// Later work on the stream waits until this drops. Unlike a [`Stall`](crate::Stall) it has no
/// time limit, and any number may end in any order.
#[derive(Debug)]
pub struct Held(Signal<u32>);

impl Held {
    /// Holds `stream` from its present end on.
    pub fn new(stream: &Stream) -> Result<Self> {
        crate::require_stream_memory_operations()?;
        let signal = Signal::new(stream.context(), 0)?;
        stream.wait_signal(&signal, Condition::AtLeast(1))?;
        Ok(Self(signal))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // It fails only after a reset, when nothing waits any more.
        let _ = self.0.store(1);
    }
}

/// Fails unless the stream's work ends, which it never does if it waits for a [`Held`] stream.
pub fn finishes(stream: &Stream) -> Result<()> {
    let waited = stream.synchronize_timeout(Duration::from_secs(10));
    waited.context("the stream waits for work that it does not conflict with")
}
