//! Green contexts: groups of the primary context's streams, each with a set of SMs.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint};
use std::ptr;

use cuda_sys::{
    CUcontext, CUdevResource, CUdevResourceDesc, CUdevResourceType, CUdevice, CUevent, CUgreenCtx,
    CUstream, CUstream_flags,
};

use crate::clock::{Point, QueueId};
use crate::context::ContextId;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};
use crate::stream::Stream;
use crate::{Launch, ViolationKind};

struct Green {
    context: ContextId,
    sms: Vec<u32>,
    queues: Vec<QueueId>,
    /// What its later streams must wait for.
    waits: Vec<Point>,
}

impl Object for Green {
    const WHAT: &'static str = "green context";
}

/// The green context of each queue that has one.
#[derive(Default)]
struct Owners(HashMap<QueueId, CUgreenCtx>);

/// Handles are multiples of 16, so this is no other object's.
const CONVERSION_OFFSET: usize = 8;

pub(super) fn converted(green: CUgreenCtx) -> CUcontext {
    ptr::without_provenance_mut(green.addr() + CONVERSION_OFFSET)
}

/// # Green contexts
impl Launch<'_, '_> {
    /// The ids of the SMs that the kernel may run on: those of its green context, or all.
    pub fn sms(&mut self) -> Vec<u32> {
        let (queue, state) = (self.run.point.tick.queue, &mut *self.run.state);
        let owner = state.area::<Owners>().0.get(&queue).copied();
        match owner.and_then(|green| state.objects.find::<Green>(green.addr())) {
            Some(green) => green.sms.clone(),
            None => {
                let device = state.device_of(self.run.context);
                state.all_sms(device).unwrap_or_default().collect()
            }
        }
    }
}

impl State {
    pub(super) fn green_of(&mut self, stream: CUstream) -> Answer<Option<CUgreenCtx>> {
        let queue = self.stream(stream)?.queue;
        Ok(self.area::<Owners>().0.get(&queue).copied())
    }

    /// The ends of a green context's streams, if `context` was converted from one.
    pub(crate) fn ends_of_green_context(&mut self, context: usize) -> Option<Vec<Point>> {
        let green = self
            .objects
            .find::<Green>(context.checked_sub(CONVERSION_OFFSET)?)?;
        let ends = green
            .queues
            .iter()
            .map(|&queue| self.schedule.end_of(queue));
        Some(ends.collect())
    }

    fn green(&mut self, handle: CUgreenCtx) -> Answer<&mut Green> {
        self.ensure_no_fault()?;
        self.object(handle)
    }
}

impl Call {
    pub(crate) unsafe fn cu_green_ctx_create(
        &mut self,
        green: *mut CUgreenCtx,
        description: CUdevResourceDesc,
        device: CUdevice,
        flags: c_uint,
    ) -> Answer {
        ensure(flags < 2 && !green.is_null(), INVALID_VALUE)?;
        let sms = self.described_sms(description)?;
        let mut primary = ptr::null_mut();
        // SAFETY: the pointer is valid for the write.
        unsafe { self.cu_device_primary_ctx_retain(&mut primary, device) }?;
        let context = self.context(primary)?.id;
        let (queues, waits) = Default::default();
        let handle = self.objects.insert(
            Some(context),
            Green {
                context,
                sms,
                queues,
                waits,
            },
        );
        self.contexts
            .converted
            .insert(converted(handle).addr(), primary.addr());
        // SAFETY: the API's contract.
        unsafe { put(green, handle) }
    }

    pub(crate) fn cu_green_ctx_destroy(&mut self, handle: CUgreenCtx) -> Answer {
        self.ensure_no_fault()?;
        let Green {
            context, queues, ..
        } = self.destroy_object(handle)?;
        let has_stream = self
            .objects
            .all::<Stream>()
            .any(|stream| queues.contains(&stream.queue));
        let is_idle = |&queue| self.schedule.is_done(self.schedule.end_of(queue).tick);
        if has_stream || !queues.iter().all(is_idle) {
            let message = "a green context was destroyed before its streams or their work";
            self.violation(ViolationKind::Misuse, message);
        }
        self.contexts.converted.remove(&converted(handle).addr());
        let device = self.device_of(context);
        self.cu_device_primary_ctx_release(device)
    }

    pub(crate) unsafe fn cu_ctx_from_green_ctx(
        &mut self,
        context: *mut CUcontext,
        green: CUgreenCtx,
    ) -> Answer {
        self.green(green)?;
        // SAFETY: the API's contract.
        unsafe { put(context, converted(green)) }
    }

    pub(crate) unsafe fn cu_green_ctx_get_dev_resource(
        &mut self,
        green: CUgreenCtx,
        resource: *mut CUdevResource,
        kind: CUdevResourceType,
    ) -> Answer {
        let ids = self.green(green)?.sms.clone();
        // SAFETY: the API's contract.
        unsafe { put(resource, self.sm_resource(kind, ids)?) }
    }

    pub(crate) unsafe fn cu_green_ctx_stream_create(
        &mut self,
        stream: *mut CUstream,
        handle: CUgreenCtx,
        flags: c_uint,
        priority: c_int,
    ) -> Answer {
        ensure(
            flags == CUstream_flags::CU_STREAM_NON_BLOCKING.0,
            INVALID_VALUE,
        )?;
        let green = self.green(handle)?;
        let (context, waits) = (green.context, green.waits.clone());
        let created = self.create_stream(context, flags, priority)?;
        let queue = self.stream(created)?.queue;
        self.green(handle)?.queues.push(queue);
        self.area::<Owners>().0.insert(queue, handle);
        if !waits.is_empty() {
            self.follow(queue, &waits);
        }
        // SAFETY: the API's contract.
        unsafe { put(stream, created) }
    }

    pub(crate) unsafe fn cu_stream_get_green_ctx(
        &mut self,
        stream: CUstream,
        green: *mut CUgreenCtx,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(green, self.green_of(stream)?.unwrap_or_default()) }
    }

    pub(crate) fn cu_green_ctx_record_event(
        &mut self,
        green: CUgreenCtx,
        event: CUevent,
    ) -> Answer {
        self.green(green)?;
        self.cu_ctx_record_event(converted(green), event)
    }

    pub(crate) fn cu_green_ctx_wait_event(&mut self, green: CUgreenCtx, event: CUevent) -> Answer {
        let recording = self.recording(event)?;
        for queue in self.green(green)?.queues.clone() {
            self.follow(queue, recording.as_slice());
        }
        self.green(green)?.waits.extend(recording);
        Ok(())
    }
}
