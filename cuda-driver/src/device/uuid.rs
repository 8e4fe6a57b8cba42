use std::fmt;

use crate::base::error::Result;
use crate::base::process;
use crate::device::Device;

/// Identifies a device across processes and APIs. It prints as `nvidia-smi -L` shows it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// The sixteen bytes, as Vulkan's `deviceUUID` has them.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

/// # Identifying a device across processes
impl Device {
    /// Returns the device's UUID. Under MIG it is the UUID of the GPU instance.
    #[doc(alias = "cuDeviceGetUuid")]
    pub fn uuid(self) -> Result<Uuid> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        let uuid = unsafe { query!(cu_device_get_uuid(_, self.as_raw())) }?;
        Ok(Uuid(bytemuck::cast(uuid.bytes)))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GPU")?;
        for (index, byte) in self.0.iter().enumerate() {
            let separator = if matches!(index, 0 | 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            write!(f, "{separator}{byte:02x}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
