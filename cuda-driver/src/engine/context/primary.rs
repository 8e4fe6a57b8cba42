//! The primary contexts. We hold one retain of each, from first use until a reset.

use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_sys::CUcontext;

use super::Context;
use crate::base::call::{Handle, Ownership};
use crate::base::error::Result;
use crate::base::process;
use crate::base::sync::{Mutex, lock};
use crate::device::Device;

pub(super) static PRIMARIES: Mutex<BTreeMap<Device, Arc<Context>>> = Mutex::new(BTreeMap::new());

/// # The primary context
impl Device {
    /// Returns the device's primary context, and starts it if necessary.
    ///
    /// The whole process shares this context, including PyTorch, cudarc and the CUDA runtime. It
    /// lasts until the process ends or the device is [reset](Self::reset).
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn primary_context(self) -> Result<Arc<Context>> {
        process::ensure_callable()?;
        let mut primaries = lock(&PRIMARIES);
        if let Some(context) = primaries.get(&self) {
            return Ok(context.clone());
        }
        let was_active = self.is_primary_context_active().unwrap_or(true);
        let context = Context::assemble(self.retain_primary()?, self, Ownership::Borrowed, true);
        cuda_sys::shutdown::register(super::shutdown::release_primaries);
        if was_active {
            context.core.note_company();
        }
        primaries.insert(self, context.clone());
        Ok(context)
    }

    /// Whether anything in the process, this crate included, is using the primary context.
    #[doc(alias = "cuDevicePrimaryCtxGetState")]
    pub fn is_primary_context_active(self) -> Result<bool> {
        Ok(self.primary_state()?.1)
    }

    /// The raw flags, and whether it is active.
    pub(super) fn primary_state(self) -> Result<(u32, bool)> {
        process::ensure_callable()?;
        let (mut flags, mut active) = (0, 0);
        // SAFETY: both pointers are valid for the writes.
        unsafe {
            call!(cu_device_primary_ctx_get_state(
                self.as_raw(),
                &mut flags,
                &mut active
            ))
        }?;
        Ok((flags, active != 0))
    }

    pub(super) fn retain_primary(self) -> Result<Handle<CUcontext>> {
        // SAFETY: the only pointer is the output.
        let raw = unsafe { query!(cu_device_primary_ctx_retain(_, self.as_raw())) }?;
        Handle::non_null(raw, "context")
    }

    /// # Safety
    /// The caller owns a retain, and nothing relies on it any longer.
    pub(super) unsafe fn release_primary(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cu_device_primary_ctx_release(self.as_raw())) }
    }
}
