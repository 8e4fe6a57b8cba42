//! Looking at a capture in progress, and steering its dependencies.

use cuda_sys::CUstreamCaptureStatus;

use super::node::Node;
use super::{PrivateStream, driver};
use crate::base::error::{Error, Result};
use crate::engine::stream::Stream;

/// The state of a capture in progress, from [`Stream::capture_info`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CaptureInfo {
    /// The capture's id, which is unique in the process and the same on all streams of one capture.
    /// It is `None` once a call that cannot be captured has invalidated the capture.
    pub id: Option<u64>,
    /// The nodes that the stream's next operation will depend on. Right after an operation, this is
    /// that operation's last node, which you can keep to update the graph later. It is `None` in
    /// another library's capture, and in an invalidated one.
    pub dependencies: Option<Vec<Node>>,
}

/// # Inspecting and steering a capture
impl Stream {
    /// Whether the stream's work is being captured into a graph, by this crate or another library,
    /// instead of running.
    #[doc(alias = "cuStreamIsCapturing")]
    pub fn is_capturing(&self) -> Result<bool> {
        let active = self.context().enter()?;
        self.private().map_or(Ok(()), PrivateStream::ensure_open)?;
        self.queue().driver_is_capturing(&active)
    }

    /// The state of its capture, or `None` if it is not being captured.
    #[doc(alias = "cuStreamGetCaptureInfo")]
    pub fn capture_info(&self) -> Result<Option<CaptureInfo>> {
        let active = self.context().enter()?;
        // SAFETY: the stream is alive.
        let status = || unsafe { driver::status(&active, self.queue().raw()) };
        let is_valid = |capture: &driver::Status| {
            capture.status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE
        };
        let (capture, dependencies) = match self.private() {
            None => (status()?, None),
            Some(private) => private.with_state(|active, state| {
                let capture = status()?;
                let frontier = is_valid(&capture).then(|| state.frontier(active, private.index));
                Ok((capture, frontier.transpose()?))
            })?,
        };
        let id = is_valid(&capture).then_some(capture.id);
        let is_capturing = capture.status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        Ok(is_capturing.then_some(CaptureInfo { id, dependencies }))
    }

    /// Makes the next captured operation depend on these nodes as well.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless this is a stream that [`capture`](Self::capture) gave to
    /// its closure, or a fork of one, and the nodes belong to that capture.
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub fn add_capture_dependencies(&self, nodes: &[Node]) -> Result<()> {
        let private = self.ensure_private()?;
        private.with_state(|active, state| {
            let frontier = [&state.frontier(active, private.index)?, nodes].concat();
            state.set_frontier(active, private.index, &frontier)
        })
    }

    /// Makes the next captured operation depend on these nodes instead of on the stream's earlier
    /// work. The operation still runs after any earlier one that it conflicts with on memory.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless this is a stream that [`capture`](Self::capture) gave to
    /// its closure, or a fork of one, and the nodes belong to that capture.
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub fn set_capture_dependencies(&self, nodes: &[Node]) -> Result<()> {
        let private = self.ensure_private()?;
        private.with_state(|active, state| {
            state.catch_up(active, private.index)?;
            state.set_frontier(active, private.index, nodes)?;
            state.start_branch(private.index);
            Ok(())
        })
    }

    fn ensure_private(&self) -> Result<&PrivateStream> {
        let _active = self.context().enter()?;
        let private = self.private();
        private.ok_or_else(|| Error::invalid("this is not the private stream of a capture"))
    }
}
