use cuda_sys::{CUmulticastGranularity_flags as Which, CUmulticastObjectProp, Version};

use crate::base::error::{Error, Result};
use crate::base::process::driver_version;
use crate::device::{Device, attribute};
use crate::engine::context::Context;
use crate::shareable::HandleType;
use crate::virtual_memory::Granularity;

/// Options for a [`Multicast`](super::Multicast): the size of its team, and whether other processes
/// can join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
#[doc(alias = "CUmulticastObjectProp")]
pub struct MulticastOptions {
    pub(super) devices: usize,
    pub(super) shareable: Option<HandleType>,
}

impl MulticastOptions {
    /// A team of this many devices.
    pub fn new(devices: usize) -> Self {
        Self {
            devices,
            shareable: None,
        }
    }

    /// Lets other processes add their devices. Only shareable memory can then be bound.
    pub fn shareable(mut self, by: HandleType) -> Self {
        self.shareable = Some(by);
        self
    }

    /// The granularity in bytes. The object's size, and the offsets and sizes of its bindings, must
    /// be multiples of it.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the context's device lacks multicast.
    #[doc(alias = "cuMulticastGetGranularity")]
    pub fn granularity(self, context: &Context) -> Result<Granularity> {
        let _active = context.enter()?;
        ensure_supported(context.device())?;
        HandleType::ensure_supported(self.shareable, context.device())?;
        let properties = self.to_raw(0)?;
        // SAFETY: the properties are initialised, and the other pointer is the output.
        let read = |which| unsafe { query!(cu_multicast_get_granularity(_, &properties, which)) };
        Ok(Granularity::new(
            read(Which::CU_MULTICAST_GRANULARITY_MINIMUM)?,
            read(Which::CU_MULTICAST_GRANULARITY_RECOMMENDED)?,
        ))
    }

    pub(super) fn to_raw(self, bytes: usize) -> Result<CUmulticastObjectProp> {
        let devices = u32::try_from(self.devices)
            .ok()
            .filter(|&devices| devices != 0);
        Ok(CUmulticastObjectProp {
            numDevices: devices.ok_or_else(|| {
                Error::invalid(format!("a team cannot have {} devices", self.devices))
            })?,
            size: bytes,
            handleTypes: HandleType::to_raw(self.shareable).0.into(),
            flags: 0,
        })
    }
}

pub(super) fn ensure_supported(device: Device) -> Result<()> {
    const SINCE: Version = Version::new(12, 1);
    if driver_version()? < SINCE {
        return Err(Error::too_old("multicast", SINCE));
    }
    device.require(attribute::MULTICAST_SUPPORTED, "multicast")
}
