//! Capture: a closure's work on private streams becomes a graph.

use std::sync::{Arc, Mutex};

use cuda_sys::{CUgraph, CUstreamCaptureMode};

use super::Graph;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::capture::footprint::User;
use crate::engine::capture::{Capture, Lane, State, driver, lane};
use crate::engine::context::Hold;
use crate::engine::order::Access;
use crate::engine::resource::Allocation;
use crate::engine::stream::Stream;

/// Ends the capture, also if the closure fails or panics.
struct Session {
    capture: Arc<Capture>,
    root: Stream,
    _hold: Hold,
}

impl Stream {
    /// Calls `record` with a private stream, and makes a graph of the work that it queues there.
    /// None of that work runs now. The closure's result comes back beside the graph.
    ///
    /// - Memory that is allocated inside stays with the graph, so a buffer that the closure returns
    ///   holds the result of each replay. The place of one that it drops is used again, unless a
    ///   stream outside the capture has used it.
    /// - [`fork`](Self::fork) gives parallel branches, which are ordered by the memory that they use.
    /// - Other streams, this one included, work as usual meanwhile, and are not captured.
    /// - After an error or a panic, everything stays usable. A private stream that outlives the
    ///   closure gives errors.
    /// - It starts once no other thread is waiting for the whole context.
    ///
    /// # Errors
    /// The closure's. On the private stream, copies to and from slices and calls that wait give
    /// [`Error::Capturing`](crate::Error::Capturing).
    #[doc(alias("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphDestroy"))]
    pub fn capture<R>(&self, record: impl FnOnce(&Stream) -> Result<R>) -> Result<(Graph, R)> {
        let session = Session::begin(self)?;
        let value = record(&session.root)?;
        Ok((session.end()?, value))
    }
}

impl Session {
    fn begin(stream: &Stream) -> Result<Self> {
        let context = stream.context();
        let _active = context.enter()?;
        stream
            .timeline()
            .lane
            .as_ref()
            .map_or(Ok(()), Lane::ensure_open)?;
        let capture = Arc::new(Capture {
            origin: stream.uncaptured().clone(),
            state: Mutex::new(None),
        });
        let session = Self {
            root: Lane::new_stream(&capture, 0)?,
            capture,
            _hold: context.anchor.hold()?,
        };
        context.captures.begin();
        // The stricter modes guard against calls that a replay would miss by refusing them on every
        // stream. Ours are refused on the private streams alone, and the rest of the program goes on.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is new, and its context current.
        unsafe { call!(cu_stream_begin_capture(session.root.timeline().raw(), mode)) }?;
        *lock(&session.capture.state) = Some(State::new(session.root.clone()));
        Ok(session)
    }

    fn end(&self) -> Result<Graph> {
        let context = self.root.context();
        let _active = context.enter()?;
        let state = lock(&self.capture.state).take().ok_or(lane::ENDED)?;
        let root = self.root.timeline().raw();
        // SAFETY: the state keeps its streams alive, and nothing else can reach it any more.
        let joined = (state.streams().skip(1))
            .try_for_each(|fork| unsafe { driver::link(context, fork, root) });
        let mut raw: CUgraph = std::ptr::null_mut();
        // SAFETY: the capture began on this stream, and the pointer is valid for the write.
        let mut end = || unsafe { call!(cu_stream_end_capture(root, &mut raw)) };
        // A capture that stayed open would make every wait for the context fail.
        end().or_else(|error| match self.root.timeline().driver_is_capturing() {
            Ok(true) => end(),
            _ => Err(error),
        })?;
        let mut graph = Graph::assemble(context.clone(), raw, state.nodes, true)?;
        graph.footprint = state.footprint;
        if let Some(green) = self.root.timeline().parent.get() {
            // The captured kernels run in the stream's green context.
            let kept = Allocation::keeping(context, green.clone());
            graph.footprint.add(User::Graph, &kept, Access::Read);
        }
        graph.is_as_captured = true;
        if state.has_lost_track {
            return Err(Error::invalid(
                "the capture is incomplete, because a driver call failed during it",
            ));
        }
        joined.map(|()| graph)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Either it has ended already, or the caller gets the error or panic that cut it short.
        drop(self.end());
        if !process::is_forked() {
            self.root.context().captures.end();
        }
    }
}
