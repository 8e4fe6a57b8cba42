use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::status::Status;
use crate::device::Device;

/// How Windows names an adapter, for matching a device with Direct3D 12 or Vulkan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Luid {
    /// The bytes of DXGI's `AdapterLuid`, or of Vulkan's `deviceLUID`.
    pub bytes: [u8; 8],
    /// The device's bit among the nodes of that adapter.
    pub node_mask: u32,
}

/// # Matching a Windows adapter
impl Device {
    /// Returns the device's [`Luid`]. On real hardware, only the error case has been tested.
    ///
    /// # Errors
    /// [`Error::Unsupported`] except under Windows' display driver model.
    #[doc(alias = "cuDeviceGetLuid")]
    pub fn luid(self) -> Result<Luid> {
        process::ensure_callable()?;
        let (mut bytes, mut node_mask) = ([0u8; 8], 0);
        let luid = bytes.as_mut_ptr().cast();
        // SAFETY: a LUID has eight bytes, and the other pointer is valid for the write.
        match unsafe { call!(cu_device_get_luid(luid, &mut node_mask, self.as_raw())) } {
            Err(error) if error.status() == Some(Status::NotSupported) => {
                Err(Error::unsupported("a LUID"))
            }
            result => result.map(|()| Luid { bytes, node_mask }),
        }
    }
}
