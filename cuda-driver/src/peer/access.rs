//! Peer access between two contexts.

use std::sync::{Arc, Mutex};

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::base::sync::lock;
use crate::device::Device;
use crate::engine::context::{Anchor, Context, Relaxed};
use crate::virtual_memory::Protection;

/// The contexts that may use a context's memory.
#[derive(Default)]
struct Guests(Mutex<Vec<(Arc<Anchor>, Device)>>);

impl Context {
    /// Lets this context's kernels, fills and copies use the buffers of `peer`, present and future.
    /// It works one way, and enabling it again changes nothing.
    ///
    /// It covers [`Stream::alloc`](crate::Stream::alloc) and exportable memory. A pool or virtual
    /// memory of your own has a `grant_access` instead.
    ///
    /// # Errors
    /// [`Error::Unsupported`] unless [`Device::can_access_peer`], so also for two contexts of one
    /// device.
    #[doc(alias("cuCtxEnablePeerAccess", "cuMemPoolSetAccess"))]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.device() == peer.device() {
            return Err(Error::unsupported("peer access within one device"));
        }
        let _hold = peer.anchor.hold()?;
        let (_active, _relaxed) = (self.enter()?, Relaxed::new());
        self.device().ensure_can_access(peer.device())?;
        let guests = peer.guests()?;
        let mut guests = lock(&guests.0);
        // SAFETY: both contexts are alive.
        match unsafe { call!(cu_ctx_enable_peer_access(peer.as_raw(), 0)) } {
            Err(error) if error.status() == Some(Status::PeerAccessAlreadyEnabled) => {}
            enabled => enabled?,
        }
        // SAFETY: nothing is taken away.
        unsafe { peer.set_pool_access(self.device(), Protection::ReadWrite) }?;
        guests.retain(|(guest, _)| self.is_another(guest));
        guests.push((self.anchor.clone(), self.device()));
        Ok(())
    }

    /// Waits for this context's work, and undoes [`enable_peer_access`](Self::enable_peer_access).
    /// If access is not enabled, that is no error.
    ///
    /// # Errors
    /// As [`synchronize`](Self::synchronize).
    ///
    /// # Safety
    /// No graph, concurrent call or other library relies on the access any longer.
    #[doc(alias = "cuCtxDisablePeerAccess")]
    pub unsafe fn disable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.device() == peer.device() {
            return Ok(());
        }
        let _hold = peer.anchor.hold()?;
        let _active = self.enter()?;
        self.synchronize()?;
        let guests = peer.guests()?;
        let mut guests = lock(&guests.0);
        // SAFETY: both contexts are alive, our work is done, and the rest is the caller's promise.
        match unsafe { call!(cu_ctx_disable_peer_access(peer.as_raw())) } {
            Err(error) if error.status() == Some(Status::PeerAccessNotEnabled) => {}
            disabled => disabled?,
        }
        let was_guest = guests
            .iter()
            .any(|(guest, _)| Arc::ptr_eq(guest, &self.anchor));
        guests.retain(|(guest, _)| self.is_another(guest));
        if !was_guest || guests.iter().any(|(_, device)| *device == self.device()) {
            return Ok(());
        }
        // SAFETY: as above, and no other context of this device is a guest.
        unsafe { peer.set_pool_access(self.device(), Protection::None) }
    }

    /// Whether [`enable_peer_access`](Self::enable_peer_access) holds from this context to `peer`.
    pub fn has_peer_access(&self, peer: &Self) -> bool {
        crate::base::process::ensure_callable().is_ok()
            && !self.is_reset()
            && !peer.is_reset()
            && peer.is_open_to(self)
    }

    pub(crate) fn is_open_to(&self, guest: &Self) -> bool {
        self.guests().is_ok_and(|guests| {
            lock(&guests.0)
                .iter()
                .any(|(known, _)| Arc::ptr_eq(known, &guest.anchor))
        })
    }

    fn guests(&self) -> Result<Arc<Guests>> {
        crate::base::process::ensure_callable()?;
        self.extension(|| Ok(Guests::default()))
    }

    /// Whether `guest` is a live context other than this one.
    fn is_another(&self, guest: &Arc<Anchor>) -> bool {
        !guest.gate.has_ended() && !Arc::ptr_eq(guest, &self.anchor)
    }

    /// The driver's peer access leaves pools out, and ours holds nearly every buffer.
    ///
    /// # Safety
    /// No work of `device` needs more than `protection`.
    unsafe fn set_pool_access(&self, device: Device, protection: Protection) -> Result<()> {
        let _active = self.enter()?;
        match self.allocator_pool()? {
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
