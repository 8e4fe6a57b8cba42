//! Finding devices, and reading their properties.

use std::ffi::CStr;

use cuda_sys::CUdevice;

use super::Device;
use super::attribute::{self, Attribute};
use crate::base::error::{Error, Result};
use crate::base::process;

/// # Finding devices
impl Device {
    /// The device with this number, counted from 0 among those that the process may see.
    ///
    /// # Errors
    /// [`Error::NoSuchDevice`] if there is no such device, and the errors of
    /// [`count`](Self::count) on a machine that cannot run CUDA.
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
    /// [`Error::NoDriver`], [`Error::StubDriver`] or [`Error::NoDevice`] on a machine that
    /// cannot run CUDA.
    pub fn all() -> Result<Vec<Self>> {
        (0..Self::count()?).map(Self::new).collect()
    }

    /// The device that a raw handle names.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a negative handle, and the errors of [`new`](Self::new).
    pub fn from_raw(raw: CUdevice) -> Result<Self> {
        let ordinal = usize::try_from(raw);
        Self::new(ordinal.map_err(|_| Error::invalid(format!("{raw} is not a device")))?)
    }

    /// The raw handle.
    pub const fn as_raw(self) -> CUdevice {
        self.0
    }

    /// The device's number, as given to [`new`](Self::new).
    pub const fn ordinal(self) -> usize {
        self.0 as usize
    }
}

/// # Properties
impl Device {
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

    /// The size of the device's memory, in bytes.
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

    /// Reads a property of the device. Each constant in [`attribute`] names one, and sets the
    /// type of the result.
    ///
    /// A capability that is newer than the driver reads as `false`.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn attribute<T>(self, attribute: Attribute<T>) -> Result<T> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        attribute.decode(unsafe { query!(cu_device_get_attribute(_, attribute.as_raw(), self.0)) })
    }
}
