//! The driver's calls on a stream that is being captured.

use std::sync::Arc;
use std::{ptr, slice};

use cuda_sys::{
    CUgraph, CUgraphNode, CUstream, CUstreamCaptureStatus, CUstreamUpdateCaptureDependencies_flags,
};

use crate::base::error::{Error, Result};
use crate::engine::capture::topology::list_pointer;
use crate::engine::context::{Active, Context};
use crate::engine::event::Event;

pub(crate) struct Status {
    pub(crate) status: CUstreamCaptureStatus,
    pub(crate) id: u64,
    graph: CUgraph,
}

/// Queries a stream's capture. Pass null for `nodes` and `len` to skip the list of dependencies,
/// which another thread could invalidate.
///
/// # Safety
/// `stream` is a live stream of the active context, and the pointers are null or valid for a write.
unsafe fn query(
    _: &Active<'_>,
    stream: CUstream,
    nodes: *mut *const CUgraphNode,
    len: *mut usize,
) -> Result<Status> {
    let (mut status, mut id) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, 0);
    let mut graph = ptr::null_mut();
    // SAFETY: the caller's promise, and the other pointers are valid for the writes.
    unsafe {
        call!(cu_stream_get_capture_info(
            stream,
            &mut status,
            &mut id,
            &mut graph,
            nodes,
            len
        ))
    }?;
    Ok(Status { status, id, graph })
}

/// # Safety
/// `stream` is a live stream of the active context.
pub(crate) unsafe fn status(active: &Active<'_>, stream: CUstream) -> Result<Status> {
    // SAFETY: the caller's promise.
    unsafe { query(active, stream, ptr::null_mut(), ptr::null_mut()) }
}

/// The id and the graph of the stream's capture, unless that is invalidated or over.
///
/// # Safety
/// As [`status`].
pub(super) unsafe fn graph(
    active: &Active<'_>,
    stream: CUstream,
) -> Result<Option<(u64, CUgraph)>> {
    // SAFETY: the caller's promise.
    let Status { status, id, graph } = unsafe { status(active, stream) }?;
    Ok((status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE).then_some((id, graph)))
}

/// The nodes that the stream's next one will depend on.
///
/// # Safety
/// `stream` is a private stream of the active context, and its capture is locked.
pub(crate) unsafe fn frontier(active: &Active<'_>, stream: CUstream) -> Result<Vec<CUgraphNode>> {
    let (mut nodes, mut len) = (ptr::null(), 0);
    // SAFETY: the caller's promise.
    let capture = unsafe { query(active, stream, &mut nodes, &mut len) }?;
    if capture.status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
        return Err(Error::invalid(
            "the driver has invalidated this capture, because of a call that it cannot capture",
        ));
    }
    if nodes.is_null() {
        return Ok(Vec::new());
    }
    // SAFETY: the list is valid until the stream's next call, which the lock keeps away.
    Ok(unsafe { slice::from_raw_parts(nodes, len) }.to_vec())
}

/// # Safety
/// `stream` is a live stream of the active context, and the nodes are of its capture.
pub(crate) unsafe fn set_frontier(
    _: &Active<'_>,
    stream: CUstream,
    nodes: Vec<CUgraphNode>,
) -> Result<()> {
    let replace = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
    let list = list_pointer(&nodes).cast_mut();
    // SAFETY: the caller's promise, and the list, which the driver only reads, has this length.
    unsafe {
        call!(cu_stream_update_capture_dependencies(
            stream,
            list,
            nodes.len(),
            replace
        ))
    }
}

/// Makes `to` wait for `from` through an event, which is how streams must enter and leave a
/// capture.
///
/// # Safety
/// Both are live streams of `context`.
pub(crate) unsafe fn link(context: &Arc<Context>, from: CUstream, to: CUstream) -> Result<()> {
    let _active = context.enter()?;
    let event = Event::new(context)?;
    // SAFETY: the caller's promise, and the event is ours alone.
    unsafe {
        call!(cu_event_record(event.as_raw(), from))?;
        call!(cu_stream_wait_event(to, event.as_raw(), 0))
    }
}
