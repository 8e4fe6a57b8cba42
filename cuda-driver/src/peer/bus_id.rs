//! A device's place on the PCI bus.

use std::ffi::CStr;
use std::fmt;
use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::status::Status;
use crate::device::Device;

/// A PCI address. Unlike a device's number, it does not depend on `CUDA_VISIBLE_DEVICES`.
///
/// It prints in the form that sysfs uses, such as `0000:3b:00.0`. It parses that form, the longer
/// one of `nvidia-smi`, and those without the domain or without the function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciBusId {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciBusId {
    /// The PCI domain.
    pub const fn domain(self) -> u32 {
        self.domain
    }

    /// The bus in that domain.
    pub const fn bus(self) -> u8 {
        self.bus
    }

    /// The slot on that bus.
    pub const fn device(self) -> u8 {
        self.device
    }

    /// The function in that slot.
    pub const fn function(self) -> u8 {
        self.function
    }

    fn parse(text: &str) -> Option<Self> {
        let hex = |digits: &str| {
            let is_plain = digits.bytes().all(|digit| digit.is_ascii_hexdigit());
            u32::from_str_radix(digits, 16).ok().filter(|_| is_plain)
        };
        let at_most = |digits, limit: u8| {
            u8::try_from(hex(digits)?)
                .ok()
                .filter(|&value| value <= limit)
        };
        let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
        let (domain, bus, device) = match slot.split(':').collect::<Vec<_>>()[..] {
            [domain, bus, device] => (domain, bus, device),
            [bus, device] if slot != text => ("0", bus, device),
            _ => return None,
        };
        Some(Self {
            domain: hex(domain)?,
            bus: at_most(bus, 0xff)?,
            device: at_most(device, 0x1f)?,
            function: at_most(function, 7)?,
        })
    }
}

/// # PCI addresses
impl Device {
    /// Its address on the bus.
    #[doc(alias = "cuDeviceGetPCIBusId")]
    pub fn pci_bus_id(self) -> Result<PciBusId> {
        process::ensure_callable()?;
        let mut text = [0u8; 33];
        // SAFETY: the driver writes at most 32 bytes, so a NUL remains at the end.
        unsafe {
            call!(cu_device_get_pci_bus_id(
                text.as_mut_ptr().cast(),
                32,
                self.as_raw()
            ))
        }?;
        CStr::from_bytes_until_nul(&text)
            .unwrap_or_default()
            .to_string_lossy()
            .parse()
    }

    /// The device at this address.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the process sees no GPU at that address, and the errors of
    /// [`count`](Self::count).
    #[doc(alias = "cuDeviceGetByPCIBusId")]
    pub fn from_pci_bus_id(id: PciBusId) -> Result<Self> {
        process::start()?;
        let text = format!("{id}\0");
        // SAFETY: the text ends in a NUL, and the other pointer is the output.
        match unsafe { query!(cu_device_get_by_pci_bus_id(_, text.as_ptr().cast())) } {
            Err(error)
                if matches!(
                    error.status(),
                    Some(Status::InvalidDevice | Status::InvalidValue)
                ) =>
            {
                Err(Error::invalid(format!(
                    "the driver sees no device at PCI address {id}"
                )))
            }
            raw => Self::from_raw(raw?),
        }
    }
}

impl FromStr for PciBusId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a PCI address such as 0000:3b:00.0"
            ))
        })
    }
}

impl fmt::Display for PciBusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            domain,
            bus,
            device,
            function,
        } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

impl fmt::Debug for PciBusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
