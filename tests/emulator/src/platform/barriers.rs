//! Events that cover all the streams of a context.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use cuda_sys::{CUcontext, CUevent, CUresult, CUstream_flags, Export};

use crate::clock::{Point, QueueId};
use crate::context::ContextId;
use crate::event::Event;
use crate::schedule::Nothing;
use crate::state::{Answer, Call, State, ensure};
use crate::stream::Stream;

/// What the streams that a context makes later must wait for.
#[derive(Default)]
struct ContextWaits(HashMap<ContextId, Vec<Point>>);

impl State {
    /// Has a new queue follow the events that its context was told to wait for.
    pub(crate) fn follow_context_waits(&mut self, queue: QueueId) {
        let context = self.schedule.context_of(queue);
        if let Some(points) = self.area::<ContextWaits>().0.get(&context).cloned() {
            self.follow(queue, &points);
        }
    }

    pub(super) fn follow(&mut self, queue: QueueId, points: &[Point]) {
        let work = Arc::new(Nothing);
        self.schedule
            .push(queue, Export::cu_ctx_wait_event, points, work);
    }

    pub(super) fn recording(&mut self, event: CUevent) -> Answer<Option<Point>> {
        self.ensure_no_fault()?;
        Ok(self.object::<Event, _>(event)?.recorded.clone())
    }
}

impl Call {
    /// Records `event` on a stream of its own, which follows `ends`.
    pub(super) fn record_after(
        &mut self,
        context: ContextId,
        event: CUevent,
        ends: &[Point],
    ) -> Answer {
        let is_own = self.object::<Event, _>(event)?.context == context;
        ensure(is_own, CUresult::CUDA_ERROR_INVALID_HANDLE)?;
        let handle = self.contexts.by_id(context).map(|(handle, _)| handle);
        let stream = self.create_stream(context, CUstream_flags::CU_STREAM_NON_BLOCKING.0, 0)?;
        let queue = self.stream(stream)?.queue;
        self.follow(queue, ends);
        self.cu_ctx_push_current(handle.unwrap_or_default())?;
        let recorded = self.cu_event_record(event, stream);
        // SAFETY: the output is optional.
        unsafe { self.cu_ctx_pop_current(ptr::null_mut()) }?;
        self.cu_stream_destroy(stream).and(recorded)
    }

    pub(crate) fn cu_ctx_record_event(&mut self, handle: CUcontext, event: CUevent) -> Answer {
        let context = self.context(handle)?.id;
        self.refuse_context_wait_in_capture(context)?;
        let ends = self.ends_of_green_context(handle.addr());
        let ends = ends.unwrap_or_else(|| self.schedule.unseen_ends(Some(context)));
        self.record_after(context, event, &ends)
    }

    pub(crate) fn cu_ctx_wait_event(&mut self, handle: CUcontext, event: CUevent) -> Answer {
        let context = self.context(handle)?.id;
        let recording = self.recording(event)?;
        let streams = self
            .objects
            .all::<Stream>()
            .filter(|stream| stream.context == context);
        for queue in streams.map(|stream| stream.queue).collect::<Vec<_>>() {
            self.follow(queue, recording.as_slice());
        }
        let waits = self.area::<ContextWaits>().0.entry(context).or_default();
        waits.extend(recording);
        Ok(())
    }
}
