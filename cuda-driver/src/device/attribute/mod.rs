//! The properties of a device, for [`Device::attribute`](crate::Device::attribute).
//!
//! Each constant has the type that suits its value. Capabilities are `bool`. Sizes in bytes and
//! extents in elements are `usize`. Counts, ids and clock rates (in kHz) are `u32`. Two kinds are
//! an `Option`, because a device may have none: a NUMA node, and the scope in which GPUDirect
//! writes need no flush.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::{Device, attribute};
//!
//! let device = Device::new(0)?;
//! let has_managed_memory: bool = device.attribute(attribute::MANAGED_MEMORY)?;
//! let multiprocessors: u32 = device.attribute(attribute::MULTIPROCESSOR_COUNT)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt;

use cuda_sys::{CUcomputemode, CUdevice_attribute, CUflushGPUDirectRDMAWritesScope};

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::device::FlushScope;

macro_rules! attributes {
    ($type:ty, $decode:ident: $($name:ident = $raw:ident,)*) => {$(
        #[doc = concat!("`", stringify!($raw), "`.")]
        pub const $name: Attribute<$type> = Attribute::new(CUdevice_attribute::$raw, $decode);
    )*};
}

mod list;

pub use list::*;

/// A property of a device whose value is a `T`.
pub struct Attribute<T> {
    raw: CUdevice_attribute,
    decode: fn(Result<i32>) -> Result<T>,
}

impl<T> Attribute<T> {
    pub(crate) const fn new(raw: CUdevice_attribute, decode: fn(Result<i32>) -> Result<T>) -> Self {
        Self { raw, decode }
    }

    /// The raw attribute.
    pub const fn as_raw(self) -> CUdevice_attribute {
        self.raw
    }

    pub(super) fn decode(self, answer: Result<i32>) -> Result<T> {
        (self.decode)(answer)
    }
}

impl Attribute<i32> {
    /// Names an attribute that has no constant here. Its value is the plain `i32` that the driver
    /// returns.
    pub const fn from_raw(raw: CUdevice_attribute) -> Self {
        Self::new(raw, |answer| answer)
    }
}

impl<T> Clone for Attribute<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Attribute<T> {}

impl<T> fmt::Debug for Attribute<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Attribute").field(&self.raw.0).finish()
    }
}

/// Who may make contexts on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ComputeMode {
    /// Any number of processes.
    Shared,
    /// One process at a time.
    ExclusiveProcess,
    /// Nobody.
    Prohibited,
}

bitflags::bitflags! {
    /// The ways in which GPUDirect writes can be flushed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct FlushOptions: u32 {
        /// With [`Context::flush_gpudirect_writes`](crate::Context::flush_gpudirect_writes).
        const HOST = 1;
        /// In a [batch](crate::stream_ops::MemOpBatch::flush_remote_writes).
        const STREAM = 2;
    }
}

fn flush_options(answer: Result<i32>) -> Result<FlushOptions> {
    count(answer).map(FlushOptions::from_bits_truncate)
}

fn flush_scope(answer: Result<i32>) -> Result<Option<FlushScope>> {
    // The driver's orderings have the values of its scopes.
    let scope = Some(count(answer)?).filter(|&ordering| ordering != 0);
    scope
        .map(|scope| FlushScope::from_raw(CUflushGPUDirectRDMAWritesScope(scope)))
        .transpose()
}

fn flag(answer: Result<i32>) -> Result<bool> {
    match answer {
        // A driver that does not know the attribute does not have the capability.
        Err(error) if error.status() == Some(Status::InvalidValue) => Ok(false),
        answer => Ok(answer? != 0),
    }
}

fn count(answer: Result<i32>) -> Result<u32> {
    answer.map(i32::cast_unsigned)
}

fn size(answer: Result<i32>) -> Result<usize> {
    Ok(count(answer)? as usize)
}

fn node(answer: Result<i32>) -> Result<Option<u32>> {
    Ok(answer?.try_into().ok())
}

fn compute_mode(answer: Result<i32>) -> Result<ComputeMode> {
    match CUcomputemode(count(answer)?) {
        CUcomputemode::CU_COMPUTEMODE_DEFAULT => Ok(ComputeMode::Shared),
        CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS => Ok(ComputeMode::ExclusiveProcess),
        CUcomputemode::CU_COMPUTEMODE_PROHIBITED => Ok(ComputeMode::Prohibited),
        other => Err(Error::unsupported(format!(
            "the unknown compute mode {}",
            other.0
        ))),
    }
}
