//! Questions about addresses.

use std::ffi::{c_uint, c_void};

use cuda_sys::{
    CU_DEVICE_INVALID, CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute, CUresult,
};

use crate::memory::Kind;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, ensure, put};

impl Call {
    /// Writes the attribute, with its default for an unknown address, and says whether that is known.
    unsafe fn describe(
        &mut self,
        data: *mut c_void,
        attribute: Attribute,
        address: CUdeviceptr,
    ) -> Answer<bool> {
        let flags = self
            .current()
            .map(|context| self.access_flags(context, address, 1))?;
        let owner = self.space.find(address).and_then(|block| block.context);
        let owner = owner
            .and_then(|id| self.contexts.by_id(id))
            .map_or(0, |(handle, _)| handle.addr());
        let block = self
            .space
            .find(address)
            .filter(|block| !block.has_hole(address, 1))
            .map(|block| &*block);
        let kind = block.map(|block| block.kind);
        let only_if = |condition: bool, value: u64| if condition { value } else { 0 };
        let (value, bytes) = match attribute {
            Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => (owner as u64, 8),
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => match kind {
                None => (0, 4),
                Some(Kind::Pinned) => (CUmemorytype::CU_MEMORYTYPE_HOST.0.into(), 4),
                Some(_) => (CUmemorytype::CU_MEMORYTYPE_DEVICE.0.into(), 4),
            },
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => (only_if(flags != 0, address), 8),
            Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER => (
                only_if(matches!(kind, Some(Kind::Pinned | Kind::Managed)), address),
                8,
            ),
            Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS => (
                block.is_some_and(|block| block.extras.sync_memops).into(),
                4,
            ),
            Attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID => (block.map_or(0, |block| block.id), 8),
            Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => ((kind == Some(Kind::Managed)).into(), 4),
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => (
                block.map_or(CU_DEVICE_INVALID, |block| block.device_at(address)) as u64,
                4,
            ),
            Attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE
            | Attribute::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE => {
                ((kind == Some(Kind::Device)).into(), 4)
            }
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => {
                (block.map_or(0, |block| block.start), 8)
            }
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => {
                (block.map_or(0, |block| block.bytes as u64), 8)
            }
            Attribute::CU_POINTER_ATTRIBUTE_MAPPED => (block.is_some().into(), 4),
            Attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS => (flags.into(), 4),
            Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => match kind {
                Some(Kind::Pooled(pool)) => (pool.addr() as u64, 8),
                _ => (0, 8),
            },
            _ => return Err(NOT_SUPPORTED),
        };
        match bytes {
            4 => unsafe { put(data.cast(), value as u32) },
            _ => unsafe { put(data.cast(), value) },
        }?;
        Ok(block.is_some())
    }

    pub(crate) unsafe fn cu_pointer_get_attribute(
        &mut self,
        data: *mut c_void,
        attribute: Attribute,
        address: CUdeviceptr,
    ) -> Answer {
        ensure(
            unsafe { self.describe(data, attribute, address) }?,
            INVALID_VALUE,
        )
    }

    pub(crate) unsafe fn cu_pointer_get_attributes(
        &mut self,
        count: c_uint,
        attributes: *mut Attribute,
        data: *mut *mut c_void,
        address: CUdeviceptr,
    ) -> Answer {
        (0..count as usize).try_for_each(|index| {
            unsafe { self.describe(*data.add(index), *attributes.add(index), address) }.map(drop)
        })
    }

    pub(crate) unsafe fn cu_pointer_set_attribute(
        &mut self,
        value: *const c_void,
        attribute: Attribute,
        address: CUdeviceptr,
    ) -> Answer {
        self.current()?;
        ensure(
            attribute == Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && !value.is_null(),
            INVALID_VALUE,
        )?;
        let block = self.space.find(address).ok_or(INVALID_VALUE)?;
        ensure(
            !matches!(block.kind, Kind::Reserved | Kind::Pooled(_)),
            NOT_SUPPORTED,
        )?;
        block.extras.sync_memops = unsafe { *value.cast::<c_uint>() } != 0;
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_get_address_range(
        &mut self,
        start: *mut CUdeviceptr,
        bytes: *mut usize,
        address: CUdeviceptr,
    ) -> Answer {
        self.current()?;
        let found = self.space.find(address).and_then(|block| match block.kind {
            Kind::Reserved => block
                .mapping_at(address)
                .map(|(start, mapping)| (start, mapping.bytes)),
            _ => Some((block.start, block.bytes)),
        });
        let found = found.ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        // Either output may be null.
        let _ = unsafe { (put(start, found.0), put(bytes, found.1)) };
        Ok(())
    }
}
