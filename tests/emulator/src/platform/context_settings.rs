//! What can be read and set in a context. The defaults are an H100's.

use std::collections::HashMap;
use std::ffi::c_uint;
use std::ptr;

use cuda_sys::{
    CUcontext, CUctx_flags, CUflushGPUDirectRDMAWritesScope, CUflushGPUDirectRDMAWritesTarget,
    CUfunc_cache, CUlimit, CUresult, Version,
};

use crate::context::ContextId;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

const API_VERSION: c_uint = 3020;
const MAX_STACK_BYTES: usize = 512 << 10;

#[derive(Default)]
struct Settings {
    limits: HashMap<CUlimit, usize>,
    cache_config: Option<CUfunc_cache>,
}

fn default_limit(limit: CUlimit) -> Answer<usize> {
    match limit {
        CUlimit::CU_LIMIT_STACK_SIZE => Ok(1024),
        CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE | CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE => Ok(8 << 20),
        CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => Ok(2048),
        CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY => Ok(64),
        CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE => Ok(0),
        _ => Err(CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT),
    }
}

impl State {
    pub(crate) fn ensure_context_flags(&self, flags: c_uint) -> Answer {
        let known = match self.settings.version >= Version::new(12, 1) {
            true => CUctx_flags::CU_CTX_FLAGS_MASK.0,
            false => CUctx_flags::CU_CTX_COREDUMP_ENABLE.0 - 1,
        };
        let scheduling = flags & CUctx_flags::CU_CTX_SCHED_MASK.0;
        ensure(
            flags & !known == 0 && scheduling.count_ones() <= 1,
            INVALID_VALUE,
        )
    }

    fn context_settings(&mut self) -> Answer<&mut Settings> {
        let context = self.current()?;
        let all = self.area::<HashMap<ContextId, Settings>>();
        Ok(all.entry(context).or_default())
    }

    fn context_flags(&mut self) -> Answer<&mut c_uint> {
        let handle = ptr::without_provenance_mut(self.contexts.top());
        self.ensure_no_fault()?;
        Ok(&mut self.context(handle)?.flags)
    }
}

impl Call {
    pub(crate) unsafe fn cu_ctx_get_limit(&mut self, value: *mut usize, limit: CUlimit) -> Answer {
        let set = self.context_settings()?.limits.get(&limit).copied();
        // SAFETY: the API's contract.
        unsafe { put(value, set.unwrap_or(default_limit(limit)?)) }
    }

    pub(crate) fn cu_ctx_set_limit(&mut self, limit: CUlimit, value: usize) -> Answer {
        default_limit(limit)?;
        let is_stack = limit == CUlimit::CU_LIMIT_STACK_SIZE;
        self.require(
            !is_stack || value <= MAX_STACK_BYTES,
            "the stack is too large",
        )?;
        self.context_settings()?.limits.insert(limit, value);
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_get_cache_config(&mut self, config: *mut CUfunc_cache) -> Answer {
        let set = self.context_settings()?.cache_config;
        // SAFETY: the API's contract.
        unsafe {
            put(
                config,
                set.unwrap_or(CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE),
            )
        }
    }

    pub(crate) fn cu_ctx_set_cache_config(&mut self, config: CUfunc_cache) -> Answer {
        ensure(config.0 < 4, INVALID_VALUE)?;
        self.context_settings()?.cache_config = Some(config);
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_get_flags(&mut self, flags: *mut c_uint) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(flags, *self.context_flags()?) }
    }

    pub(crate) fn cu_ctx_set_flags(&mut self, flags: c_uint) -> Answer {
        self.ensure_context_flags(flags)?;
        *self.context_flags()? = flags;
        Ok(())
    }

    pub(crate) unsafe fn cu_ctx_get_api_version(
        &mut self,
        context: CUcontext,
        version: *mut c_uint,
    ) -> Answer {
        match context.is_null() {
            true => self.current().map(drop),
            false => self.context(context).map(drop),
        }?;
        // SAFETY: the API's contract.
        unsafe { put(version, API_VERSION) }
    }

    /// Memory has no cache here, so there is nothing to forget.
    pub(crate) fn cu_ctx_reset_persisting_l2_cache(&mut self) -> Answer {
        self.current().map(drop)
    }

    /// Every write is visible at once here.
    pub(crate) fn cu_flush_gpudirect_rdma_writes(
        &mut self,
        target: CUflushGPUDirectRDMAWritesTarget,
        scope: CUflushGPUDirectRDMAWritesScope,
    ) -> Answer {
        self.current()?;
        ensure(target.0 == 0 && matches!(scope.0, 100 | 200), INVALID_VALUE)
    }

    pub(crate) fn cu_profiler_start(&mut self) -> Answer {
        self.current().map(drop)
    }

    pub(crate) fn cu_profiler_stop(&mut self) -> Answer {
        self.current().map(drop)
    }
}
