//! Stream capture: work becomes nodes instead of being queued.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::ptr;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use cuda_sys::{
    CU_STREAM_LEGACY, CUgraph, CUgraphNode, CUgraphNodeType as Kind, CUresult, CUstream,
    CUstreamCaptureMode as Mode, CUstreamCaptureStatus as Status,
};

use super::capture_rules::{INVALIDATED, UNSUPPORTED, captured_kind};
use super::definition::{Action, Content, input};
use crate::clock::QueueId;
use crate::schedule::Work;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};
use crate::stream::Stream;

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;

pub(super) struct Capture {
    pub(super) graph: CUgraph,
    pub(super) mode: Mode,
    pub(super) thread: ThreadId,
    pub(super) is_invalid: bool,
    origin: QueueId,
    /// Nodes that need not be joined: those that the graph had before, and those that were taken out
    /// of a stream's dependencies.
    excused: Vec<CUgraphNode>,
}

/// A stream that takes part in a capture.
pub(super) struct Member {
    pub(super) capture: u64,
    pub(super) stream: Stream,
    frontier: Vec<CUgraphNode>,
}

/// What an event stands for if it was last recorded in a capture.
#[derive(Clone)]
pub(crate) struct CapturedEvent {
    pub(super) capture: u64,
    frontier: Vec<CUgraphNode>,
}

#[derive(Default)]
pub(super) struct Captures {
    pub(super) active: BTreeMap<u64, Capture>,
    pub(super) members: BTreeMap<QueueId, Member>,
    /// Collects the work of a call that is only made to build an explicit node.
    intercepted: Option<Vec<Arc<dyn Work>>>,
    issued: u64,
}

fn extend_set(set: &mut Vec<CUgraphNode>, nodes: &[CUgraphNode]) {
    for node in nodes {
        if !set.contains(node) {
            set.push(*node);
        }
    }
}

impl State {
    pub(super) fn captures(&mut self) -> &mut Captures {
        self.area()
    }

    pub(crate) fn is_captured(&mut self, stream: Stream) -> bool {
        self.captures().members.contains_key(&stream.queue)
    }

    /// The stream's part in its capture, which must still be valid.
    fn member(&mut self, stream: Stream) -> Answer<(&mut Member, &mut Capture)> {
        let Captures {
            active, members, ..
        } = self.captures();
        let member = members.get_mut(&stream.queue).ok_or(ILLEGAL_STATE)?;
        let capture = active.get_mut(&member.capture).ok_or(ILLEGAL_STATE)?;
        ensure(!capture.is_invalid, INVALIDATED)?;
        Ok((member, capture))
    }

    fn append(&mut self, stream: Stream, content: Content) -> Answer {
        let (member, capture) = self.member(stream)?;
        let (graph, frontier) = (capture.graph, member.frontier.clone());
        self.member(stream)?.0.frontier = vec![self.add_node(graph, &frontier, content)?];
        Ok(())
    }

    /// Adds the node of an event that is recorded or awaited with the "external" flag.
    pub(crate) fn capture_external_event(&mut self, stream: Stream, action: Action) -> Answer {
        let kind = match action {
            Action::Record(_) => Kind::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            _ => Kind::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
        };
        self.append(stream, Content::new(kind, action))
    }

    pub(crate) fn capture_event(&mut self, stream: Stream) -> Answer<CapturedEvent> {
        let (member, _) = self.member(stream)?;
        Ok(CapturedEvent {
            capture: member.capture,
            frontier: member.frontier.clone(),
        })
    }

    /// Makes the stream wait for a captured event, which draws it into that capture.
    pub(crate) fn join_capture(&mut self, stream: Stream, event: &CapturedEvent) -> Answer {
        let captures = self.captures();
        ensure(captures.active.contains_key(&event.capture), INVALID_VALUE)?;
        let joined = Member {
            capture: event.capture,
            stream,
            frontier: Vec::new(),
        };
        if captures
            .members
            .entry(stream.queue)
            .or_insert(joined)
            .capture
            != event.capture
        {
            self.invalidate(event.capture);
            return self.refuse_if_captured(stream, CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE);
        }
        extend_set(&mut self.member(stream)?.0.frontier, &event.frontier);
        Ok(())
    }

    fn capture_status(&mut self, handle: CUstream) -> Answer<Status> {
        let stream = self.stream(handle)?;
        if handle <= CU_STREAM_LEGACY {
            ensure(
                self.blocking_captures(stream.context).is_empty(),
                CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            )?;
        }
        Ok(match self.member(stream) {
            Ok(_) => Status::CU_STREAM_CAPTURE_STATUS_ACTIVE,
            Err(INVALIDATED) => Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Err(_) => Status::CU_STREAM_CAPTURE_STATUS_NONE,
        })
    }

    /// Whether all work of the other streams leads to the origin's end.
    fn is_joined(&mut self, capture: &Capture, frontier: &[CUgraphNode]) -> Answer<bool> {
        let graph = self.graph(capture.graph)?;
        let mut leaves: std::collections::BTreeSet<_> = graph.nodes.keys().copied().collect();
        graph.edges().for_each(|(from, _)| _ = leaves.remove(&from));
        Ok(leaves
            .iter()
            .all(|leaf| frontier.contains(leaf) || capture.excused.contains(leaf)))
    }
}

// SAFETY, for all the blocks below: the API's contract.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Call {
    /// Takes the work if it is not to be queued, and says whether it did.
    pub(crate) fn divert(&mut self, stream: Stream, work: &Arc<dyn Work>) -> Answer<bool> {
        if let Some(intercepted) = &mut self.captures().intercepted {
            intercepted.push(work.clone());
            return Ok(true);
        }
        if !self.is_captured(stream) {
            return Ok(false);
        }
        match captured_kind(self.export) {
            Ok(kind) => {
                let mut content = Content::new(kind, Action::Work(vec![work.clone()]));
                content.parameters = work.parameters();
                self.append(stream, content)?
            }
            Err(NOT_SUPPORTED) => return Err(NOT_SUPPORTED),
            Err(status) => self.refuse_if_captured(stream, status)?,
        }
        Ok(true)
    }

    /// The work that `queue` would put on the stream that it is given.
    pub(super) fn intercept(
        &mut self,
        queue: impl FnOnce(&mut Self, CUstream) -> Answer,
    ) -> Answer<Action> {
        self.captures().intercepted = Some(Vec::new());
        let queued = queue(self, cuda_sys::CU_STREAM_PER_THREAD);
        let work = self.captures().intercepted.take().unwrap_or_default();
        queued.map(|()| Action::Work(work))
    }

    pub(crate) fn cu_stream_begin_capture(&mut self, handle: CUstream, mode: Mode) -> Answer {
        self.begin_capture(handle, mode, None, Vec::new())
    }

    pub(crate) unsafe fn cu_stream_begin_capture_to_graph(
        &mut self,
        handle: CUstream,
        graph: CUgraph,
        nodes: *const CUgraphNode,
        edge_data: *const cuda_sys::CUgraphEdgeData,
        len: usize,
        mode: Mode,
    ) -> Answer {
        ensure(edge_data.is_null(), NOT_SUPPORTED)?;
        self.ensure_not_being_captured(graph)?;
        let frontier = unsafe { input(nodes, len) }?.to_vec();
        let known = &self.graph(graph)?.nodes;
        ensure(
            frontier.iter().all(|node| known.contains_key(node)),
            INVALID_VALUE,
        )?;
        self.begin_capture(handle, mode, Some(graph), frontier)
    }

    fn begin_capture(
        &mut self,
        handle: CUstream,
        mode: Mode,
        existing: Option<CUgraph>,
        frontier: Vec<CUgraphNode>,
    ) -> Answer {
        let stream = self.stream(handle)?;
        ensure(handle > CU_STREAM_LEGACY, UNSUPPORTED)?;
        ensure(!self.is_captured(stream), ILLEGAL_STATE)?;
        let graph = existing.map_or_else(|| self.new_graph(), Ok)?;
        let capture = Capture {
            graph,
            mode,
            thread: thread::current().id(),
            is_invalid: false,
            origin: stream.queue,
            excused: self.graph(graph)?.nodes.keys().copied().collect(),
        };
        let captures = self.captures();
        captures.issued += 1;
        captures.active.insert(captures.issued, capture);
        let member = Member {
            capture: captures.issued,
            stream,
            frontier,
        };
        captures.members.insert(stream.queue, member);
        Ok(())
    }

    pub(crate) unsafe fn cu_stream_end_capture(
        &mut self,
        handle: CUstream,
        graph: *mut CUgraph,
    ) -> Answer {
        let queue = self.stream(handle)?.queue;
        let Captures {
            active, members, ..
        } = self.captures();
        let member = members.get(&queue).ok_or(ILLEGAL_STATE)?;
        let (id, frontier) = (member.capture, member.frontier.clone());
        ensure(
            active[&id].origin == queue,
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
        )?;
        members.retain(|_, member| member.capture != id);
        let capture = active.remove(&id).ok_or(ILLEGAL_STATE)?;

        let may_end_here = capture.mode == Mode::CU_STREAM_CAPTURE_MODE_RELAXED
            || capture.thread == thread::current().id();
        let verdict = ensure(
            may_end_here,
            CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
        )
        .and(ensure(!capture.is_invalid, INVALIDATED))
        .and(ensure(
            self.is_joined(&capture, &frontier)?,
            CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
        ));
        if verdict.is_err() {
            self.destroy_graph(capture.graph)?;
        }
        verdict.and(unsafe { put(graph, verdict.map_or(ptr::null_mut(), |()| capture.graph)) })
    }

    pub(crate) unsafe fn cu_stream_is_capturing(
        &mut self,
        stream: CUstream,
        status: *mut Status,
    ) -> Answer {
        unsafe { put(status, self.capture_status(stream)?) }
    }

    pub(crate) unsafe fn cu_stream_get_capture_info(
        &mut self,
        stream: CUstream,
        status: *mut Status,
        id: *mut u64,
        graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode,
        len: *mut usize,
    ) -> Answer {
        unsafe { put(status, self.capture_status(stream)?) }?;
        let stream = self.stream(stream)?;
        if let Ok((member, capture)) = self.member(stream) {
            // Each of these outputs is optional.
            let _ = unsafe {
                [
                    put(id, member.capture),
                    put(graph, capture.graph),
                    put(nodes, member.frontier.as_ptr()),
                    put(len, member.frontier.len()),
                ]
            };
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_stream_update_capture_dependencies(
        &mut self,
        stream: CUstream,
        nodes: *mut CUgraphNode,
        len: usize,
        replace: c_uint,
    ) -> Answer {
        let (stream, nodes) = (self.stream(stream)?, unsafe { input(nodes, len) }?.to_vec());
        let graph = self.member(stream)?.1.graph;
        let graph = self.graph(graph)?;
        ensure(
            replace <= 1 && nodes.iter().all(|node| graph.nodes.contains_key(node)),
            INVALID_VALUE,
        )?;
        let (member, capture) = self.member(stream)?;
        if replace == 1 {
            capture.excused.append(&mut member.frontier);
        }
        extend_set(&mut member.frontier, &nodes);
        Ok(())
    }
}
