//! Events.

use std::cell::Cell;
use std::ffi::c_uint;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use cuda_sys::{CUevent, CUevent_flags, CUresult, CUstream};

use crate::ViolationKind;
use crate::clock::Point;
use crate::context::ContextId;
use crate::graph::{Action, CapturedEvent};
use crate::objects::Object;
use crate::schedule::{Nothing, Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

const DISABLE_TIMING: c_uint = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;

#[derive(Clone)]
pub(crate) struct Event {
    pub(crate) context: ContextId,
    pub(crate) flags: c_uint,
    pub(crate) recorded: Option<Point>,
    time: Stamp,
    captured: Option<CapturedEvent>,
}

impl Event {
    pub(crate) fn move_to(&mut self, point: Point, time: Stamp) {
        (self.recorded, self.time, self.captured) = (Some(point), time, None);
    }
}

impl Object for Event {
    const WHAT: &'static str = "event";
}

/// Notes when its place in the stream is reached.
#[derive(Clone, Default)]
pub(crate) struct Stamp(Rc<Cell<Option<Instant>>>);

impl Work for Stamp {
    fn run(&self, _: &mut Run<'_>) -> Answer<Progress> {
        self.0.set(Some(Instant::now()));
        Ok(Progress::Done)
    }
}

impl Call {
    pub(crate) fn event(&mut self, event: CUevent) -> Answer<&mut Event> {
        self.ensure_no_fault()?;
        self.object(event)
    }

    pub(crate) unsafe fn cu_event_create(&mut self, event: *mut CUevent, flags: c_uint) -> Answer {
        self.wait_for_blocked_calls();
        let context = self.current()?;
        let interprocess = flags & CUevent_flags::CU_EVENT_INTERPROCESS.0 != 0;
        ensure(
            flags < 8 && (!interprocess || flags & DISABLE_TIMING != 0),
            INVALID_VALUE,
        )?;
        let created = Event {
            context,
            flags,
            recorded: None,
            time: Stamp::default(),
            captured: None,
        };
        // SAFETY: the API's contract.
        unsafe { put(event, self.objects.insert(Some(context), created)) }
    }

    pub(crate) fn cu_event_destroy(&mut self, event: CUevent) -> Answer {
        self.ensure_no_fault()?;
        self.destroy_object::<Event, _>(event).map(drop)
    }

    pub(crate) fn cu_event_record(&mut self, event: CUevent, stream: CUstream) -> Answer {
        self.cu_event_record_with_flags(event, stream, 0)
    }

    pub(crate) fn cu_event_record_with_flags(
        &mut self,
        event: CUevent,
        handle: CUstream,
        external: c_uint,
    ) -> Answer {
        ensure(external <= 1, INVALID_VALUE)?;
        let stream = self.stream(handle)?;
        if self.event(event)?.context != stream.context {
            let message = "an event was recorded on a stream of another context";
            return Err(self.violation(ViolationKind::WrongContext, message));
        }
        if external != 0 {
            self.capture_external_event(stream, Action::Record(event))?;
        } else if self.is_captured(stream) {
            self.event(event)?.captured = Some(self.capture_event(stream)?);
        } else {
            let time = Stamp::default();
            let point = self.enqueue(handle, time.clone())?;
            if self.event(event)?.flags & CUevent_flags::CU_EVENT_INTERPROCESS.0 != 0 {
                // Another process cannot make our queue run.
                self.advance(point.tick);
            }
            self.event(event)?.move_to(point, time);
        }
        Ok(())
    }

    pub(crate) fn cu_stream_wait_event(
        &mut self,
        handle: CUstream,
        event: CUevent,
        external: c_uint,
    ) -> Answer {
        ensure(external <= 1, INVALID_VALUE)?;
        let stream = self.stream(handle)?;
        let Event {
            recorded, captured, ..
        } = self.event(event)?.clone();
        if external != 0 {
            self.capture_external_event(stream, Action::Wait(event))
        } else if let Some(captured) = captured {
            self.join_capture(stream, &captured)
        } else if !self.is_captured(stream) {
            self.enqueue_after(handle, recorded.as_slice(), Arc::new(Nothing))
                .map(drop)
        } else if recorded.is_some() {
            self.refuse_if_captured(stream, CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
        } else {
            Ok(())
        }
    }

    /// The point that the host would wait for.
    fn recording(&mut self, event: CUevent) -> Answer<Option<Point>> {
        let Event {
            recorded, captured, ..
        } = self.event(event)?.clone();
        captured.map_or(Ok(()), |captured| self.refuse_captured_event(&captured))?;
        self.refuse_in_strict_capture()?;
        Ok(recorded)
    }

    pub(crate) fn cu_event_synchronize(&mut self, event: CUevent) -> Answer {
        self.recording(event)?
            .map_or(Ok(()), |point| self.wait_for(&point))
    }

    pub(crate) fn cu_event_query(&mut self, event: CUevent) -> Answer {
        self.recording(event)?
            .map_or(Ok(()), |point| self.poll(&point))
    }

    pub(crate) unsafe fn cu_event_elapsed_time_v2(
        &mut self,
        milliseconds: *mut f32,
        start: CUevent,
        end: CUevent,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_event_elapsed_time(milliseconds, start, end) }
    }

    pub(crate) unsafe fn cu_event_elapsed_time(
        &mut self,
        milliseconds: *mut f32,
        start: CUevent,
        end: CUevent,
    ) -> Answer {
        let mut time_of = |event| {
            let event = self.event(event)?;
            let is_timed = event.flags & DISABLE_TIMING == 0 && event.recorded.is_some();
            ensure(is_timed, CUresult::CUDA_ERROR_INVALID_HANDLE)?;
            event.time.0.get().ok_or(CUresult::CUDA_ERROR_NOT_READY)
        };
        let (start, end) = (time_of(start)?, time_of(end)?);
        let seconds = (end - start).as_secs_f32() - (start - end).as_secs_f32();
        // SAFETY: the API's contract.
        unsafe { put(milliseconds, seconds * 1e3) }
    }
}
