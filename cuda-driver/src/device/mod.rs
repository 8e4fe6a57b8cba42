//! Devices and what they can do.

pub mod attribute;
mod flush_scope;
mod luid;
mod uuid;

use std::ffi::CStr;
use std::fmt;

use cuda_sys::CUdevice;

use crate::base::error::{Error, Result};
use crate::base::process;
use attribute::Attribute;
pub use flush_scope::FlushScope;
pub use luid::Luid;
pub use uuid::Uuid;

/// One GPU. A plain value: [`primary_context`](Self::primary_context) is what starts using it.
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

impl Device {
    /// The device with this number, counted from 0 among those that the process may see.
    ///
    /// # Errors
    /// [`Error::NoSuchDevice`], or as [`count`](Self::count).
    #[doc(alias = "cuDeviceGet")]
    pub fn new(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        // SAFETY: the only pointer is the output.
        unsafe { query!(cu_device_get(_, ordinal as i32)) }.map(Self)
    }

    /// How many devices the process may see. The first call starts the driver.
    ///
    /// # Errors
    /// [`Error::NoDriver`], [`Error::StubDriver`] or [`Error::NoDevice`] on a machine that cannot
    /// run CUDA.
    #[doc(alias("cuDeviceGetCount", "cuInit"))]
    pub fn count() -> Result<usize> {
        process::start()?;
        // SAFETY: the only pointer is the output.
        match unsafe { query!(cu_device_get_count(_)) }? {
            ..=0 => Err(Error::NoDevice),
            count => Ok(count as usize),
        }
    }

    /// Every device, in order.
    ///
    /// # Errors
    /// As [`count`](Self::count).
    pub fn all() -> Result<Vec<Self>> {
        (0..Self::count()?).map(Self::new).collect()
    }

    /// The device that a raw handle names.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn from_raw(raw: CUdevice) -> Result<Self> {
        let ordinal = usize::try_from(raw);
        Self::new(ordinal.map_err(|_| Error::invalid(format!("{raw} is not a device")))?)
    }

    /// The raw handle.
    pub const fn as_raw(self) -> CUdevice {
        self.0
    }

    /// Its number, as given to [`new`](Self::new).
    pub const fn ordinal(self) -> usize {
        self.0 as usize
    }

    /// The product name, such as "NVIDIA H100 80GB HBM3".
    #[doc(alias = "cuDeviceGetName")]
    pub fn name(self) -> Result<String> {
        process::ensure_callable()?;
        let mut name = [0u8; 257];
        // SAFETY: the driver writes at most 256 bytes, so a NUL remains at the end.
        unsafe { call!(cu_device_get_name(name.as_mut_ptr().cast(), 256, self.0)) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    /// Its memory, in bytes.
    #[doc(alias = "cuDeviceTotalMem")]
    pub fn total_memory(self) -> Result<usize> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        unsafe { query!(cu_device_total_mem(_, self.0)) }
    }

    /// The architecture as (major, minor), such as (9, 0).
    pub fn compute_capability(self) -> Result<(u32, u32)> {
        let major = self.attribute(attribute::COMPUTE_CAPABILITY_MAJOR)?;
        Ok((major, self.attribute(attribute::COMPUTE_CAPABILITY_MINOR)?))
    }

    /// Reads one of the constants in [`attribute`], as its own type.
    ///
    /// A capability that is newer than the driver reads as `false`.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn attribute<T>(self, attribute: Attribute<T>) -> Result<T> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        attribute.decode(unsafe { query!(cu_device_get_attribute(_, attribute.as_raw(), self.0)) })
    }
}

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
