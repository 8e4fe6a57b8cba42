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
    /// Unique in the process, and the same for all streams of one capture. `None` once a call that
    /// cannot be captured has invalidated it.
    pub id: Option<u64>,
    /// The nodes that the stream's next operation will depend on. Right after an operation this is
    /// its last node, by which the graph can be updated later. `None` in another library's capture,
    /// and in one that is invalidated.
    pub dependencies: Option<Vec<Node>>,
}

impl Stream {
    /// Whether its work is going into a graph, ours or another library's, instead of running.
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
    /// [`Error::InvalidArgument`] unless this is a private stream, and the nodes are of its capture.
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub fn add_capture_dependencies(&self, nodes: &[Node]) -> Result<()> {
        let private = self.ensure_private()?;
        private.with_state(|active, state| {
            let frontier = [&state.frontier(active, private.index)?, nodes].concat();
            state.set_frontier(active, private.index, &frontier)
        })
    }

    /// Makes the next captured operation depend on these nodes instead of the stream's earlier
    /// work. It still follows whatever conflicts with it on memory.
    ///
    /// # Errors
    /// As [`add_capture_dependencies`](Self::add_capture_dependencies).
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
