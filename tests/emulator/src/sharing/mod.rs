//! Managed and virtual memory, and memory that other devices and processes use.
//!
//! What needs shared pages, which is virtual memory and every export, is modelled on Linux alone.

#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each relies on the API's contract"
)]

mod ipc;
mod managed;
mod mapping;
mod multicast;
#[cfg_attr(not(target_os = "linux"), path = "no_pages.rs")]
mod pages;
mod peer;
mod physical;
mod pointer;
mod reach;

use std::collections::BTreeMap;
use std::rc::Rc;

use cuda_sys::{CUdevice, CUmemAllocationHandleType, CUmemLocation, CUmemLocationType, Version};

use crate::state::{Answer, INVALID_VALUE, NOT_SUPPORTED, State, ensure};

/// Of virtual memory and multicast objects, as on an H100.
const GRANULARITY: usize = 2 << 20;
const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
const READ_WRITE: u32 = cuda_sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE.0;

/// What only some kinds of block have.
#[derive(Default)]
pub(crate) struct Extras {
    sync_memops: bool,
    managed: managed::Hints,
    /// Of a reservation, by address.
    mappings: BTreeMap<u64, mapping::Mapping>,
    window: Option<Rc<pages::Window>>,
    /// Of a block that was exported.
    exported: Option<Rc<pages::Pages>>,
}

pub(crate) fn modelled_handle_types(mask: u32) -> Answer<u32> {
    ensure(mask & !DESCRIPTOR.0 == 0, NOT_SUPPORTED).map(|()| mask)
}

impl State {
    /// As [`device_at`](Self::device_at), or `CU_DEVICE_CPU` for the host, which has one NUMA node.
    pub(crate) fn owner_at(&self, location: &CUmemLocation) -> Answer<CUdevice> {
        let (since, node) = match location.type_ {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST => (Version::new(13, 0), 0),
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA => {
                (Version::new(12, 2), unsafe { location.__bindgen_anon_1.id })
            }
            _ => return self.device_at(location),
        };
        ensure(self.settings.version >= since && node == 0, INVALID_VALUE)?;
        Ok(cuda_sys::CU_DEVICE_CPU)
    }

    pub(crate) fn device_at(&self, location: &CUmemLocation) -> Answer<CUdevice> {
        ensure(
            location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID,
            INVALID_VALUE,
        )?;
        ensure(
            location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            NOT_SUPPORTED,
        )?;
        let device = unsafe { location.__bindgen_anon_1.id };
        self.ensure_device(device).map(|()| device)
    }
}
