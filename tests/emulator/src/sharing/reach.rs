//! Which memory a context's kernels and fills can use.

use cuda_sys::{CUdevice, CUdeviceptr};

use super::READ_WRITE;
use crate::clock::QueueId;
use crate::context::ContextId;
use crate::memory::{Access, Kind, Pool};
use crate::state::State;

impl State {
    /// Whether work of `queue` in `context` may make this access, which lies within one block.
    pub(crate) fn can_reach(
        &mut self,
        context: ContextId,
        queue: QueueId,
        address: CUdeviceptr,
        bytes: usize,
        access: Access,
    ) -> bool {
        let needed = if access == Access::Write {
            READ_WRITE
        } else {
            1
        };
        self.access_flags(context, address, bytes) & needed == needed
            && self.is_attached_for(context, queue, address)
    }

    /// What `context` may do with all of a range.
    pub(super) fn access_flags(
        &mut self,
        context: ContextId,
        address: CUdeviceptr,
        bytes: usize,
    ) -> u32 {
        let device = self.device_of(context);
        let Some(block) = self.space.find(address) else {
            return 0;
        };
        let is_open = match (block.kind, block.context) {
            (Kind::Reserved, _) => return block.mapped_access(device, address, bytes),
            (Kind::Pooled(pool), _) if block.device != device => {
                return self
                    .objects
                    .find::<Pool>(pool.addr())
                    .map_or(0, |pool| pool.access(device));
            }
            (Kind::Device, Some(owner)) => owner == context || self.has_peer_access(context, owner),
            (Kind::Device | Kind::Imported, owner) => owner == Some(context),
            (Kind::Pooled(_) | Kind::Pinned | Kind::Managed, _) => true,
        };
        if is_open { READ_WRITE } else { 0 }
    }
}

impl Pool {
    pub(super) fn access(&self, device: CUdevice) -> u32 {
        if device == self.device {
            READ_WRITE
        } else {
            self.guests.get(&device).copied().unwrap_or(0)
        }
    }
}
