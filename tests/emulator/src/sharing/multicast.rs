//! The bookkeeping of multicast objects. No data flows through them.

use std::ffi::c_ulonglong;
use std::rc::Rc;

use cuda_sys::{
    CUdevice, CUdevice_attribute, CUdeviceptr, CUmemAllocationHandleType, CUmemAllocationProp,
    CUmemGenericAllocationHandle as Handle, CUmulticastGranularity_flags, CUmulticastObjectProp,
};

use super::physical::Memory;
use super::{GRANULARITY, modelled_handle_types};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, lock, put};
use crate::{Emulator, ViolationKind};

pub(super) struct Team {
    size: usize,
    devices: Vec<CUdevice>,
    bindings: Vec<Binding>,
}

struct Binding {
    device: CUdevice,
    offset: usize,
    bytes: usize,
    /// Into the first memory.
    memory_offset: usize,
    _memories: Vec<Rc<Memory>>,
}

/// # Checking multicast
impl Emulator {
    /// What is bound to multicast objects, as (device, offset in the object, offset in the physical
    /// memory, bytes). No data flows through them, so this is all that a test can check.
    pub fn multicast_bindings(self) -> Vec<(usize, usize, usize, usize)> {
        let mut found = Vec::new();
        let mut state = lock();
        for team in state
            .created_memory()
            .iter()
            .filter_map(|memory| memory.team.as_ref())
        {
            let describe = |bound: &Binding| {
                (
                    bound.device as usize,
                    bound.offset,
                    bound.memory_offset,
                    bound.bytes,
                )
            };
            found.extend(team.borrow().bindings.iter().map(describe));
        }
        found
    }
}

impl Call {
    fn ensure_multicast(&mut self, device: CUdevice) -> Answer {
        self.ensure_device(device)?;
        ensure(
            self.attribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                device,
            ) == Ok(1),
            NOT_SUPPORTED,
        )
    }

    pub(super) fn ensure_complete(&mut self, team: &Team) -> Answer {
        if team.devices.len() == team.size {
            return Ok(());
        }
        let message = format!(
            "{} would wait for ever for the rest of the team",
            self.export
        );
        Err(self.violation(ViolationKind::Misuse, message))
    }

    pub(crate) unsafe fn cu_multicast_get_granularity(
        &mut self,
        granularity: *mut usize,
        properties: *const CUmulticastObjectProp,
        which: CUmulticastGranularity_flags,
    ) -> Answer {
        self.ensure_multicast(0)?;
        ensure(!properties.is_null() && which.0 <= 1, INVALID_VALUE)?;
        unsafe { put(granularity, GRANULARITY << which.0) }
    }

    pub(crate) unsafe fn cu_multicast_create(
        &mut self,
        handle: *mut Handle,
        properties: *const CUmulticastObjectProp,
    ) -> Answer {
        self.ensure_multicast(0)?;
        let &CUmulticastObjectProp {
            numDevices: size,
            size: bytes,
            handleTypes: types,
            flags,
        } = unsafe { properties.as_ref() }.ok_or(INVALID_VALUE)?;
        ensure(
            size != 0 && flags == 0 && bytes != 0 && bytes.is_multiple_of(GRANULARITY),
            INVALID_VALUE,
        )?;
        let properties = CUmemAllocationProp {
            requestedHandleTypes: CUmemAllocationHandleType(modelled_handle_types(types as u32)?),
            ..Default::default()
        };
        let team = Team {
            size: size as usize,
            devices: Vec::new(),
            bindings: Vec::new(),
        };
        let object = self.create_memory(bytes, properties, 0, Some(team))?;
        unsafe { put(handle, self.refer_to(object)) }
    }

    pub(crate) fn cu_multicast_add_device(&mut self, handle: Handle, device: CUdevice) -> Answer {
        self.ensure_multicast(device)?;
        let object = self.memory(handle)?;
        let mut team = object.team.as_ref().ok_or(INVALID_VALUE)?.borrow_mut();
        ensure(
            team.devices.len() < team.size && !team.devices.contains(&device),
            INVALID_VALUE,
        )?;
        team.devices.push(device);
        Ok(())
    }

    fn bind(
        &mut self,
        handle: Handle,
        offset: usize,
        memories: Vec<Rc<Memory>>,
        memory_offset: usize,
        bytes: usize,
    ) -> Answer {
        let object = self.memory(handle)?;
        let mut team = object.team.as_ref().ok_or(INVALID_VALUE)?.borrow_mut();
        self.ensure_complete(&team)?;
        let (device, end) = (memories[0].device, offset.saturating_add(bytes));
        let types = object.properties.requestedHandleTypes.0;
        let suits = |memory: &Rc<Memory>| {
            memory.team.is_none()
                && memory.device == device
                && memory.properties.requestedHandleTypes.0 & types == types
        };
        let is_taken = |other: &Binding| {
            other.device == device && other.offset < end && offset < other.offset + other.bytes
        };
        ensure(
            (offset | memory_offset | bytes).is_multiple_of(GRANULARITY)
                && bytes != 0
                && end <= object.pages.bytes,
            INVALID_VALUE,
        )?;
        ensure(
            team.devices.contains(&device)
                && memories.iter().all(suits)
                && !team.bindings.iter().any(is_taken),
            INVALID_VALUE,
        )?;
        team.bindings.push(Binding {
            device,
            offset,
            bytes,
            memory_offset,
            _memories: memories,
        });
        Ok(())
    }

    pub(crate) fn cu_multicast_bind_mem(
        &mut self,
        handle: Handle,
        offset: usize,
        memory: Handle,
        memory_offset: usize,
        bytes: usize,
        flags: c_ulonglong,
    ) -> Answer {
        let memory = self.memory(memory)?;
        ensure(
            flags == 0 && memory_offset.saturating_add(bytes) <= memory.pages.bytes,
            INVALID_VALUE,
        )?;
        self.bind(handle, offset, vec![memory], memory_offset, bytes)
    }

    pub(crate) fn cu_multicast_bind_addr(
        &mut self,
        handle: Handle,
        offset: usize,
        address: CUdeviceptr,
        bytes: usize,
        flags: c_ulonglong,
    ) -> Answer {
        let block = self.reservation(address, bytes)?;
        ensure(flags == 0 && !block.has_hole(address, bytes), INVALID_VALUE)?;
        let (first, _) = block.mapping_at(address).ok_or(INVALID_VALUE)?;
        let memories = block
            .mappings_in(address, bytes)
            .map(|(_, mapping)| mapping.memory.clone())
            .collect();
        self.bind(handle, offset, memories, (address - first) as usize, bytes)
    }

    pub(crate) fn cu_multicast_unbind(
        &mut self,
        handle: Handle,
        device: CUdevice,
        offset: usize,
        bytes: usize,
    ) -> Answer {
        let object = self.memory(handle)?;
        let bindings = &mut object
            .team
            .as_ref()
            .ok_or(INVALID_VALUE)?
            .borrow_mut()
            .bindings;
        let found = bindings
            .iter()
            .position(|bound| (bound.device, bound.offset, bound.bytes) == (device, offset, bytes));
        let index = found.ok_or_else(|| {
            self.violation(
                ViolationKind::Misuse,
                "cuMulticastUnbind does not match a binding",
            )
        })?;
        bindings.remove(index);
        Ok(())
    }
}
