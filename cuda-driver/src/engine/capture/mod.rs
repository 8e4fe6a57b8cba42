//! The state of a capture in progress, in which work on private streams becomes a graph's nodes.

pub(crate) mod driver;
mod exclusion;
pub(crate) mod footprint;
mod info;
pub(crate) mod lane;
pub(crate) mod node;
mod state;
pub(crate) mod topology;

use std::sync::Mutex;

use crate::engine::stream::Stream;

pub(crate) use exclusion::{Captures, NoCapture};
pub use info::CaptureInfo;
pub(crate) use lane::Lane;
pub(crate) use state::State;

/// What the private streams of one capture share.
pub(crate) struct Capture {
    /// An ordinary stream, on which memory is allocated.
    pub(crate) origin: Stream,
    /// `None` once the capture has ended.
    pub(crate) state: Mutex<Option<State>>,
}
