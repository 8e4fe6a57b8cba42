//! The handles of physical memory and of multicast objects.

use std::cell::RefCell;
use std::ffi::{c_ulonglong, c_void};
use std::ptr;
use std::rc::{Rc, Weak};

use cuda_sys::{
    CU_DEVICE_CPU, CUdevice, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
    CUmemAllocationProp, CUmemAllocationType, CUmemGenericAllocationHandle as Handle,
    CUmemLocationType,
};

use super::multicast::Team;
use super::pages::{Pages, Window};
use super::{DESCRIPTOR, GRANULARITY, modelled_handle_types};
use crate::memory::Charge;
use crate::objects::Object;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

/// As in all new memory.
pub(super) const POISON: u8 = 0xA5;

/// It lives while a handle, a mapping or a binding refers to it.
pub(super) struct Memory {
    pub(super) pages: Pages,
    pub(super) properties: CUmemAllocationProp,
    pub(super) device: CUdevice,
    /// Present for a multicast object, whose pages only give it a descriptor.
    pub(super) team: Option<RefCell<Team>>,
    /// Absent for a multicast object, and for the memory of another process.
    _charge: Option<Charge>,
}

struct Reference(Rc<Memory>);

impl Object for Reference {
    const WHAT: &'static str = "device memory";
}

/// What this process has created.
#[derive(Default)]
struct Created(Vec<Weak<Memory>>);

fn as_pointer(handle: Handle) -> *mut c_void {
    ptr::without_provenance_mut(handle as usize)
}

impl State {
    pub(super) fn created_memory(&mut self) -> Vec<Rc<Memory>> {
        let created = &mut self.area::<Created>().0;
        created.retain(|memory| memory.strong_count() != 0);
        created.iter().filter_map(Weak::upgrade).collect()
    }

    /// The size and the properties of the memory behind a handle.
    pub(crate) fn physical_info(&mut self, handle: Handle) -> Answer<(usize, CUmemAllocationProp)> {
        self.memory(handle)
            .map(|memory| (memory.pages.bytes, memory.properties))
    }

    pub(super) fn memory(&mut self, handle: Handle) -> Answer<Rc<Memory>> {
        Ok(self.object::<Reference, _>(as_pointer(handle))?.0.clone())
    }

    pub(super) fn refer_to(&mut self, memory: Rc<Memory>) -> Handle {
        self.objects
            .insert::<_, c_void>(None, Reference(memory))
            .addr() as Handle
    }

    pub(super) fn create_memory(
        &mut self,
        bytes: usize,
        properties: CUmemAllocationProp,
        device: CUdevice,
        team: Option<Team>,
    ) -> Answer<Rc<Memory>> {
        let kind = if team.is_some() {
            "multicast"
        } else {
            "physical"
        };
        let label = format!(
            "{kind}:{device}:{}:{}",
            std::process::id(),
            self.objects.new_handle()
        );
        let charge =
            (team.is_none() && device != CU_DEVICE_CPU).then(|| self.charge(device, bytes));
        let memory = Rc::new(Memory {
            _charge: charge.transpose()?,
            pages: Pages::new(label, bytes)?,
            properties,
            device,
            team: team.map(RefCell::new),
        });
        self.area::<Created>().0.push(Rc::downgrade(&memory));
        Ok(memory)
    }

    unsafe fn checked_properties(
        &self,
        properties: *const CUmemAllocationProp,
    ) -> Answer<(CUmemAllocationProp, CUdevice)> {
        let properties = *unsafe { properties.as_ref() }.ok_or(INVALID_VALUE)?;
        ensure(
            properties.type_ == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            INVALID_VALUE,
        )?;
        modelled_handle_types(properties.requestedHandleTypes.0)?;
        Ok((properties, self.owner_at(&properties.location)?))
    }
}

impl Window {
    pub(super) fn onto(pages: &Pages) -> Answer<Self> {
        let window = Self::reserve(pages.bytes)?;
        window.show(0, pages.bytes, Some(pages)).map(|()| window)
    }
}

impl Call {
    pub(crate) unsafe fn cu_mem_get_allocation_granularity(
        &mut self,
        granularity: *mut usize,
        properties: *const CUmemAllocationProp,
        which: CUmemAllocationGranularity_flags,
    ) -> Answer {
        ensure(which.0 <= 1, INVALID_VALUE)?;
        unsafe {
            self.checked_properties(properties)
                .and_then(|_| put(granularity, GRANULARITY))
        }
    }

    pub(crate) unsafe fn cu_mem_create(
        &mut self,
        handle: *mut Handle,
        bytes: usize,
        properties: *const CUmemAllocationProp,
        flags: c_ulonglong,
    ) -> Answer {
        let (properties, device) = unsafe { self.checked_properties(properties) }?;
        ensure(
            flags == 0 && bytes != 0 && bytes.is_multiple_of(GRANULARITY),
            INVALID_VALUE,
        )?;
        let memory = self.create_memory(bytes, properties, device, None)?;
        let window = Window::onto(&memory.pages)?;
        unsafe { window.start.write_bytes(POISON, bytes) };
        unsafe { put(handle, self.refer_to(memory)) }
    }

    pub(crate) fn cu_mem_release(&mut self, handle: Handle) -> Answer {
        self.destroy_object::<Reference, _>(as_pointer(handle))
            .map(drop)
    }

    pub(crate) unsafe fn cu_mem_get_allocation_properties_from_handle(
        &mut self,
        properties: *mut CUmemAllocationProp,
        handle: Handle,
    ) -> Answer {
        unsafe { put(properties, self.physical_info(handle)?.1) }
    }

    pub(crate) unsafe fn cu_mem_export_to_shareable_handle(
        &mut self,
        output: *mut c_void,
        handle: Handle,
        kind: CUmemAllocationHandleType,
        flags: c_ulonglong,
    ) -> Answer {
        let memory = self.memory(handle)?;
        ensure(
            flags == 0 && kind == DESCRIPTOR && memory.properties.requestedHandleTypes == kind,
            INVALID_VALUE,
        )?;
        unsafe { put(output.cast(), memory.pages.descriptor()?) }
    }

    pub(crate) unsafe fn cu_mem_import_from_shareable_handle(
        &mut self,
        handle: *mut Handle,
        descriptor: *mut c_void,
        kind: CUmemAllocationHandleType,
    ) -> Answer {
        ensure(kind == DESCRIPTOR, NOT_SUPPORTED)?;
        let pages = Pages::from_descriptor(descriptor.addr())?;
        let own = self
            .created_memory()
            .into_iter()
            .find(|memory| memory.pages.label == pages.label);
        let memory = match (own, &pages.label.split(':').collect::<Vec<_>>()[..]) {
            (Some(memory), _) => memory,
            (None, ["physical", device, ..]) => {
                let device = device.parse().map_err(|_| INVALID_VALUE)?;
                let mut properties = CUmemAllocationProp {
                    type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                    requestedHandleTypes: kind,
                    ..Default::default()
                };
                properties.location.type_ = match device {
                    CU_DEVICE_CPU => CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
                    _ => CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
                };
                properties.location.__bindgen_anon_1.id = device.max(0);
                Rc::new(Memory {
                    pages,
                    properties,
                    device,
                    team: None,
                    _charge: None,
                })
            }
            (None, ["multicast", ..]) => return Err(NOT_SUPPORTED),
            _ => return Err(INVALID_VALUE),
        };
        unsafe { put(handle, self.refer_to(memory)) }
    }
}
