mod generated;

use std::ffi::{CStr, c_char};
use std::{fmt, ptr};

use cuda_sys::CUresult;

use crate::base::error::Result;
use crate::base::process;

/// What a driver call returned. A newer driver may return a code that has no constant here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[doc(alias = "CUresult")]
pub struct Status(CUresult);

impl Status {
    /// Wraps a raw code.
    pub const fn from_raw(raw: CUresult) -> Self {
        Self(raw)
    }

    /// The raw code.
    pub const fn as_raw(self) -> CUresult {
        self.0
    }

    /// The status's name in C, such as `CUDA_ERROR_NOT_FOUND`, or `None` if this crate does not
    /// know the code. It works without a driver.
    pub const fn name(self) -> Option<&'static str> {
        self.0.name()
    }

    /// The name according to the driver, which also knows the codes that are newer than this crate.
    /// `None` without a driver, or if it does not know the code.
    #[doc(alias = "cuGetErrorName")]
    pub fn driver_name(self) -> Option<&'static str> {
        // SAFETY: the pointer is valid for the write.
        driver_text(|text| unsafe { call!(cu_get_error_name(self.0, text)) })
    }

    /// The driver's short description, such as "invalid argument". `None` without a driver, or if
    /// it does not know the code.
    #[doc(alias = "cuGetErrorString")]
    pub fn description(self) -> Option<&'static str> {
        // SAFETY: the pointer is valid for the write.
        driver_text(|text| unsafe { call!(cu_get_error_string(self.0, text)) })
    }

    /// Whether it reports a fault on the device, after which every call of the process fails.
    pub const fn is_sticky(self) -> bool {
        matches!(
            self,
            Self::Assert
                | Self::Contained
                | Self::EccUncorrectable
                | Self::ExternalDevice
                | Self::HardwareStackError
                | Self::IllegalAddress
                | Self::IllegalInstruction
                | Self::InvalidAddressSpace
                | Self::InvalidPc
                | Self::LaunchFailed
                | Self::LaunchTimeout
                | Self::MisalignedAddress
                | Self::MpsClientTerminated
                | Self::NvlinkUncorrectable
                | Self::TensorMemoryLeak
        )
    }
}

fn driver_text(ask: impl FnOnce(*mut *const c_char) -> Result<()>) -> Option<&'static str> {
    let mut text = ptr::null();
    process::ensure_callable().ok()?;
    ask(&mut text).ok().filter(|()| !text.is_null())?;
    // SAFETY: a constant of the driver's library, which is never unloaded.
    unsafe { CStr::from_ptr(text) }.to_str().ok()
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} ({})",
            self.name().unwrap_or("an unknown status"),
            self.0.0
        )
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
