//! Contexts, and each thread's stack of them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{c_int, c_uint, c_ulonglong};
use std::ptr;
use std::thread::{self, ThreadId};

use cuda_sys::{CUcontext, CUdevice, CUresult};

use crate::ViolationKind;
use crate::state::{Answer, Call, State, ensure, put};

/// One life of a context. A primary context keeps its handle across a reset, and not this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ContextId(pub(crate) usize);

pub(crate) struct Context {
    pub(crate) id: ContextId,
    pub(crate) device: CUdevice,
    pub(crate) flags: c_uint,
}

#[derive(Default)]
pub(crate) struct Contexts {
    /// The live ones, by handle.
    live: BTreeMap<usize, Context>,
    retains: HashMap<CUdevice, usize>,
    /// What a primary context starts with.
    primary_flags: HashMap<CUdevice, c_uint>,
    /// The handles that green contexts were converted to, each with its primary context's.
    pub(crate) converted: HashMap<usize, usize>,
    /// Not thread-local, so that it can be used while a thread's locals are destroyed.
    stacks: HashMap<ThreadId, Vec<usize>>,
}

fn primary_handle(device: CUdevice) -> usize {
    0x100 + device as usize * 16
}

impl Contexts {
    fn stack(&mut self) -> &mut Vec<usize> {
        self.stacks.entry(thread::current().id()).or_default()
    }

    /// The calling thread's handle, or 0.
    pub(crate) fn top(&mut self) -> usize {
        self.stack().last().copied().unwrap_or(0)
    }

    pub(crate) fn by_id(&self, id: ContextId) -> Option<(CUcontext, &Context)> {
        let (&handle, context) = self.live.iter().find(|(_, context)| context.id == id)?;
        Some((ptr::without_provenance_mut(handle), context))
    }
}

impl State {
    /// The calling thread's context, which most calls need.
    pub(crate) fn current(&mut self) -> Answer<ContextId> {
        let handle = self.contexts.top();
        self.ensure_no_fault()?;
        Ok(self.context(ptr::without_provenance_mut(handle))?.id)
    }

    pub(crate) fn current_device(&mut self) -> Answer<CUdevice> {
        self.current().map(|context| self.device_of(context))
    }

    pub(crate) fn device_of(&self, context: ContextId) -> CUdevice {
        self.contexts
            .by_id(context)
            .map_or(cuda_sys::CU_DEVICE_INVALID, |(_, context)| context.device)
    }

    pub(crate) fn context(&mut self, handle: CUcontext) -> Answer<&mut Context> {
        let primary = self.contexts.converted.get(&handle.addr());
        let handle = primary.map_or(handle, |&primary| ptr::without_provenance_mut(primary));
        if !self.contexts.live.contains_key(&handle.addr()) {
            let message = format!("a call needs a live context, and got {handle:?}");
            return Err(self.violation(ViolationKind::WrongContext, message));
        }
        Ok(self
            .contexts
            .live
            .get_mut(&handle.addr())
            .expect("just found"))
    }

    pub(crate) fn start_context(
        &mut self,
        handle: usize,
        device: CUdevice,
        flags: c_uint,
    ) -> CUcontext {
        if !self.contexts.live.contains_key(&handle) {
            let id = ContextId(self.objects.new_handle());
            self.contexts
                .live
                .insert(handle, Context { id, device, flags });
            self.inherit_core_dump_settings(id);
        }
        ptr::without_provenance_mut(handle)
    }
}

impl Call {
    /// As on hardware, pools and their memory survive.
    pub(crate) fn end_context(&mut self, handle: usize) {
        let Some(id) = self.contexts.live.get(&handle).map(|context| context.id) else {
            return;
        };
        // A fault does not keep a context from ending.
        let _ = self.wait_for_all(Some(id));
        self.contexts.live.remove(&handle);
        self.objects.end_context(id);
        self.space.end_context(id);
    }

    pub(crate) unsafe fn cu_device_primary_ctx_retain(
        &mut self,
        context: *mut CUcontext,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        self.ensure_no_fault()?;
        *self.contexts.retains.entry(device).or_default() += 1;
        let flags = *self.contexts.primary_flags.entry(device).or_default();
        // SAFETY: the API's contract.
        unsafe {
            put(
                context,
                self.start_context(primary_handle(device), device, flags),
            )
        }
    }

    pub(crate) fn cu_device_primary_ctx_release(&mut self, device: CUdevice) -> Answer {
        self.ensure_device(device)?;
        let retains = self.contexts.retains.entry(device).or_default();
        let Some(remaining) = retains.checked_sub(1) else {
            return Err(self.violation(ViolationKind::WrongContext, "a release without a retain"));
        };
        *retains = remaining;
        if remaining == 0 {
            self.end_context(primary_handle(device));
        }
        Ok(())
    }

    pub(crate) fn cu_device_primary_ctx_reset(&mut self, device: CUdevice) -> Answer {
        self.ensure_device(device)?;
        self.end_context(primary_handle(device));
        Ok(())
    }

    pub(crate) unsafe fn cu_device_primary_ctx_get_state(
        &mut self,
        device: CUdevice,
        flags: *mut c_uint,
        active: *mut c_int,
    ) -> Answer {
        self.ensure_device(device)?;
        let initial = *self.contexts.primary_flags.entry(device).or_default();
        let context = self.contexts.live.get(&primary_handle(device));
        // SAFETY: the API's contract.
        unsafe {
            put(flags, context.map_or(initial, |context| context.flags))?;
            put(active, context.is_some().into())
        }
    }

    pub(crate) fn cu_device_primary_ctx_set_flags(
        &mut self,
        device: CUdevice,
        flags: c_uint,
    ) -> Answer {
        self.ensure_device(device)?;
        self.ensure_context_flags(flags)?;
        self.contexts.primary_flags.insert(device, flags);
        if let Some(context) = self.contexts.live.get_mut(&primary_handle(device)) {
            context.flags = flags;
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_create(
        &mut self,
        context: *mut CUcontext,
        flags: c_uint,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        self.ensure_no_fault()?;
        self.ensure_context_flags(flags)?;
        let handle = self.objects.new_handle();
        self.contexts.stack().push(handle);
        // SAFETY: the API's contract.
        unsafe { put(context, self.start_context(handle, device, flags)) }
    }

    pub(crate) fn cu_ctx_destroy(&mut self, context: CUcontext) -> Answer {
        let device = self.context(context)?.device;
        ensure(
            context.addr() != primary_handle(device),
            CUresult::CUDA_ERROR_INVALID_CONTEXT,
        )?;
        self.contexts.stack().pop_if(|top| *top == context.addr());
        self.end_context(context.addr());
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_get_current(&mut self, context: *mut CUcontext) -> Answer {
        let handle = self.contexts.top();
        // SAFETY: the API's contract.
        unsafe { put(context, ptr::without_provenance_mut(handle)) }
    }

    pub(crate) fn cu_ctx_set_current(&mut self, context: CUcontext) -> Answer {
        // The handle of a primary context stays valid while the context is inactive.
        let is_primary = self
            .contexts
            .retains
            .keys()
            .any(|&device| primary_handle(device) == context.addr());
        if !context.is_null() && !is_primary {
            self.context(context)?;
        }
        let stack = self.contexts.stack();
        stack.pop();
        stack.extend((!context.is_null()).then_some(context.addr()));
        Ok(())
    }

    pub(crate) fn cu_ctx_push_current(&mut self, context: CUcontext) -> Answer {
        self.context(context)?;
        self.contexts.stack().push(context.addr());
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_pop_current(&mut self, context: *mut CUcontext) -> Answer {
        let handle = self
            .contexts
            .stack()
            .pop()
            .ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        // SAFETY: the API's contract, in which this output is optional.
        let _ = unsafe { put(context, ptr::without_provenance_mut(handle)) };
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_get_device(&mut self, device: *mut CUdevice) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(device, self.current_device()?) }
    }

    pub(crate) unsafe fn cu_ctx_get_id(
        &mut self,
        context: CUcontext,
        id: *mut c_ulonglong,
    ) -> Answer {
        let context = if context.is_null() {
            self.current()?
        } else {
            self.context(context)?.id
        };
        // SAFETY: the API's contract.
        unsafe { put(id, context.0 as c_ulonglong) }
    }

    pub(crate) fn cu_ctx_synchronize(&mut self) -> Answer {
        let context = self.current()?;
        let handle = self.contexts.top();
        match self.ends_of_green_context(handle) {
            Some(ends) => ends.iter().try_for_each(|end| self.wait_for(end)),
            None => self.synchronize_context(context),
        }
    }
}
