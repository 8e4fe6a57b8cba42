//! NvSciSync, the synchronization library of NVIDIA's embedded platforms.

use std::ffi::c_void;

use cuda_sys::{CUDA_NVSCISYNC_ATTR_SIGNAL, CUDA_NVSCISYNC_ATTR_WAIT};

use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::device::Device;

bitflags::bitflags! {
    /// What a device will do with an NvSciSync object.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct NvSciSyncUse: u32 {
        /// Its streams signal the object.
        const SIGNAL = CUDA_NVSCISYNC_ATTR_SIGNAL;
        /// Its streams wait for the object.
        const WAIT = CUDA_NVSCISYNC_ATTR_WAIT;
    }
}

/// An `NvSciSyncFence`, for [`SemaphoreValue`](super::SemaphoreValue). Not tested on real hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NvSciFence {
    pub(super) raw: Handle<*mut c_void>,
    skips_buffer_sync: bool,
}

impl NvSciFence {
    /// Refers to the fence at `raw`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for null.
    ///
    /// # Safety
    /// The fence is alive, and nothing else accesses it, whenever this value is used in a call or
    /// a graph that holds it is launched. If its object has timestamps, at most one of that
    /// object's fences is outstanding at a time.
    pub unsafe fn borrow_raw(raw: *mut c_void) -> Result<Self> {
        Ok(Self {
            raw: Handle::non_null(raw, "fence")?,
            skips_buffer_sync: false,
        })
    }

    /// Leaves out the step that makes imported NvSciBuf memory coherent.
    ///
    /// # Safety
    /// No data in such memory is handed over by this fence.
    #[must_use]
    pub unsafe fn without_buffer_sync(mut self) -> Self {
        self.skips_buffer_sync = true;
        self
    }

    pub(super) fn flag(self, skip: u32) -> u32 {
        if self.skips_buffer_sync { skip } else { 0 }
    }
}

/// # NvSciSync
impl Device {
    /// Adds this device's requirements for an NvSciSync object to an attribute list. Not tested on
    /// real hardware.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `list` is null or `uses` is empty.
    ///
    /// # Safety
    /// `list` is a live `NvSciSyncAttrList` that nothing else accesses during the call.
    #[doc(alias = "cuDeviceGetNvSciSyncAttributes")]
    pub unsafe fn write_nvsci_sync_attributes(
        self,
        list: *mut c_void,
        uses: NvSciSyncUse,
    ) -> Result<()> {
        process::ensure_callable()?;
        let list = Handle::non_null(list, "attribute list")?.get();
        if uses.is_empty() {
            return Err(Error::invalid(
                "a device must signal an NvSciSync object, wait for it, or both",
            ));
        }
        let flags = uses.bits().cast_signed();
        // SAFETY: the caller's promise.
        unsafe {
            call!(cu_device_get_nv_sci_sync_attributes(
                list,
                self.as_raw(),
                flags
            ))
        }
    }
}
