//! Execution affinity, which a device has while its attribute `MPS_ENABLED` is set.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint};

use cuda_sys::{
    CUcontext, CUctxCreateParams, CUdevice, CUdevice_attribute, CUexecAffinityParam,
    CUexecAffinityType, CUresult,
};

use crate::context::ContextId;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;

#[derive(Default)]
struct SmLimits(HashMap<ContextId, c_uint>);

impl State {
    fn has_affinity(&mut self, kind: CUexecAffinityType, device: CUdevice) -> Answer<bool> {
        self.ensure_device(device)?;
        ensure(
            kind == CUexecAffinityType::CU_EXEC_AFFINITY_TYPE_SM_COUNT,
            INVALID_VALUE,
        )?;
        Ok(self.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device) == Ok(1))
    }
}

impl Call {
    pub(crate) unsafe fn cu_device_get_exec_affinity_support(
        &mut self,
        supported: *mut c_int,
        kind: CUexecAffinityType,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(supported, self.has_affinity(kind, device)?.into()) }
    }

    pub(crate) unsafe fn cu_ctx_create_v3(
        &mut self,
        context: *mut CUcontext,
        affinity: *mut CUexecAffinityParam,
        count: c_int,
        flags: c_uint,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the API's contract.
        let affinity = unsafe { affinity.as_ref() }.filter(|_| count > 0);
        if let Some(affinity) = affinity {
            ensure(self.has_affinity(affinity.type_, device)?, UNSUPPORTED)?;
        }
        // SAFETY: the API's contract, and the union has only this member.
        let limit = unsafe {
            self.cu_ctx_create(context, flags, device)?;
            affinity.map(|affinity| affinity.param.smCount.val)
        };
        let created = self.current()?;
        let limits = &mut self.area::<SmLimits>().0;
        limits.extend(limit.map(|limit| (created, limit.next_multiple_of(2))));
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_create_v4(
        &mut self,
        context: *mut CUcontext,
        parameters: *mut CUctxCreateParams,
        flags: c_uint,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the API's contract, in which the parameters are optional.
        let parameters = unsafe { parameters.as_ref() }.copied().unwrap_or_default();
        ensure(parameters.cigParams.is_null(), NOT_SUPPORTED)?;
        let affinity = parameters.execAffinityParams;
        let count = parameters.numExecAffinityParams;
        // SAFETY: the API's contract.
        unsafe { self.cu_ctx_create_v3(context, affinity, count, flags, device) }
    }

    pub(crate) unsafe fn cu_ctx_get_exec_affinity(
        &mut self,
        output: *mut CUexecAffinityParam,
        kind: CUexecAffinityType,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        ensure(self.has_affinity(kind, device)?, UNSUPPORTED)?;
        let all = self.all_sms(device)?.end;
        let mut affinity = CUexecAffinityParam {
            type_: kind,
            ..Default::default()
        };
        affinity.param.smCount.val = *self.area::<SmLimits>().0.get(&context).unwrap_or(&all);
        // SAFETY: the API's contract.
        unsafe { put(output, affinity) }
    }
}
