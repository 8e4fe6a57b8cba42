//! Opening a pool to other devices and processes.

use std::sync::Arc;

use super::{MemoryPool, Role, ensure_supported};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::engine::context::Context;
use crate::engine::resource::Grants;
use crate::shareable::{Exported, ShareableHandle};
use crate::virtual_memory::Protection;

impl MemoryPool {
    /// What `device` may do with the pool's memory.
    #[doc(alias = "cuMemPoolGetAccess")]
    pub fn access(&self, device: Device) -> Result<Protection> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the pool is alive, and both pointers are valid.
        let flags = unsafe {
            query!(cu_mem_pool_get_access(
                _,
                self.as_raw(),
                &mut device.location()
            ))
        }?;
        Ok(Protection::from_raw(flags.0.into()))
    }

    /// Lets streams of `device` use the pool's buffers, including those allocated later.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device cannot reach the pool's.
    #[doc(alias = "cuMemPoolSetAccess")]
    pub fn grant_access(&self, device: Device) -> Result<()> {
        // SAFETY: nothing is taken away.
        unsafe { self.set_access(device, Protection::ReadWrite) }
    }

    /// Sets what another device may do with the pool's memory.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device cannot reach the pool's device, and
    /// [`Error::InvalidArgument`] for restricting the pool's own device.
    ///
    /// # Safety
    /// No queued work, graph or concurrent call needs more than `protection`.
    #[doc(alias = "cuMemPoolSetAccess")]
    pub unsafe fn set_access(&self, device: Device, protection: Protection) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        let own = self.context().device();
        if device == own && protection != Protection::ReadWrite {
            return Err(Error::invalid(
                "a pool's own device always reads and writes it",
            ));
        }
        if protection != Protection::None && !self.placement().is_host() {
            device.ensure_can_access(own)?;
        }
        // SAFETY: the pool is alive, there is one descriptor, and the rest is the caller's promise.
        unsafe {
            call!(cu_mem_pool_set_access(
                self.as_raw(),
                &protection.for_device(device),
                1
            ))
        }
    }

    /// Makes a handle by which other processes can import the pool, and then open its buffers'
    /// [exports](crate::BufferRef::export_ipc). This exposes everything that is or was in the pool,
    /// so keep nothing private there.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless it is [shareable](super::PoolOptions::shareable).
    #[doc(alias = "cuMemPoolExportToShareableHandle")]
    pub fn export(&self) -> Result<Exported<ShareableHandle>> {
        let _active = self.context().enter_relaxed()?;
        let kind = match self.0.role {
            Role::Shareable(kind) => Some(kind),
            Role::Private | Role::Imported | Role::OnHost(_) => None,
        };
        // SAFETY: the pool is alive, and the call writes a new handle of this type.
        let handle = unsafe {
            ShareableHandle::export(kind, |output, kind| {
                call!(cu_mem_pool_export_to_shareable_handle(
                    output,
                    self.as_raw(),
                    kind,
                    0
                ))
            })
        }?;
        Exported::new(handle, self.context(), self.clone())
    }

    /// Opens another process's pool, for [`MemoryHandle::open_in`](crate::ipc::MemoryHandle::open_in).
    /// Nothing can be allocated from it here.
    #[doc(alias = "cuMemPoolImportFromShareableHandle")]
    pub fn import(context: &Arc<Context>, handle: &ShareableHandle) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        ensure_supported(context)?;
        let (handle, kind) = handle.as_arguments();
        // SAFETY: the handle is borrowed for the call, and the new pool is ours alone.
        let pool = unsafe {
            let raw = query!(cu_mem_pool_import_from_shareable_handle(_, handle, kind, 0))?;
            Self::own(raw, context.clone(), Role::Imported)
        }?;
        // The memory may lie on another device, and access is not inherited from the exporter.
        if !pool.is_open_to(context.device()) {
            pool.grant_access(context.device())?;
        }
        Ok(pool)
    }

    pub(crate) fn is_shareable(&self) -> bool {
        matches!(self.0.role, Role::Shareable(_))
    }

    pub(crate) fn is_imported(&self) -> bool {
        self.0.role == Role::Imported
    }
}

impl Grants for MemoryPool {
    fn is_open_to(&self, device: Device) -> bool {
        matches!(self.access(device), Ok(Protection::ReadWrite))
    }
}
