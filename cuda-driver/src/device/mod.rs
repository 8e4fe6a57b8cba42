//! Devices and what they can do.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod query;

pub mod attribute;
mod flush_scope;
mod luid;
mod uuid;

use std::fmt;

use cuda_sys::CUdevice;

use crate::base::error::{Error, Result};
use attribute::Attribute;
pub use flush_scope::FlushScope;
pub use luid::Luid;
pub use uuid::Uuid;

/// One GPU.
///
/// A `Device` is only a number, so it is `Copy` and holds no resources. Use it to find the
/// machine's GPUs and read their properties. To run work on one, get its
/// [`primary_context`](Self::primary_context) and create a [`Stream`](crate::Stream) in that.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, attribute};
///
/// for device in Device::all()? {
///     let processors = device.attribute(attribute::MULTIPROCESSOR_COUNT)?;
///     println!("{device}: {} with {processors} SMs", device.name()?);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Device(CUdevice);

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cuda:{}", self.0)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Device {
    pub(crate) fn location(self) -> cuda_sys::CUmemLocation {
        let mut location = cuda_sys::CUmemLocation {
            type_: cuda_sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            ..Default::default()
        };
        location.__bindgen_anon_1.id = self.as_raw();
        location
    }

    /// Refuses `what` unless the device has the capability.
    pub(crate) fn require(self, capability: Attribute<bool>, what: &'static str) -> Result<()> {
        if self.attribute(capability)? {
            Ok(())
        } else {
            Err(Error::unsupported(what))
        }
    }
}
