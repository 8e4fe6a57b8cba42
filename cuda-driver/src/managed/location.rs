//! The places where managed memory can be.

use cuda_sys::{CU_DEVICE_CPU, CUdevice, CUmemLocation, CUmemLocationType, Export};

use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::device::{Device, attribute};

/// A place where managed memory can live: a GPU or the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemLocation")]
pub enum Location {
    /// A GPU.
    Device(Device),
    /// The host, on any NUMA node.
    Host,
    /// One NUMA node of the host. Needs CUDA 12.2.
    HostNode(u32),
    /// The NUMA node nearest to the calling thread. Needs CUDA 12.2.
    NearestHostNode,
}

impl From<Device> for Location {
    fn from(device: Device) -> Self {
        Self::Device(device)
    }
}

impl Location {
    /// The location as `older` takes it, if the driver has that function and it can name it.
    pub(super) fn as_ordinal(self, older: Export) -> Option<CUdevice> {
        let ordinal = match self {
            Self::Device(device) => device.as_raw(),
            Self::Host => CU_DEVICE_CPU,
            Self::HostNode(_) | Self::NearestHostNode => return None,
        };
        available(older).then_some(ordinal)
    }

    /// `None` for the ordinal that stands for no location.
    pub(super) fn from_ordinal(ordinal: CUdevice) -> Result<Option<Self>> {
        Ok(match ordinal {
            CU_DEVICE_CPU => Some(Self::Host),
            0.. => Some(Self::Device(Device::from_raw(ordinal)?)),
            _ => None,
        })
    }

    pub(crate) fn to_raw(self) -> Result<CUmemLocation> {
        let (type_, node) = match self {
            Self::Device(device) => return Ok(device.location()),
            Self::Host => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0),
            Self::HostNode(node) => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, node),
            Self::NearestHostNode => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, 0),
        };
        let mut location = CUmemLocation {
            type_,
            ..Default::default()
        };
        location.__bindgen_anon_1.id = node
            .try_into()
            .map_err(|_| Error::invalid(format!("{node} is not a NUMA node")))?;
        Ok(location)
    }

    /// Only a device with concurrent access has its pages moved one by one.
    pub(super) fn moves_pages(self) -> Result<bool> {
        match self {
            Self::Device(device) => device.attribute(attribute::CONCURRENT_MANAGED_ACCESS),
            _ => Ok(true),
        }
    }
}
