use cuda_sys::{CUmemAccess_flags, CUmemAccessDesc};

use crate::device::Device;

/// What a device may do with a mapping or a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemAccess_flags")]
pub enum Protection {
    /// Nothing.
    None,
    /// Read it.
    Read,
    /// Read and write it.
    ReadWrite,
}

impl Protection {
    /// The driver has one bit for reading and one for writing.
    pub(crate) fn from_raw(flags: u64) -> Self {
        match flags & 0b11 {
            0b11 => Self::ReadWrite,
            0b01 => Self::Read,
            _ => Self::None,
        }
    }

    pub(crate) fn for_device(self, device: Device) -> CUmemAccessDesc {
        let flags = match self {
            Self::None => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
            Self::Read => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ,
            Self::ReadWrite => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        CUmemAccessDesc {
            location: device.location(),
            flags,
        }
    }
}
