//! Page-locked host memory.

use std::ffi::{c_uint, c_void};

use cuda_sys::CUresult;

use super::Kind;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

/// More than a test machine has, so that a larger request fails without touching a page.
const MOST_PINNED: usize = 64 << 30;

impl Call {
    pub(crate) unsafe fn cu_mem_host_alloc(
        &mut self,
        host: *mut *mut c_void,
        bytes: usize,
        flags: c_uint,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        ensure(bytes != 0 && flags < 8, INVALID_VALUE)?;
        ensure(bytes <= MOST_PINNED, CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        let block = self.space.allocate(Kind::Pinned, bytes)?;
        (block.context, block.device) = (Some(context), device);
        // SAFETY: the API's contract.
        unsafe { put(host, block.host.cast()) }
    }

    pub(crate) fn cu_mem_free_host(&mut self, host: *mut c_void) -> Answer {
        let context = self.current()?;
        ensure(
            self.block_to_free(host as u64)?.kind == Kind::Pinned,
            INVALID_VALUE,
        )?;
        self.synchronize_context(context)?;
        self.space.remove(host as u64);
        Ok(())
    }
}
