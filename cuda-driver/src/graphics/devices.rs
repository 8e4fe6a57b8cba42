//! Which devices a graphics context runs on.

use cuda_sys::CUdevice;

use crate::base::error::{Error, Result};
use crate::device::Device;

/// Which of a graphics context's devices are meant. They differ only when several GPUs take turns
/// to render frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceList {
    /// All that it uses.
    #[default]
    All,
    /// Those that render the present frame.
    CurrentFrame,
    /// Those that are expected to render the next.
    NextFrame,
}

impl DeviceList {
    /// OpenGL and each Direct3D have a type of their own with these values.
    pub(super) fn to_raw(self) -> u32 {
        match self {
            Self::All => 1,
            Self::CurrentFrame => 2,
            Self::NextFrame => 3,
        }
    }
}

/// `list` gets room for the count, and room for this many devices.
pub(super) fn collect(
    list: impl FnOnce(*mut u32, *mut CUdevice, u32) -> Result<()>,
) -> Result<Vec<Device>> {
    let (mut count, mut devices) = (0, vec![0; Device::count()?]);
    match list(&mut count, devices.as_mut_ptr(), devices.len() as u32) {
        // Here it means that the context renders on another maker's GPU.
        Err(Error::NoDevice) => return Ok(Vec::new()),
        listed => listed.map_err(super::explain)?,
    }
    devices.truncate(count as usize);
    devices.into_iter().map(Device::from_raw).collect()
}
