//! Devices on the bus, and access from one to another.

use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int, c_uint};

use cuda_sys::{
    CUcontext, CUdevice, CUdevice_P2PAttribute as Link, CUmemAccess_flags, CUmemAccessDesc,
    CUmemLocation, CUmemoryPool, CUresult,
};

use super::READ_WRITE;
use crate::Emulator;
use crate::context::ContextId;
use crate::device::put_text;
use crate::memory::Pool;
use crate::state::{Answer, Call, INVALID_VALUE, State, ensure, lock, put};

const INVALID_DEVICE: CUresult = CUresult::CUDA_ERROR_INVALID_DEVICE;

#[derive(Default)]
struct Peers {
    are_apart: bool,
    /// From the context that accesses to the one that owns.
    enabled: HashSet<(ContextId, ContextId)>,
}

/// # Linking the devices
impl Emulator {
    /// Sets whether the devices can access each other's memory, as they can by default.
    pub fn set_peer_access(self, is_possible: bool) {
        lock().area::<Peers>().are_apart = !is_possible;
    }
}

fn bus_id(device: CUdevice) -> String {
    format!("0000:{:02X}:00.0", device + 1)
}

impl State {
    pub(super) fn has_peer_access(&mut self, from: ContextId, to: ContextId) -> bool {
        self.area::<Peers>().enabled.contains(&(from, to))
    }

    fn is_linked(&mut self, from: CUdevice, to: CUdevice) -> bool {
        from == to || to == cuda_sys::CU_DEVICE_CPU || !self.area::<Peers>().are_apart
    }

    /// The device and flags of each descriptor, for memory of `owner`.
    ///
    /// # Safety
    /// There are `count` descriptors.
    pub(super) unsafe fn grants(
        &mut self,
        owner: CUdevice,
        descriptors: *const CUmemAccessDesc,
        count: usize,
    ) -> Answer<Vec<(CUdevice, u32)>> {
        ensure(!descriptors.is_null() && count != 0, INVALID_VALUE)?;
        let grant = |descriptor: &CUmemAccessDesc| {
            let (device, flags) = (self.device_at(&descriptor.location)?, descriptor.flags.0);
            ensure(matches!(flags, 0 | 1 | READ_WRITE), INVALID_VALUE)?;
            ensure(flags == 0 || self.is_linked(device, owner), INVALID_DEVICE)
                .map(|()| (device, flags))
        };
        unsafe { std::slice::from_raw_parts(descriptors, count) }
            .iter()
            .map(grant)
            .collect()
    }
}

impl Call {
    pub(crate) unsafe fn cu_device_get_pci_bus_id(
        &mut self,
        text: *mut c_char,
        len: c_int,
        device: CUdevice,
    ) -> Answer {
        self.ensure_device(device)?;
        unsafe { put_text(text, len, &bus_id(device)) }
    }

    pub(crate) unsafe fn cu_device_get_by_pci_bus_id(
        &mut self,
        device: *mut CUdevice,
        text: *const c_char,
    ) -> Answer {
        ensure(!text.is_null(), INVALID_VALUE)?;
        let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
        let is_named = |&device: &CUdevice| {
            let full = bus_id(device);
            [&full[..], &full[5..], &full[..10]]
                .iter()
                .any(|form| form.eq_ignore_ascii_case(&text))
        };
        let found = (0..self.settings.device_count as CUdevice).find(is_named);
        unsafe { put(device, found.ok_or(INVALID_DEVICE)?) }
    }

    pub(crate) unsafe fn cu_device_can_access_peer(
        &mut self,
        answer: *mut c_int,
        device: CUdevice,
        peer: CUdevice,
    ) -> Answer {
        self.ensure_device(device).and(self.ensure_device(peer))?;
        unsafe {
            put(
                answer,
                (device != peer && self.is_linked(device, peer)).into(),
            )
        }
    }

    pub(crate) unsafe fn cu_device_get_p2p_attribute(
        &mut self,
        value: *mut c_int,
        attribute: Link,
        from: CUdevice,
        to: CUdevice,
    ) -> Answer {
        self.ensure_device(from)
            .and(self.ensure_device(to))
            .and(ensure(from != to, INVALID_DEVICE))?;
        let is_linked = self.is_linked(from, to);
        let answer = match attribute {
            Link::CU_DEVICE_P2P_ATTRIBUTE_PERFORMANCE_RANK => !is_linked,
            Link::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED
            | Link::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED => is_linked,
            Link::CU_DEVICE_P2P_ATTRIBUTE_CUDA_ARRAY_ACCESS_SUPPORTED => false,
            _ => return Err(INVALID_VALUE),
        };
        unsafe { put(value, answer.into()) }
    }

    pub(crate) fn cu_ctx_enable_peer_access(&mut self, peer: CUcontext, flags: c_uint) -> Answer {
        let (from, to) = (self.current()?, self.context(peer)?.id);
        ensure(flags == 0, INVALID_VALUE)?;
        ensure(from != to, CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let devices = (self.device_of(from), self.device_of(to));
        ensure(
            devices.0 != devices.1 && self.is_linked(devices.0, devices.1),
            CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
        )?;
        ensure(
            self.area::<Peers>().enabled.insert((from, to)),
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED,
        )
    }

    pub(crate) fn cu_ctx_disable_peer_access(&mut self, peer: CUcontext) -> Answer {
        let link = (self.current()?, self.context(peer)?.id);
        ensure(
            self.area::<Peers>().enabled.remove(&link),
            CUresult::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED,
        )
    }

    pub(crate) unsafe fn cu_mem_pool_set_access(
        &mut self,
        pool: CUmemoryPool,
        descriptors: *const CUmemAccessDesc,
        count: usize,
    ) -> Answer {
        let owner = self.object::<Pool, _>(pool)?.device;
        let grants = unsafe { self.grants(owner, descriptors, count) }?;
        ensure(
            grants
                .iter()
                .all(|&(device, flags)| device != owner || flags == READ_WRITE),
            INVALID_DEVICE,
        )?;
        self.object::<Pool, _>(pool)?.guests.extend(grants);
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_pool_get_access(
        &mut self,
        flags: *mut CUmemAccess_flags,
        pool: CUmemoryPool,
        location: *mut CUmemLocation,
    ) -> Answer {
        let device = self.device_at(unsafe { location.as_ref() }.ok_or(INVALID_VALUE)?)?;
        unsafe {
            put(
                flags,
                CUmemAccess_flags(self.object::<Pool, _>(pool)?.access(device)),
            )
        }
    }
}
