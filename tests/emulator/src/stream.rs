//! Streams, the default ones included.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use cuda_sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUresult, CUstream, CUstream_flags};

use crate::clock::{Point, QueueId};
use crate::context::ContextId;
use crate::objects::Object;
use crate::schedule::{Work, start_of};
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

const MOST_URGENT: c_int = -5;
const NON_BLOCKING: c_uint = CUstream_flags::CU_STREAM_NON_BLOCKING.0;

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub(crate) queue: QueueId,
    pub(crate) context: ContextId,
    pub(crate) flags: c_uint,
    pub(crate) priority: c_int,
}

impl Stream {
    /// Whether it waits for the legacy stream, and that for it.
    pub(crate) fn is_blocking(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }
}

impl Object for Stream {
    const WHAT: &'static str = "stream";
}

/// The legacy stream of each context, and with a thread, the per-thread one.
#[derive(Default)]
struct DefaultQueues(HashMap<(ContextId, Option<ThreadId>), QueueId>);

impl State {
    /// The stream behind a handle. A default stream is that of the current context.
    pub(crate) fn stream(&mut self, handle: CUstream) -> Answer<Stream> {
        self.ensure_no_fault()?;
        if handle > CU_STREAM_PER_THREAD {
            return self.object(handle).copied();
        }
        let context = self.current()?;
        let thread = (handle == CU_STREAM_PER_THREAD).then(|| thread::current().id());
        let queue = self.default_queue(context, thread);
        Ok(Stream {
            queue,
            context,
            flags: 0,
            priority: 0,
        })
    }

    fn default_queue(&mut self, context: ContextId, thread: Option<ThreadId>) -> QueueId {
        if let Some(&queue) = self.area::<DefaultQueues>().0.get(&(context, thread)) {
            return queue;
        }
        let queue = self.schedule.new_queue(context);
        self.follow_context_waits(queue);
        self.area::<DefaultQueues>()
            .0
            .insert((context, thread), queue);
        queue
    }

    /// The legacy stream and the blocking streams of a context wait for each other.
    fn implicit_waits(&mut self, handle: CUstream, stream: Stream) -> Vec<Point> {
        let mut queues = Vec::new();
        if handle <= CU_STREAM_LEGACY {
            let created = self
                .objects
                .all::<Stream>()
                .filter(|other| other.is_blocking());
            queues.extend(created.map(|other| other.queue));
            queues.extend(self.area::<DefaultQueues>().0.values());
        } else if stream.is_blocking() {
            queues.push(self.default_queue(stream.context, None));
        }
        queues.retain(|&queue| {
            queue != stream.queue && self.schedule.context_of(queue) == stream.context
        });
        queues
            .into_iter()
            .map(|queue| self.schedule.end_of(queue))
            .collect()
    }

    /// The point that follows all work on a stream, which must not be in a capture.
    pub(crate) fn end_of_stream(&mut self, handle: CUstream) -> Answer<Point> {
        let stream = self.stream(handle)?;
        self.refuse_if_captured(stream, CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        Ok(self.schedule.end_of(stream.queue))
    }

    pub(crate) fn create_stream(
        &mut self,
        context: ContextId,
        flags: c_uint,
        priority: c_int,
    ) -> Answer<CUstream> {
        ensure(flags & !NON_BLOCKING == 0, INVALID_VALUE)?;
        let (queue, priority) = (
            self.schedule.new_queue(context),
            priority.clamp(MOST_URGENT, 0),
        );
        self.follow_context_waits(queue);
        Ok(self.objects.insert(
            Some(context),
            Stream {
                queue,
                context,
                flags,
                priority,
            },
        ))
    }
}

impl Call {
    /// Every entry point queues its work through this. Work that becomes a graph node instead
    /// gives a point that is complete already.
    pub(crate) fn enqueue(&mut self, handle: CUstream, work: impl Work) -> Answer<Point> {
        self.enqueue_after(handle, &[], Arc::new(work))
    }

    pub(crate) fn enqueue_after(
        &mut self,
        handle: CUstream,
        after: &[Point],
        work: Arc<dyn Work>,
    ) -> Answer<Point> {
        let queue = self.stream(handle)?.queue;
        self.wait_for_room(queue);
        let (stream, export) = (self.stream(handle)?, self.export);
        if self.current()? != stream.context {
            let message = format!("{export} on a stream whose context is not current");
            return Err(self.violation(crate::ViolationKind::WrongContext, message));
        }
        if self.divert(stream, &work)? {
            return Ok(start_of(stream.queue));
        }
        if handle <= CU_STREAM_LEGACY {
            self.refuse_legacy_stream_in_capture(stream.context)?;
        }
        let mut waits = self.implicit_waits(handle, stream);
        waits.extend_from_slice(after);
        Ok(self.schedule.push(stream.queue, export, &waits, work))
    }

    /// Waits for a whole context, as `cuCtxSynchronize` and the frees that synchronize do.
    pub(crate) fn synchronize_context(&mut self, context: ContextId) -> Answer {
        self.refuse_context_wait_in_capture(context)?;
        self.wait_before_a_free(context)
    }

    /// Unlike `cuCtxSynchronize`, the wait within a free leaves captures whole.
    pub(crate) fn wait_before_a_free(&mut self, context: ContextId) -> Answer {
        self.wait_for_all(Some(context))?;
        self.release_pool_excess();
        Ok(())
    }

    pub(crate) unsafe fn cu_stream_create(
        &mut self,
        stream: *mut CUstream,
        flags: c_uint,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_stream_create_with_priority(stream, flags, 0) }
    }

    pub(crate) unsafe fn cu_stream_create_with_priority(
        &mut self,
        stream: *mut CUstream,
        flags: c_uint,
        priority: c_int,
    ) -> Answer {
        let context = self.current()?;
        // SAFETY: the API's contract.
        unsafe { put(stream, self.create_stream(context, flags, priority)?) }
    }

    pub(crate) fn cu_stream_destroy(&mut self, stream: CUstream) -> Answer {
        self.ensure_no_fault()?;
        self.destroy_object::<Stream, _>(stream).map(drop)
    }

    pub(crate) unsafe fn cu_stream_get_priority(
        &mut self,
        stream: CUstream,
        priority: *mut c_int,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(priority, self.stream(stream)?.priority) }
    }

    pub(crate) unsafe fn cu_ctx_get_stream_priority_range(
        &mut self,
        least: *mut c_int,
        most: *mut c_int,
    ) -> Answer {
        self.current()?;
        // SAFETY: the API's contract, in which both outputs are optional.
        let _ = unsafe { (put(least, 0), put(most, MOST_URGENT)) };
        Ok(())
    }

    pub(crate) fn cu_stream_synchronize(&mut self, stream: CUstream) -> Answer {
        let end = self.end_of_stream(stream)?;
        self.wait_for(&end)?;
        self.release_pool_excess();
        Ok(())
    }

    pub(crate) fn cu_stream_query(&mut self, stream: CUstream) -> Answer {
        let end = self.end_of_stream(stream)?;
        self.poll(&end)
    }
}
