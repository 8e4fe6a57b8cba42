mod generated;

use std::fmt;

use cuda_sys::CUresult;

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

    /// The name in C, such as `CUDA_ERROR_NOT_FOUND`, from a table that needs no driver.
    pub const fn name(self) -> Option<&'static str> {
        self.0.name()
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
