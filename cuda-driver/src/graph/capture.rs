//! Capture: a closure's work on private streams becomes a graph.

use std::sync::Arc;

use cuda_sys::{CU_STREAM_LEGACY, CUgraph, CUgraphNode, CUstreamCaptureMode};

use super::Graph;
use crate::base::call::Ownership;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::{Mutex, lock};
use crate::engine::capture::footprint::User;
use crate::engine::capture::node::NodeTable;
use crate::engine::capture::topology::list_pointer;
use crate::engine::capture::{Arena, Capture, PrivateStream, State, driver, private_stream};
use crate::engine::context::Hold;
use crate::engine::order::Access;
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Ends the capture, also if the closure fails or panics.
pub(super) struct Session {
    capture: Arc<Capture>,
    pub(super) root: Stream,
    /// Borrowed if it adds to a graph that exists.
    ownership: Ownership,
    _hold: Hold,
}

/// A graph that a capture adds to.
pub(super) struct Existing {
    pub(super) raw: CUgraph,
    pub(super) nodes: NodeTable,
    pub(super) after: Vec<CUgraphNode>,
}

/// # Capturing graphs
impl Stream {
    /// Captures the work that a closure queues into a [`Graph`], instead of running it. Returns the
    /// graph and the closure's result. The [`graph`](crate::graph) module has an example.
    ///
    /// The closure gets a stream of its own, called the *private stream*, and only the work on that
    /// stream and its forks is captured.
    ///
    /// - Memory that the closure allocates stays with the graph, so a buffer that the closure
    ///   returns holds the result of each launch. The memory of a buffer that it drops is reused
    ///   within the graph, unless a stream outside the capture has used that buffer.
    /// - [`fork`](Self::fork) makes parallel branches, which are ordered by the memory that they
    ///   use.
    /// - Other streams, including `self`, work as usual meanwhile. To capture another library's
    ///   calls, give it the private stream inside [`with_ptr`](crate::BufferRef::with_ptr).
    /// - After an error or a panic, everything stays usable. A private stream that outlives the
    ///   closure returns errors.
    /// - If another thread is waiting for the whole context, the capture starts after that wait.
    ///
    /// # Errors
    /// Any error that the closure returns. On the private stream, copies to and from slices and
    /// calls that wait return [`Error::Capturing`](crate::Error::Capturing).
    #[doc(alias("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphDestroy"))]
    pub fn capture<R>(&self, record: impl FnOnce(&Stream) -> Result<R>) -> Result<(Graph, R)> {
        self.try_capture(record)
    }

    /// Captures like [`capture`](Self::capture), for a closure that has an error type of its own.
    pub fn try_capture<R, E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let session = Session::begin(self, None)?;
        let value = record(&session.root)?;
        Ok((session.end(|_| Ok(()))?, value))
    }

    /// Captures this very stream, so that whatever another library queues on it meanwhile becomes a
    /// part of the graph too. The closure's stream has the same raw handle as `self`.
    ///
    /// Use it for a library that is bound to one stream, such as an NCCL communicator from cudarc.
    /// In other respects it works like [`try_capture`](Self::try_capture).
    ///
    /// Other threads get [`Error::Capturing`] from this stream until the capture ends.
    ///
    /// # Errors
    /// Those of [`capture`](Self::capture). [`Error::InvalidArgument`] for the legacy stream, which
    /// the driver cannot capture, and [`Error::Capturing`] if the stream is already being captured.
    ///
    /// # Safety
    /// The graph keeps alive and orders only the memory that was lent with
    /// [`with_ptr`](crate::BufferRef::with_ptr). Everything else that the other library's work uses
    /// must outlive the graph's last launch, and the caller must order other work on it with each
    /// launch.
    pub unsafe fn capture_in_place<R, E: From<Error>>(
        &self,
        record: impl FnOnce(&Stream) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        let active = self.context().enter()?;
        self.refuse_capture(&active, "starting another capture")?;
        let raw = self.queue().raw();
        if raw == CU_STREAM_LEGACY {
            let reason = "the legacy default stream cannot be captured; use a stream of your own";
            return Err(Error::invalid(reason).into());
        }
        // Other streams can then wait for its earlier work, also during the capture.
        // SAFETY: the stream is alive during a call on it.
        unsafe { self.queue().mark_unfinished(&active, raw) }?;
        drop(active);
        self.fork()?.try_capture(|root| {
            let root = root.private().expect("a capture's stream is private");
            record(&root.fork_onto(self)?)
        })
    }
}

impl Session {
    pub(super) fn begin(stream: &Stream, arena: Option<Arc<dyn Arena>>) -> Result<Self> {
        // SAFETY: there is no existing graph.
        unsafe { Self::begin_in(stream, arena, None) }
    }

    /// # Safety
    /// An existing graph is of the stream's context, and nothing else uses it until the capture ends.
    pub(super) unsafe fn begin_in(
        stream: &Stream,
        arena: Option<Arc<dyn Arena>>,
        existing: Option<Existing>,
    ) -> Result<Self> {
        let context = stream.context();
        let _active = context.enter()?;
        stream
            .private()
            .map_or(Ok(()), PrivateStream::ensure_open)?;
        let capture = Arc::new(Capture {
            origin: stream.uncaptured().clone(),
            arena,
            state: Mutex::new(None),
        });
        let session = Self {
            root: PrivateStream::new_stream(&capture, 0)?,
            capture,
            ownership: existing
                .as_ref()
                .map_or(Ownership::Owned, |_| Ownership::Borrowed),
            _hold: context.core.hold()?,
        };
        context.captures.begin();
        context.captures.announce(&session.capture);
        // The stricter modes guard against calls that a replay would miss by refusing them on every
        // stream. Ours are refused on the private streams alone, and the rest of the program goes on.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let root = session.root.queue().raw();
        let mut state = State::new(session.root.clone());
        // SAFETY: the stream is new, its context is current, and the rest is the caller's promise.
        unsafe {
            match existing {
                None => call!(cu_stream_begin_capture(root, mode)),
                Some(Existing { raw, nodes, after }) => {
                    state.nodes = nodes;
                    call!(cu_stream_begin_capture_to_graph(
                        root,
                        raw,
                        list_pointer(&after),
                        std::ptr::null(),
                        after.len(),
                        mode
                    ))
                }
            }
        }?;
        *lock(&session.capture.state) = Some(state);
        Ok(session)
    }

    /// `finish` has the last word on the state, and may refuse it.
    pub(super) fn end(&self, finish: impl FnOnce(&mut State) -> Result<()>) -> Result<Graph> {
        let context = self.root.context();
        let active = context.enter()?;
        let mut state = lock(&self.capture.state)
            .take()
            .ok_or(private_stream::ENDED)?;
        let root = self.root.queue().raw();
        // SAFETY: the state keeps its streams alive, and nothing else can reach it any more.
        let joined = (state.streams().skip(1))
            .try_for_each(|fork| unsafe { driver::link(context, fork, root) });
        let mut raw: CUgraph = std::ptr::null_mut();
        // SAFETY: the capture began on this stream, and the pointer is valid for the write.
        let mut end = || unsafe { call!(cu_stream_end_capture(root, &mut raw)) };
        // A capture that stayed open would make every wait for the context fail.
        end().or_else(
            |error| match self.root.queue().driver_is_capturing(&active) {
                Ok(true) => end(),
                _ => Err(error),
            },
        )?;
        let finished = finish(&mut state);
        let mut graph = Graph::assemble(context.clone(), raw, state.nodes, self.ownership)?;
        graph.footprint = state.footprint;
        if let Some(green) = &self.root.queue().green {
            // The captured kernels run in the stream's green context.
            let kept = Resource::keeping(context, green.clone());
            graph.footprint.add(User::Graph, &kept, Access::Read);
        }
        graph.is_as_captured = true;
        if state.has_lost_track {
            return Err(Error::invalid(
                "the capture is incomplete, because a driver call failed during it",
            ));
        }
        joined.and(finished).map(|()| graph)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Either it has ended already, or the caller gets the error or panic that cut it short.
        drop(self.end(|_| Ok(())));
        if !process::is_forked() {
            self.root.context().captures.end();
        }
    }
}
