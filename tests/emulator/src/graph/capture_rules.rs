//! What the driver refuses during a capture. A refusal also invalidates the capture.

use std::cell::Cell;
use std::thread;

use cuda_sys::{CUgraph, CUgraphNodeType as Kind, CUresult, CUstreamCaptureMode as Mode, Export};

use super::CapturedEvent;
use crate::context::ContextId;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure};
use crate::stream::Stream;

pub(super) const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
pub(super) const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

/// Calls that a replay would not repeat, which only relaxed captures and threads may make. Waits
/// and queries of events are such calls too, but refuse a captured event first.
const UNSAFE_IN_CAPTURE: [Export; 10] = [
    Export::cu_mem_alloc,
    Export::cu_mem_alloc_pitch,
    Export::cu_mem_alloc_managed,
    Export::cu_mem_alloc_host,
    Export::cu_mem_host_alloc,
    Export::cu_mem_host_register,
    Export::cu_mem_free,
    Export::cu_mem_free_host,
    Export::cu_stream_synchronize,
    Export::cu_stream_query,
];

thread_local! {
    static MODE: Cell<Mode> = const { Cell::new(Mode::CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

/// The kind of node that a call's work becomes, or the status with which a capture refuses it.
pub(super) fn captured_kind(export: Export) -> Answer<Kind> {
    let by_prefix = [
        ("cuLaunchKernel", Ok(Kind::CU_GRAPH_NODE_TYPE_KERNEL)),
        (
            "cuLaunchCooperativeKernel",
            Ok(Kind::CU_GRAPH_NODE_TYPE_KERNEL),
        ),
        ("cuLaunchHostFunc", Ok(Kind::CU_GRAPH_NODE_TYPE_HOST)),
        ("cuMemcpyBatch", Err(UNSUPPORTED)),
        ("cuMemcpy3DBatch", Err(UNSUPPORTED)),
        ("cuMemcpyPeer", Err(UNSUPPORTED)),
        ("cuMemcpy3DPeer", Err(UNSUPPORTED)),
        ("cuMemcpy", Ok(Kind::CU_GRAPH_NODE_TYPE_MEMCPY)),
        ("cuMemset", Ok(Kind::CU_GRAPH_NODE_TYPE_MEMSET)),
        (
            "cuStreamWriteValue",
            Ok(Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP),
        ),
        (
            "cuStreamWaitValue",
            Ok(Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP),
        ),
        (
            "cuStreamBatchMemOp",
            Ok(Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP),
        ),
        (
            "cuSignalExternal",
            Ok(Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL),
        ),
        (
            "cuWaitExternal",
            Ok(Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT),
        ),
        // A GPU makes an allocation node of it, which is modelled only for explicit graphs.
        ("cuMemAlloc", Err(NOT_SUPPORTED)),
        ("cuMemFreeAsync", Err(INVALID_VALUE)),
    ];
    let found = by_prefix
        .into_iter()
        .find(|(prefix, _)| export.name().starts_with(prefix));
    found.map_or(Err(UNSUPPORTED), |(_, kind)| kind)
}

impl State {
    pub(super) fn invalidate(&mut self, capture: u64) {
        if let Some(capture) = self.captures().active.get_mut(&capture) {
            capture.is_invalid = true;
        }
    }

    fn refuse_for(&mut self, captures: Vec<u64>, status: CUresult) -> Answer {
        captures
            .iter()
            .for_each(|&capture| self.invalidate(capture));
        ensure(captures.is_empty(), status)
    }

    fn captures_of(&mut self, chosen: impl Fn(&Stream) -> bool) -> Vec<u64> {
        let members = self.captures().members.values();
        members
            .filter(|member| chosen(&member.stream))
            .map(|member| member.capture)
            .collect()
    }

    /// The captures that the context's legacy stream would have to wait for.
    pub(super) fn blocking_captures(&mut self, context: ContextId) -> Vec<u64> {
        self.captures_of(|stream| stream.context == context && stream.is_blocking())
    }

    pub(crate) fn refuse_if_captured(&mut self, stream: Stream, status: CUresult) -> Answer {
        let captures = self.captures_of(|member| member.queue == stream.queue);
        self.refuse_for(captures, status)
    }

    pub(crate) fn refuse_legacy_stream_in_capture(&mut self, context: ContextId) -> Answer {
        let captures = self.blocking_captures(context);
        self.refuse_for(captures, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    }

    pub(crate) fn refuse_context_wait_in_capture(&mut self, context: ContextId) -> Answer {
        let captures = self.captures_of(|stream| stream.context == context);
        self.refuse_for(captures, UNSUPPORTED)
    }

    pub(crate) fn refuse_captured_event(&mut self, event: &CapturedEvent) -> Answer {
        ensure(
            self.captures().active.contains_key(&event.capture),
            INVALID_VALUE,
        )?;
        self.refuse_for(vec![event.capture], CUresult::CUDA_ERROR_CAPTURED_EVENT)
    }

    pub(super) fn ensure_not_being_captured(&mut self, graph: CUgraph) -> Answer {
        let mut active = self.captures().active.values();
        ensure(
            active.all(|capture| capture.graph != graph),
            CUresult::CUDA_ERROR_ILLEGAL_STATE,
        )
    }
}

impl Call {
    /// Refuses the call if the modes of a capture and of this thread forbid it.
    pub(crate) fn obey_capture_modes(&mut self) -> Answer {
        if UNSAFE_IN_CAPTURE.contains(&self.export) {
            self.refuse_in_strict_capture()?;
        }
        Ok(())
    }

    pub(crate) fn refuse_in_strict_capture(&mut self) -> Answer {
        let (relaxed, global) = (
            Mode::CU_STREAM_CAPTURE_MODE_RELAXED,
            Mode::CU_STREAM_CAPTURE_MODE_GLOBAL,
        );
        if self.captures().active.is_empty() || MODE.get() == relaxed {
            return Ok(());
        }
        let strict = self.captures().active.iter().filter(|(_, capture)| {
            if capture.thread == thread::current().id() {
                capture.mode != relaxed
            } else {
                capture.mode == global && MODE.get() == global
            }
        });
        let strict = strict.map(|(&id, _)| id).collect();
        self.refuse_for(strict, UNSUPPORTED)
    }

    pub(crate) unsafe fn cu_thread_exchange_stream_capture_mode(
        &mut self,
        mode: *mut Mode,
    ) -> Answer {
        // SAFETY: the API's contract.
        let mode = unsafe { mode.as_mut() }.ok_or(INVALID_VALUE)?;
        *mode = MODE.replace(*mode);
        Ok(())
    }
}
