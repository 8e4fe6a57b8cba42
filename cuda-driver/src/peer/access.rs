//! Peer access between two contexts.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::base::sync::lock;
use crate::device::Device;
use crate::engine::context::{Context, ContextCore};
use crate::virtual_memory::Protection;

/// # Using another device's memory
impl Context {
    /// Lets this context's kernels, fills and copies use the buffers of `peer`, including those
    /// allocated later. It works in this one direction, and enabling it again changes nothing.
    ///
    /// It covers memory from [`Stream::alloc`](crate::Stream::alloc) and exportable memory. For a
    /// pool or virtual memory of your own, call its `grant_access` instead.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless [`Device::can_access_peer`] is true. That includes two
    /// contexts of the same device.
    #[doc(alias("cuCtxEnablePeerAccess", "cuMemPoolSetAccess"))]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.device() == peer.device() {
            return Err(Error::unsupported("peer access within one device"));
        }
        let _hold = peer.core.hold()?;
        let _active = self.enter_relaxed()?;
        self.device().ensure_can_access(peer.device())?;
        // Starting the allocator takes a lock that comes before the list's.
        peer.allocator_pool(&peer.enter_relaxed()?)?;
        let mut peer_access = lock(&peer.peer_access.0);
        // SAFETY: both contexts are alive.
        match unsafe { call!(cu_ctx_enable_peer_access(peer.as_raw(), 0)) } {
            Err(error) if error.status() == Some(Status::PeerAccessAlreadyEnabled) => {}
            enabled => enabled?,
        }
        // SAFETY: nothing is taken away.
        unsafe { peer.set_pool_access(self.device(), Protection::ReadWrite) }?;
        peer_access.retain(|(visitor, _)| self.is_another(visitor));
        peer_access.push((self.core.clone(), self.device()));
        Ok(())
    }

    /// Waits for this context's work, and undoes [`enable_peer_access`](Self::enable_peer_access).
    /// If access is not enabled, that is no error.
    ///
    /// # Errors
    /// Those of [`synchronize`](Self::synchronize).
    ///
    /// # Safety
    /// No graph, concurrent call or other library relies on the access any longer.
    #[doc(alias = "cuCtxDisablePeerAccess")]
    pub unsafe fn disable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.device() == peer.device() {
            return Ok(());
        }
        let _hold = peer.core.hold()?;
        let _active = self.enter()?;
        self.synchronize()?;
        let mut peer_access = lock(&peer.peer_access.0);
        // SAFETY: both contexts are alive, our work is done, and the rest is the caller's promise.
        match unsafe { call!(cu_ctx_disable_peer_access(peer.as_raw())) } {
            Err(error) if error.status() == Some(Status::PeerAccessNotEnabled) => {}
            disabled => disabled?,
        }
        let had_access = peer_access
            .iter()
            .any(|(visitor, _)| Arc::ptr_eq(visitor, &self.core));
        peer_access.retain(|(visitor, _)| self.is_another(visitor));
        if !had_access
            || peer_access
                .iter()
                .any(|(_, device)| *device == self.device())
        {
            return Ok(());
        }
        // SAFETY: as above, and no other context of this device has access.
        unsafe { peer.set_pool_access(self.device(), Protection::None) }
    }

    /// Whether this context has [enabled access](Self::enable_peer_access) to the memory of `peer`.
    pub fn has_peer_access(&self, peer: &Self) -> bool {
        !self.is_reset() && !peer.is_reset() && peer.is_open_to(self)
    }

    /// Whether `visitor` is a live context other than this one.
    fn is_another(&self, visitor: &Arc<ContextCore>) -> bool {
        !visitor.gate.has_ended() && !Arc::ptr_eq(visitor, &self.core)
    }

    /// The driver's peer access leaves pools out, and ours holds nearly every buffer.
    ///
    /// # Safety
    /// No work of `device` needs more than `protection`.
    unsafe fn set_pool_access(&self, device: Device, protection: Protection) -> Result<()> {
        let active = self.enter()?;
        match self.allocator_pool(&active)? {
            // SAFETY: the pool lives as long as the context, and there is one descriptor.
            Some(pool) => unsafe {
                call!(cu_mem_pool_set_access(
                    pool,
                    &protection.for_device(device),
                    1
                ))
            },
            None => Ok(()),
        }
    }
}
