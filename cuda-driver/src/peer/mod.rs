//! Finding devices on the bus, and letting one use the memory of another.
//!
//! You need none of this to copy between devices. [`Stream::copy`](crate::Stream::copy) works
//! between any two, and the driver goes through the host if they cannot reach each other. [Peer
//! access](crate::Context::enable_peer_access) makes such copies direct, and lets kernels and fills
//! use the other device's buffers.
//!
//! This module has been tested only with two emulated devices, not on a machine with several GPUs.
//!
//! ```
//! # cuda_emulator::install()?.set_device_count(2);
//! use cuda_driver::Device;
//!
//! let (near, far) = (Device::new(0)?.primary_context()?, Device::new(1)?.primary_context()?);
//! let mut buffer = far.shared_stream()?.alloc::<u32>(4)?;
//! if near.device().can_access_peer(far.device())? {
//!     near.enable_peer_access(&far)?;
//!     near.shared_stream()?.fill(&mut buffer, 7)?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod bus_id;

use cuda_sys::CUdevice_P2PAttribute as Raw;

use crate::base::error::{Error, Result};
use crate::base::process;
use crate::device::Device;

pub use bus_id::PciBusId;

/// What the link from one device to another can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PeerLink {
    /// The link's relative speed. A lower number is a faster link.
    pub performance_rank: u32,
    /// Whether peer access can be enabled.
    pub access: bool,
    /// Whether every atomic operation works across it.
    pub native_atomics: bool,
    /// Whether arrays can be accessed across it.
    pub array_access: bool,
}

/// # Links to other devices
impl Device {
    /// Whether this device can use the memory of `peer` directly. No device is its own peer.
    #[doc(alias = "cuDeviceCanAccessPeer")]
    pub fn can_access_peer(self, peer: Self) -> Result<bool> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        Ok(unsafe { query!(cu_device_can_access_peer(_, self.as_raw(), peer.as_raw())) }? != 0)
    }

    /// The link from this device to `peer`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the two are one device.
    #[doc(alias = "cuDeviceGetP2PAttribute")]
    pub fn peer_link(self, peer: Self) -> Result<PeerLink> {
        process::ensure_callable()?;
        if self == peer {
            return Err(Error::invalid(format!("{self} has no link to itself")));
        }
        // SAFETY: the only pointer is the output.
        let read = |attribute| unsafe {
            query!(cu_device_get_p2p_attribute(
                _,
                attribute,
                self.as_raw(),
                peer.as_raw()
            ))
        };
        Ok(PeerLink {
            performance_rank: read(Raw::CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK)?.cast_unsigned(),
            access: read(Raw::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)? != 0,
            native_atomics: read(Raw::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)? != 0,
            array_access: read(Raw::CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED)? != 0,
        })
    }

    pub(crate) fn ensure_can_access(self, memory: Self) -> Result<()> {
        if self == memory || self.can_access_peer(memory)? {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "access from {self} to the memory of {memory}"
        )))
    }
}
