//! Looking at a capture in progress, and steering its dependencies.

use cuda_sys::CUstreamCaptureStatus;

use super::node::Node;
use super::{Lane, driver};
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
        let _active = self.context().enter()?;
        self.timeline()
            .lane
            .as_ref()
            .map_or(Ok(()), Lane::ensure_open)?;
        self.timeline().driver_is_capturing()
    }

    /// The state of its capture, or `None` if it is not being captured.
    #[doc(alias = "cuStreamGetCaptureInfo")]
    pub fn capture_info(&self) -> Result<Option<CaptureInfo>> {
        let _active = self.context().enter()?;
        // SAFETY: the stream is alive, and its context current.
        let progress = || unsafe { driver::progress(self.timeline().raw()) };
        let active = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        let (progress, dependencies) = match &self.timeline().lane {
            None => (progress()?, None),
            Some(lane) => lane.with_state(|state| {
                let progress = progress()?;
                let frontier = (progress.status == active).then(|| state.frontier(lane.index));
                Ok((progress, frontier.transpose()?))
            })?,
        };
        let id = (progress.status == active).then_some(progress.id);
        let is_capturing = progress.status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        Ok(is_capturing.then_some(CaptureInfo { id, dependencies }))
    }

    /// Makes the next captured operation depend on these nodes as well.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless this is a private stream, and the nodes are of its capture.
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub fn add_capture_dependencies(&self, nodes: &[Node]) -> Result<()> {
        let lane = self.lane()?;
        lane.with_state(|state| {
            let frontier = [&state.frontier(lane.index)?, nodes].concat();
            state.set_frontier(lane.index, &frontier)
        })
    }

    /// Makes the next captured operation depend on these nodes instead of the stream's earlier
    /// work. It still follows whatever conflicts with it on memory.
    ///
    /// # Errors
    /// As [`add_capture_dependencies`](Self::add_capture_dependencies).
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub fn set_capture_dependencies(&self, nodes: &[Node]) -> Result<()> {
        let lane = self.lane()?;
        lane.with_state(|state| {
            state.catch_up(lane.index)?;
            state.set_frontier(lane.index, nodes)?;
            state.start_branch(lane.index);
            Ok(())
        })
    }

    fn lane(&self) -> Result<&Lane> {
        let lane = self.timeline().lane.as_ref();
        lane.ok_or_else(|| Error::invalid("this is not the private stream of a capture"))
    }
}
