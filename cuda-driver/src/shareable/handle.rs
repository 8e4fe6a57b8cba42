//! The operating system's handles for pools, physical memory and multicast objects.

use std::ffi::c_void;
#[cfg(unix)]
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use cuda_sys::CUmemAllocationHandleType as Raw;

use super::RAW_BYTES;
use crate::base::error::{Error, Result};
use crate::device::{Device, attribute};

/// How a pool, physical memory or a multicast object is shared. It is chosen at creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "CUmemAllocationHandleType")]
pub enum HandleType {
    /// A file descriptor, which a child inherits or a Unix socket carries.
    #[cfg(unix)]
    FileDescriptor,
    /// Plain bytes, for any node of an NVLink fabric. It needs an IMEX channel, and has not been
    /// tested on real hardware.
    Fabric,
}

/// The handle by which another process imports a pool, physical memory or a multicast object.
#[derive(Debug)]
#[non_exhaustive]
pub enum ShareableHandle {
    /// See [`HandleType::FileDescriptor`].
    #[cfg(unix)]
    FileDescriptor(OwnedFd),
    /// See [`HandleType::Fabric`].
    Fabric([u8; RAW_BYTES]),
}

impl HandleType {
    const ALL: &[Self] = &[
        #[cfg(unix)]
        Self::FileDescriptor,
        Self::Fabric,
    ];

    pub(crate) fn to_raw(choice: Option<Self>) -> Raw {
        match choice {
            None => Raw::CU_MEM_HANDLE_TYPE_NONE,
            #[cfg(unix)]
            Some(Self::FileDescriptor) => Raw::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            Some(Self::Fabric) => Raw::CU_MEM_HANDLE_TYPE_FABRIC,
        }
    }

    /// The first type that a mask allows.
    pub(crate) fn from_mask(mask: Raw) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|&kind| mask.0 & Self::to_raw(Some(kind)).0 != 0)
    }

    pub(crate) fn ensure_supported(choice: Option<Self>, device: Device) -> Result<()> {
        match choice {
            None => Ok(()),
            #[cfg(unix)]
            Some(Self::FileDescriptor) => device.require(
                attribute::HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                "sharing by file descriptor",
            ),
            Some(Self::Fabric) => device.require(
                attribute::HANDLE_TYPE_FABRIC_SUPPORTED,
                "sharing over a fabric",
            ),
        }
    }
}

impl ShareableHandle {
    /// Which kind of handle it is.
    pub fn handle_type(&self) -> HandleType {
        match self {
            #[cfg(unix)]
            Self::FileDescriptor(_) => HandleType::FileDescriptor,
            Self::Fabric(_) => HandleType::Fabric,
        }
    }

    /// # Safety
    /// If it succeeds, `export` has written a new handle of the given type to the pointer.
    pub(crate) unsafe fn export(
        kind: Option<HandleType>,
        export: impl FnOnce(*mut c_void, Raw) -> Result<()>,
    ) -> Result<Self> {
        let raw = HandleType::to_raw(kind);
        match kind {
            None => Err(Error::invalid(
                "only what was created with the option `shareable` can be exported",
            )),
            #[cfg(unix)]
            Some(HandleType::FileDescriptor) => {
                // SAFETY: the caller's promise.
                unsafe { new_descriptor(|output| export(output, raw)) }.map(Self::FileDescriptor)
            }
            Some(HandleType::Fabric) => {
                let mut bytes = [0; RAW_BYTES];
                export(bytes.as_mut_ptr().cast(), raw).map(|()| Self::Fabric(bytes))
            }
        }
    }

    /// The two arguments of an import, valid while `self` is borrowed.
    pub(crate) fn as_arguments(&self) -> (*mut c_void, Raw) {
        let handle = match self {
            #[cfg(unix)]
            Self::FileDescriptor(descriptor) => {
                std::ptr::without_provenance_mut(descriptor.as_raw_fd() as usize)
            }
            Self::Fabric(bytes) => bytes.as_ptr().cast_mut().cast(),
        };
        (handle, HandleType::to_raw(Some(self.handle_type())))
    }
}

/// # Safety
/// If it succeeds, `open` has written a new descriptor to the pointer.
#[cfg(unix)]
pub(crate) unsafe fn new_descriptor(
    open: impl FnOnce(*mut c_void) -> Result<()>,
) -> Result<OwnedFd> {
    let mut raw: std::ffi::c_int = -1;
    open((&raw mut raw).cast())?;
    if raw < 0 {
        return Err(Error::invalid("the driver returned no file descriptor"));
    }
    // SAFETY: the descriptor is new, so it is ours to configure and to close.
    unsafe {
        // Like every descriptor of Rust's, it reaches a child only on purpose.
        libc::fcntl(raw, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(raw))
    }
}
