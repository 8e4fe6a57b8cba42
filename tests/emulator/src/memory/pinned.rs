//! Page-locked host memory, allocated or registered.

use std::collections::HashMap;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;

use cuda_sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTREGISTER_IOMEMORY, CUdeviceptr, CUresult};

use super::{Block, Kind};
use crate::ViolationKind;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

/// More than a test machine has, so that a larger request fails without touching a page.
const MOST_PINNED: usize = 64 << 30;

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Allocated { flags: c_uint },
    Registered,
}

/// By the start of the block. An entry counts only while that block exists.
#[derive(Default)]
struct Origins(HashMap<CUdeviceptr, Origin>);

impl State {
    /// The start and the origin of the pinned block that holds `host`.
    fn pinned(&mut self, host: *mut c_void) -> Option<(CUdeviceptr, Origin)> {
        let block = self.space.find(host as u64);
        let start = block.filter(|block| block.kind == Kind::Pinned)?.start;
        Some((start, *self.area::<Origins>().0.get(&start)?))
    }
}

impl Call {
    pub(crate) unsafe fn cu_mem_host_alloc(
        &mut self,
        host: *mut *mut c_void,
        bytes: usize,
        flags: c_uint,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        ensure(bytes != 0 && flags < 8, INVALID_VALUE)?;
        ensure(bytes <= MOST_PINNED, CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        let block = self.space.allocate(Kind::Pinned, bytes)?;
        (block.context, block.device) = (Some(context), device);
        let (start, pointer) = (block.start, block.host);
        let flags = flags | CU_MEMHOSTALLOC_DEVICEMAP;
        self.area::<Origins>()
            .0
            .insert(start, Origin::Allocated { flags });
        // SAFETY: the API's contract.
        unsafe { put(host, pointer.cast()) }
    }

    pub(crate) unsafe fn cu_mem_alloc_host(
        &mut self,
        host: *mut *mut c_void,
        bytes: usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_mem_host_alloc(host, bytes, 0) }
    }

    pub(crate) fn cu_mem_free_host(&mut self, host: *mut c_void) -> Answer {
        self.current()?;
        self.block_to_free(host as u64)?;
        match self.pinned(host) {
            Some((start, Origin::Allocated { .. })) => {
                let context = self.current()?;
                self.wait_before_a_free(context)?;
                self.unpin(start);
                Ok(())
            }
            _ => Err(self.violation(
                ViolationKind::Misuse,
                "cuMemFreeHost of memory from another call",
            )),
        }
    }

    pub(crate) unsafe fn cu_mem_host_register(
        &mut self,
        host: *mut c_void,
        bytes: usize,
        flags: c_uint,
    ) -> Answer {
        let (context, device) = (self.current()?, self.current_device()?);
        let start = host as u64;
        let end = start.checked_add(bytes as u64).ok_or(INVALID_VALUE)?;
        ensure(start != 0 && bytes != 0 && flags < 16, INVALID_VALUE)?;
        ensure(flags & CU_MEMHOSTREGISTER_IOMEMORY == 0, NOT_SUPPORTED)?;
        let taken = self.space.overlapping(start..end);
        match taken.map(|start| self.pinned(start as *mut c_void)) {
            None => {}
            Some(Some((_, Origin::Registered))) => {
                return Err(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
            }
            Some(_) => return Err(INVALID_VALUE),
        }
        // SAFETY: the API's contract keeps the memory valid until it is unregistered.
        let block = unsafe { Block::new(start, bytes, Kind::Pinned, host.cast(), Rc::new(())) };
        let block = self.space.insert(block);
        (block.context, block.device) = (Some(context), device);
        self.area::<Origins>().0.insert(start, Origin::Registered);
        Ok(())
    }

    pub(crate) fn cu_mem_host_unregister(&mut self, host: *mut c_void) -> Answer {
        let context = self.current()?;
        ensure(
            self.pinned(host) == Some((host as u64, Origin::Registered)),
            CUresult::CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        )?;
        // This wait leaves the context's captures valid.
        self.wait_for_all(Some(context))?;
        self.unpin(host as u64);
        Ok(())
    }

    fn unpin(&mut self, start: CUdeviceptr) {
        self.space.remove(start);
        self.area::<Origins>().0.remove(&start);
    }

    pub(crate) unsafe fn cu_mem_host_get_device_pointer(
        &mut self,
        address: *mut CUdeviceptr,
        host: *mut c_void,
        flags: c_uint,
    ) -> Answer {
        self.current()?;
        ensure(flags == 0 && self.pinned(host).is_some(), INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe { put(address, host as u64) }
    }

    pub(crate) unsafe fn cu_mem_host_get_flags(
        &mut self,
        output: *mut c_uint,
        host: *mut c_void,
    ) -> Answer {
        self.current()?;
        let Some((_, Origin::Allocated { flags })) = self.pinned(host) else {
            return Err(INVALID_VALUE);
        };
        // SAFETY: the API's contract.
        unsafe { put(output, flags) }
    }
}
