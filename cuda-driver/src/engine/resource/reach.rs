//! Which contexts can address a resource.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::Resource;
use crate::base::error::Result;
use crate::base::process;
use crate::base::sync::{Mutex, lock, rank};
use crate::device::Device;
use crate::engine::context::{Context, ContextCore};

/// Who can use a resource besides its own context, and the devices that its provider has granted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    OwnContext,
    /// The contexts that have enabled peer access, as for memory from `cuMemAlloc`.
    Peers,
    /// All contexts of the device, which is what a pool belongs to.
    Device,
    /// Both, for the allocator's pool, which follows peer access.
    DeviceAndPeers,
    Everywhere,
}

/// A source of memory that keeps its own list of devices: a pool, or a range's mappings.
pub(crate) trait Grants: Any + Send + Sync + RefUnwindSafe {
    fn is_open_to(&self, device: Device) -> bool;
}

/// The contexts that may use a context's memory. It stays locked while the driver is told.
#[derive(Default)]
pub(crate) struct PeerAccess(
    pub(crate) Mutex<Vec<(Arc<ContextCore>, Device)>, { rank::IN_SUBMISSION }>,
);

impl Context {
    pub(crate) fn is_open_to(&self, visitor: &Self) -> bool {
        let is_visitor = |(known, _): &(_, _)| Arc::ptr_eq(known, &visitor.core);
        process::ensure_callable().is_ok() && lock(&self.peer_access.0).iter().any(is_visitor)
    }
}

impl Resource {
    /// Whether kernels and fills of `context` can use it.
    #[inline]
    pub(crate) fn is_reachable(&self, context: &Context) -> bool {
        *self.context == *context || self.reach == Reach::Everywhere || self.is_open_to(context)
    }

    #[cold]
    fn is_open_to(&self, context: &Context) -> bool {
        let device = context.device();
        let by_device = matches!(self.reach, Reach::Device | Reach::DeviceAndPeers);
        let by_peer_access = matches!(self.reach, Reach::Peers | Reach::DeviceAndPeers);
        (by_device && self.context.device() == device)
            || (by_peer_access && self.context.is_open_to(context))
            || (self.provider.as_ref()).is_some_and(|provider| provider.is_open_to(device))
    }

    #[inline]
    pub(crate) fn ensure_reachable(&self, context: &Context) -> Result<()> {
        if self.is_reachable(context) {
            return Ok(());
        }
        context.ensure_owns(&self.context)
    }
}
