//! Plain device allocations, and how full a device is.

use cuda_sys::{CUdevice, CUdeviceptr, CUresult};

use super::{Block, Kind};
use crate::ViolationKind;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

impl State {
    pub(crate) fn free_bytes(&mut self, device: CUdevice) -> usize {
        let plain = self
            .space
            .blocks()
            .filter(|block| block.kind == Kind::Device && block.device == device);
        let used = plain.map(|block| block.bytes).sum::<usize>()
            + self.pool_bytes(device)
            + self.physical_bytes(device);
        self.settings.device_memory.saturating_sub(used)
    }

    pub(crate) fn ensure_room(&mut self, device: CUdevice, bytes: usize) -> Answer {
        ensure(
            bytes <= self.free_bytes(device),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        )
    }

    /// The block that a free names, which must be its start.
    pub(crate) fn block_to_free(&mut self, address: CUdeviceptr) -> Answer<&mut Block> {
        if self.block("a free", address, 1)?.start != address {
            let message = format!("a free names {address:#x}, which is inside a block");
            return Err(self.violation(ViolationKind::Misuse, message));
        }
        self.block("a free", address, 1)
    }
}

impl Call {
    pub(crate) unsafe fn cu_mem_alloc(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        ensure(bytes != 0, INVALID_VALUE)?;
        self.ensure_room(device, bytes)?;
        let block = self.space.allocate(Kind::Device, bytes)?;
        (block.context, block.device) = (Some(context), device);
        // SAFETY: the API's contract.
        unsafe { put(address, block.start) }
    }

    pub(crate) fn cu_mem_free(&mut self, address: CUdeviceptr) -> Answer {
        let context = self.current()?;
        if address == 0 {
            return Ok(());
        }
        let block = self.block_to_free(address)?;
        match (block.kind, block.context) {
            (Kind::Pinned | Kind::Reserved | Kind::Imported, _) => return Err(INVALID_VALUE),
            // The driver does not wait before it frees pool memory.
            (Kind::Pooled(_), _) => self.return_to_pool(address),
            (_, owner) => {
                self.synchronize_context(owner.unwrap_or(context))?;
                self.space.remove(address);
            }
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_get_info(&mut self, free: *mut usize, total: *mut usize) -> Answer {
        let device = self.current_device()?;
        // SAFETY: the API's contract.
        unsafe { put(free, self.free_bytes(device)).and(put(total, self.settings.device_memory)) }
    }
}
