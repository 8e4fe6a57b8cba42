//! The state of a capture in progress, in which work on private streams becomes a graph's nodes.

pub(crate) mod driver;
mod exclusion;
pub(crate) mod footprint;
mod foreign;
mod info;
pub(crate) mod node;
mod open;
pub(crate) mod private_stream;
mod state;
mod temporaries;
pub(crate) mod topology;

use crate::base::sync::Mutex;
use crate::engine::stream::Stream;
use std::sync::Arc;

pub(crate) use exclusion::{Captures, NoCapture};
pub(crate) use foreign::Capturer;
pub use info::CaptureInfo;
pub(crate) use private_stream::PrivateStream;
pub(crate) use state::State;
pub(crate) use temporaries::{Arena, DroppedBlocks};

/// What the private streams of one capture share.
pub(crate) struct Capture {
    /// An ordinary stream, on which memory is allocated.
    pub(crate) origin: Stream,
    /// Where its temporaries lie, if it shares them with other graphs.
    pub(crate) arena: Option<Arc<dyn Arena>>,
    /// `None` once the capture has ended.
    pub(crate) state: Mutex<Option<State>>,
}
