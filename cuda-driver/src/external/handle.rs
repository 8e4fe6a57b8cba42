//! The operating system's names for another API's memory and semaphores.

use std::ffi::c_void;
#[cfg(unix)]
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd};

use cuda_sys::{
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC, CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC,
    CUexternalMemoryHandleType as MemoryType, CUexternalSemaphoreHandleType as SemaphoreType,
};

use crate::base::call::Handle;
use crate::base::error::{Error, Result};

/// An object that is shared on Windows, given by handle or by name.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum NtObject<'a> {
    /// Its `HANDLE`, which the caller closes.
    Handle(*mut c_void),
    /// The name that it was shared under.
    Name(&'a str),
}

/// The handle from which an [`ExternalMemory`](super::ExternalMemory) is imported. Only `OpaqueFd`
/// has been tested on real hardware.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum MemoryHandle<'a> {
    /// From `vkGetMemoryFdKHR`. The driver gets a duplicate.
    #[cfg(unix)]
    OpaqueFd(BorrowedFd<'a>),
    /// A Linux dma-buf, on the Tegra devices that import them. The driver gets a duplicate.
    #[cfg(unix)]
    DmaBuf(BorrowedFd<'a>),
    /// From `vkGetMemoryWin32HandleKHR`.
    OpaqueWin32(NtObject<'a>),
    /// A global KMT handle from `vkGetMemoryWin32HandleKHR`.
    OpaqueWin32Kmt(*mut c_void),
    /// A shared `ID3D12Heap`.
    D3d12Heap(NtObject<'a>),
    /// A shared, committed `ID3D12Resource`.
    D3d12Resource(NtObject<'a>),
    /// A shared `ID3D11Resource`.
    D3d11Resource(NtObject<'a>),
    /// The global KMT handle of a shared `ID3D11Resource`.
    D3d11ResourceKmt(*mut c_void),
    /// An `NvSciBufObj`.
    #[cfg(feature = "nvsci")]
    NvSciBuf(*mut c_void),
}

/// The handle from which an [`ExternalSemaphore`](super::ExternalSemaphore) is imported. Only
/// `OpaqueFd` and `TimelineFd` have been tested on real hardware.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum SemaphoreHandle<'a> {
    /// A binary semaphore from `vkGetSemaphoreFdKHR`. The driver gets a duplicate.
    #[cfg(unix)]
    OpaqueFd(BorrowedFd<'a>),
    /// A timeline semaphore from `vkGetSemaphoreFdKHR`. The driver gets a duplicate.
    #[cfg(unix)]
    TimelineFd(BorrowedFd<'a>),
    /// A binary semaphore from `vkGetSemaphoreWin32HandleKHR`.
    OpaqueWin32(NtObject<'a>),
    /// The global KMT handle of a binary semaphore, from `vkGetSemaphoreWin32HandleKHR`.
    OpaqueWin32Kmt(*mut c_void),
    /// A timeline semaphore from `vkGetSemaphoreWin32HandleKHR`.
    TimelineWin32(NtObject<'a>),
    /// A shared `ID3D12Fence`.
    D3d12Fence(NtObject<'a>),
    /// A shared `ID3D11Fence`.
    D3d11Fence(NtObject<'a>),
    /// A shared `IDXGIKeyedMutex`.
    D3d11KeyedMutex(NtObject<'a>),
    /// The global KMT handle of a shared `IDXGIKeyedMutex`.
    D3d11KeyedMutexKmt(*mut c_void),
    /// An `NvSciSyncObj`.
    #[cfg(feature = "nvsci")]
    NvSciSync(*mut c_void),
}

/// The variant of [`SemaphoreValue`](super::SemaphoreValue) that a semaphore takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Binary,
    Counter,
    Key,
    #[cfg(feature = "nvsci")]
    NvSciFence,
}

/// The forms that all those handles come in.
enum Object<'a> {
    #[cfg(unix)]
    Fd(BorrowedFd<'a>),
    /// An NvSci object lies where a Windows handle does, in both descriptors' unions.
    Pointer(*mut c_void),
    Name(&'a str),
}

impl<'a> From<NtObject<'a>> for Object<'a> {
    fn from(object: NtObject<'a>) -> Self {
        match object {
            NtObject::Handle(handle) => Self::Pointer(handle),
            NtObject::Name(name) => Self::Name(name),
        }
    }
}

/// Puts an [`Object`] into the union of either descriptor, and calls `$import` with that.
macro_rules! import_object {
    ($object:expr, $desc:ident, $import:ident) => {
        match $object {
            #[cfg(unix)]
            Object::Fd(fd) => {
                let duplicate = fd.try_clone_to_owned()?;
                $desc.handle.fd = duplicate.as_raw_fd();
                let imported = $import(&$desc)?;
                // A successful import has made it the driver's.
                let _ = duplicate.into_raw_fd();
                Ok(imported)
            }
            Object::Pointer(pointer) => {
                $desc.handle.win32.handle = Handle::non_null(pointer, "external")?.get();
                $import(&$desc)
            }
            Object::Name(name) => {
                let name = to_wide(name)?;
                $desc.handle.win32.name = name.as_ptr().cast();
                $import(&$desc)
            }
        }
    };
}

fn to_wide(name: &str) -> Result<Vec<u16>> {
    if name.is_empty() || name.contains('\0') {
        return Err(Error::invalid(
            "the name of a shared object cannot be empty or contain NUL",
        ));
    }
    Ok(name.encode_utf16().chain([0]).collect())
}

impl MemoryHandle<'_> {
    /// The driver insists on the flag for these.
    pub(super) fn is_always_dedicated(self) -> bool {
        matches!(
            self,
            Self::D3d12Resource(_) | Self::D3d11Resource(_) | Self::D3d11ResourceKmt(_)
        )
    }

    /// Completes `desc` with the handle, for `import`.
    pub(super) fn import<R>(
        self,
        mut desc: CUDA_EXTERNAL_MEMORY_HANDLE_DESC,
        import: impl FnOnce(&CUDA_EXTERNAL_MEMORY_HANDLE_DESC) -> Result<R>,
    ) -> Result<R> {
        let object;
        (desc.type_, object) = match self {
            #[cfg(unix)]
            Self::OpaqueFd(fd) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                Object::Fd(fd),
            ),
            #[cfg(unix)]
            Self::DmaBuf(fd) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_DMABUF_FD,
                Object::Fd(fd),
            ),
            Self::OpaqueWin32(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32,
                it.into(),
            ),
            Self::OpaqueWin32Kmt(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_WIN32_KMT,
                Object::Pointer(it),
            ),
            Self::D3d12Heap(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP,
                it.into(),
            ),
            Self::D3d12Resource(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE,
                it.into(),
            ),
            Self::D3d11Resource(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D11_RESOURCE,
                it.into(),
            ),
            Self::D3d11ResourceKmt(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_D3D11_RESOURCE_KMT,
                Object::Pointer(it),
            ),
            #[cfg(feature = "nvsci")]
            Self::NvSciBuf(it) => (
                MemoryType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_NVSCIBUF,
                Object::Pointer(it),
            ),
        };
        import_object!(object, desc, import)
    }
}

impl SemaphoreHandle<'_> {
    pub(super) fn family(self) -> Family {
        match self {
            #[cfg(unix)]
            Self::OpaqueFd(_) => Family::Binary,
            #[cfg(unix)]
            Self::TimelineFd(_) => Family::Counter,
            Self::OpaqueWin32(_) | Self::OpaqueWin32Kmt(_) => Family::Binary,
            Self::TimelineWin32(_) | Self::D3d12Fence(_) | Self::D3d11Fence(_) => Family::Counter,
            Self::D3d11KeyedMutex(_) | Self::D3d11KeyedMutexKmt(_) => Family::Key,
            #[cfg(feature = "nvsci")]
            Self::NvSciSync(_) => Family::NvSciFence,
        }
    }

    /// Describes the handle to `import`.
    pub(super) fn import<R>(
        self,
        import: impl FnOnce(&CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC) -> Result<R>,
    ) -> Result<R> {
        let object;
        let mut desc = CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC::default();
        (desc.type_, object) = match self {
            #[cfg(unix)]
            Self::OpaqueFd(fd) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD,
                Object::Fd(fd),
            ),
            #[cfg(unix)]
            Self::TimelineFd(fd) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD,
                Object::Fd(fd),
            ),
            Self::OpaqueWin32(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32,
                it.into(),
            ),
            Self::OpaqueWin32Kmt(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_WIN32_KMT,
                Object::Pointer(it),
            ),
            Self::TimelineWin32(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_WIN32,
                it.into(),
            ),
            Self::D3d12Fence(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D12_FENCE,
                it.into(),
            ),
            Self::D3d11Fence(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_FENCE,
                it.into(),
            ),
            Self::D3d11KeyedMutex(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_KEYED_MUTEX,
                it.into(),
            ),
            Self::D3d11KeyedMutexKmt(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_D3D11_KEYED_MUTEX_KMT,
                Object::Pointer(it),
            ),
            #[cfg(feature = "nvsci")]
            Self::NvSciSync(it) => (
                SemaphoreType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_NVSCISYNC,
                Object::Pointer(it),
            ),
        };
        import_object!(object, desc, import)
    }
}
