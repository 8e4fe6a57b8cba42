//! Reserved addresses and what is mapped to them. Races between two mappings of one memory go unseen.

use std::collections::HashMap;
use std::ffi::{c_ulonglong, c_void};
use std::rc::Rc;

use cuda_sys::{
    CU_MEM_CREATE_USAGE_TILE_POOL, CUdevice, CUdeviceptr, CUmemAccessDesc,
    CUmemGenericAllocationHandle as Handle, CUmemLocation,
};

use super::pages::Window;
use super::physical::Memory;
use super::{GRANULARITY, READ_WRITE};
use crate::ViolationKind;
use crate::memory::{Block, Kind};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

pub(super) struct Mapping {
    pub(super) bytes: usize,
    pub(super) memory: Rc<Memory>,
    access: HashMap<CUdevice, u32>,
}

impl Block {
    /// The mappings that share a byte with the range, each with its start.
    pub(super) fn mappings_in(
        &self,
        address: CUdeviceptr,
        bytes: usize,
    ) -> impl Iterator<Item = (u64, &Mapping)> {
        let before_end = self
            .extras
            .mappings
            .range(..address.saturating_add(bytes as u64))
            .rev();
        before_end
            .map(|(&start, mapping)| (start, mapping))
            .take_while(move |(start, mapping)| start + mapping.bytes as u64 > address)
    }

    pub(super) fn mapping_at(&self, address: CUdeviceptr) -> Option<(u64, &Mapping)> {
        self.mappings_in(address, 1).next()
    }

    /// Whether part of the range is reserved and not mapped.
    pub(crate) fn has_hole(&self, address: CUdeviceptr, bytes: usize) -> bool {
        let end = address.saturating_add(bytes as u64);
        let overlap = |(start, mapping): (u64, &Mapping)| {
            end.min(start + mapping.bytes as u64) - start.max(address)
        };
        self.kind == Kind::Reserved
            && self.mappings_in(address, bytes).map(overlap).sum::<u64>() != bytes as u64
    }

    /// Ordinary accesses to a multicast object are undefined, so it allows none.
    pub(super) fn mapped_access(
        &self,
        device: CUdevice,
        address: CUdeviceptr,
        bytes: usize,
    ) -> u32 {
        let flags = |(_, mapping): (u64, &Mapping)| {
            mapping
                .access
                .get(&device)
                .copied()
                .filter(|_| mapping.memory.team.is_none())
        };
        self.mappings_in(address, bytes)
            .map(flags)
            .fold(READ_WRITE, |all, flags| all & flags.unwrap_or(0))
    }

    pub(super) fn device_at(&self, address: CUdeviceptr) -> CUdevice {
        self.mapping_at(address)
            .map_or(self.device, |(_, mapping)| mapping.memory.device)
    }

    fn show(&self, address: CUdeviceptr, bytes: usize, memory: Option<&Memory>) -> Answer {
        let window = self.extras.window.as_ref().ok_or(INVALID_VALUE)?;
        window.show(
            (address - self.start) as usize,
            bytes,
            memory.map(|memory| &memory.pages),
        )
    }

    /// The starts of the mappings that make up exactly this range.
    fn whole_mappings(&self, address: CUdeviceptr, bytes: usize) -> Answer<Vec<u64>> {
        let total: usize = self
            .mappings_in(address, bytes)
            .map(|(_, mapping)| mapping.bytes)
            .sum();
        ensure(
            total == bytes && !self.has_hole(address, bytes),
            INVALID_VALUE,
        )?;
        Ok(self
            .mappings_in(address, bytes)
            .map(|(start, _)| start)
            .collect())
    }
}

impl Call {
    pub(super) fn reservation(&mut self, address: CUdeviceptr, bytes: usize) -> Answer<&mut Block> {
        let block = self.space.find(address).ok_or(INVALID_VALUE)?;
        let fits = bytes != 0 && bytes <= block.bytes - (address - block.start) as usize;
        ensure(block.kind == Kind::Reserved && fits, INVALID_VALUE).map(|()| block)
    }

    pub(crate) unsafe fn cu_mem_address_reserve(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
        alignment: usize,
        hint: CUdeviceptr,
        flags: c_ulonglong,
    ) -> Answer {
        let is_aligned =
            (alignment == 0 || alignment.is_power_of_two()) && hint.is_multiple_of(4096);
        ensure(
            flags == 0
                && bytes != 0
                && bytes.is_multiple_of(GRANULARITY)
                && is_aligned
                && alignment < 1 << 48,
            INVALID_VALUE,
        )?;
        let window = Rc::new(Window::reserve(bytes)?);
        let start = self
            .space
            .new_addresses(bytes, alignment.max(GRANULARITY) as u64);
        // SAFETY: the window is this long, and no access gets past the check for holes.
        let block =
            unsafe { Block::new(start, bytes, Kind::Reserved, window.start, window.clone()) };
        self.space.insert(block).extras.window = Some(window);
        unsafe { put(address, start) }
    }

    pub(crate) fn cu_mem_address_free(&mut self, address: CUdeviceptr, bytes: usize) -> Answer {
        let block = self.reservation(address, bytes)?;
        if block.bytes != bytes || !block.extras.mappings.is_empty() {
            let message = "cuMemAddressFree of part of a reservation, or of one with mappings";
            return Err(self.violation(ViolationKind::Misuse, message));
        }
        self.space.remove(address);
        Ok(())
    }

    pub(crate) fn cu_mem_map(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        offset: usize,
        handle: Handle,
        flags: c_ulonglong,
    ) -> Answer {
        let memory = self.memory(handle)?;
        ensure(offset == 0 && bytes == memory.pages.bytes, NOT_SUPPORTED)?;
        let is_tile_pool =
            u32::from(memory.properties.allocFlags.usage) & CU_MEM_CREATE_USAGE_TILE_POOL != 0;
        ensure(
            flags == 0 && address.is_multiple_of(GRANULARITY as u64) && !is_tile_pool,
            INVALID_VALUE,
        )?;
        if let Some(team) = &memory.team {
            self.ensure_complete(&team.borrow())?;
        }
        let block = self.reservation(address, bytes)?;
        ensure(
            block.mappings_in(address, bytes).next().is_none(),
            INVALID_VALUE,
        )?;
        block.show(address, bytes, Some(&memory))?;
        block.extras.mappings.insert(
            address,
            Mapping {
                bytes,
                memory,
                access: HashMap::new(),
            },
        );
        Ok(())
    }

    /// It waits for nothing, so work that is still queued on the range faults.
    pub(crate) fn cu_mem_unmap(&mut self, address: CUdeviceptr, bytes: usize) -> Answer {
        let block = self.reservation(address, bytes)?;
        for start in block.whole_mappings(address, bytes)? {
            block.extras.mappings.remove(&start);
        }
        block.show(address, bytes, None)
    }

    pub(crate) unsafe fn cu_mem_set_access(
        &mut self,
        address: CUdeviceptr,
        bytes: usize,
        descriptors: *const CUmemAccessDesc,
        count: usize,
    ) -> Answer {
        for start in self
            .reservation(address, bytes)?
            .whole_mappings(address, bytes)?
        {
            let owner = self.reservation(start, 1)?.device_at(start);
            let grants = unsafe { self.grants(owner, descriptors, count) }?;
            let mapping = self.reservation(start, 1)?.extras.mappings.get_mut(&start);
            mapping.ok_or(INVALID_VALUE)?.access.extend(grants);
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_get_access(
        &mut self,
        flags: *mut c_ulonglong,
        location: *const CUmemLocation,
        address: CUdeviceptr,
    ) -> Answer {
        let device = self.device_at(unsafe { location.as_ref() }.ok_or(INVALID_VALUE)?)?;
        let (_, mapping) = self
            .reservation(address, 1)?
            .mapping_at(address)
            .ok_or(INVALID_VALUE)?;
        unsafe {
            put(
                flags,
                mapping.access.get(&device).map_or(0, |&flags| flags.into()),
            )
        }
    }

    pub(crate) unsafe fn cu_mem_retain_allocation_handle(
        &mut self,
        handle: *mut Handle,
        address: *mut c_void,
    ) -> Answer {
        let address = address as CUdeviceptr;
        let memory = self
            .reservation(address, 1)?
            .mapping_at(address)
            .ok_or(INVALID_VALUE)?
            .1
            .memory
            .clone();
        unsafe { put(handle, self.refer_to(memory)) }
    }
}
