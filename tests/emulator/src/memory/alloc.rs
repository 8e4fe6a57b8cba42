//! Plain device allocations, and how full a device is.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use cuda_sys::{CUdevice, CUdeviceptr, CUresult};

use super::{Block, Kind};
use crate::ViolationKind;
use crate::context::ContextId;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, put};

/// The sum of each device's charges.
#[derive(Default)]
struct Charged(HashMap<CUdevice, Rc<Cell<usize>>>);

/// Bytes that count against a device's memory until this drops.
pub(crate) struct Charge {
    total: Rc<Cell<usize>>,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.update(|total| total - self.bytes);
    }
}

impl State {
    fn charged(&mut self, device: CUdevice) -> &Rc<Cell<usize>> {
        self.area::<Charged>().0.entry(device).or_default()
    }

    /// Takes `bytes` of the device's memory, if they are free.
    pub(crate) fn charge(&mut self, device: CUdevice, bytes: usize) -> Answer<Charge> {
        self.ensure_room(device, bytes)?;
        let total = self.charged(device).clone();
        total.update(|total| total + bytes);
        Ok(Charge { total, bytes })
    }

    /// Adds a block of the device's own memory, which ends with `context`.
    pub(crate) fn allocate_on_device(
        &mut self,
        context: ContextId,
        device: CUdevice,
        bytes: usize,
    ) -> Answer<&mut Block> {
        let charge = self.charge(device, bytes)?;
        let block = self.space.allocate(Kind::Device, bytes)?;
        block.context = Some(context);
        block.device = device;
        block.charge = Some(charge);
        Ok(block)
    }

    pub(super) fn used_bytes(&mut self, device: CUdevice) -> usize {
        self.charged(device).get() + self.pool_bytes(device)
    }

    pub(crate) fn free_bytes(&mut self, device: CUdevice) -> usize {
        let used = self.used_bytes(device);
        self.settings.device_memory.saturating_sub(used)
    }

    pub(crate) fn ensure_room(&mut self, device: CUdevice, bytes: usize) -> Answer {
        ensure(
            bytes <= self.free_bytes(device) || self.spills(device, bytes),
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
        let block = self.allocate_on_device(context, device, bytes)?;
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
                self.wait_before_a_free(owner.unwrap_or(context))?;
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
