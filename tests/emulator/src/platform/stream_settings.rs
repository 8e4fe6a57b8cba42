//! What can be read and set in a stream.

use std::collections::HashMap;
use std::ffi::{c_uint, c_ulonglong};

use cuda_sys::{CUcontext, CUresult, CUstream, CUstreamAttrID as Id, CUstreamAttrValue};

use crate::clock::QueueId;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const MODELLED: [Id; 3] = [
    Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW,
    Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY,
    Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN,
];

#[derive(Clone, Default)]
struct Attributes(HashMap<Id, CUstreamAttrValue>);

impl State {
    fn stream_attributes(&mut self, stream: CUstream) -> Answer<&mut Attributes> {
        let queue = self.stream(stream)?.queue;
        let all = self.area::<HashMap<QueueId, Attributes>>();
        Ok(all.entry(queue).or_default())
    }
}

impl Call {
    pub(crate) unsafe fn cu_stream_get_id(
        &mut self,
        stream: CUstream,
        id: *mut c_ulonglong,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(id, self.stream(stream)?.queue.0 as c_ulonglong) }
    }

    pub(crate) unsafe fn cu_stream_get_flags(
        &mut self,
        stream: CUstream,
        flags: *mut c_uint,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(flags, self.stream(stream)?.flags) }
    }

    pub(crate) unsafe fn cu_stream_get_ctx(
        &mut self,
        stream: CUstream,
        context: *mut CUcontext,
    ) -> Answer {
        let owner = self.stream(stream)?.context;
        let plain = self.contexts.by_id(owner).map(|(handle, _)| handle);
        let green = self.green_of(stream)?.map(super::green::converted);
        // SAFETY: the API's contract.
        unsafe {
            put(
                context,
                green
                    .or(plain)
                    .ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?,
            )
        }
    }

    pub(crate) unsafe fn cu_stream_get_attribute(
        &mut self,
        stream: CUstream,
        id: Id,
        value: *mut CUstreamAttrValue,
    ) -> Answer {
        ensure(MODELLED.contains(&id), NOT_SUPPORTED)?;
        let set = self.stream_attributes(stream)?.0.get(&id).copied();
        let mut unset = CUstreamAttrValue::default();
        if id == Id::CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY {
            unset.syncPolicy = cuda_sys::CUsynchronizationPolicy(u32::MAX);
        }
        // SAFETY: the API's contract.
        unsafe { put(value, set.unwrap_or(unset)) }
    }

    pub(crate) unsafe fn cu_stream_set_attribute(
        &mut self,
        stream: CUstream,
        id: Id,
        value: *const CUstreamAttrValue,
    ) -> Answer {
        ensure(MODELLED.contains(&id), NOT_SUPPORTED)?;
        // SAFETY: the API's contract.
        let value = *unsafe { value.as_ref() }.ok_or(INVALID_VALUE)?;
        self.stream_attributes(stream)?.0.insert(id, value);
        Ok(())
    }

    pub(crate) fn cu_stream_copy_attributes(&mut self, dst: CUstream, src: CUstream) -> Answer {
        ensure(
            self.stream(dst)?.context == self.stream(src)?.context,
            INVALID_VALUE,
        )?;
        *self.stream_attributes(dst)? = self.stream_attributes(src)?.clone();
        Ok(())
    }
}
