//! The attributes of pools, and each device's default and current one.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use cuda_sys::{CUdevice, CUdeviceptr, CUmemPool_attribute as Attribute, CUmemoryPool, CUstream};

use super::Pool;
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, ensure, put};

const REUSE_POLICIES: [Attribute; 3] = [
    Attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
    Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
    Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
];

#[derive(Default)]
struct DevicePools {
    default: HashMap<CUdevice, CUmemoryPool>,
    current: HashMap<CUdevice, CUmemoryPool>,
}

impl State {
    fn default_pool(&mut self, device: CUdevice) -> Answer<CUmemoryPool> {
        self.ensure_device(device)?;
        if let Some(&pool) = self.area::<DevicePools>().default.get(&device) {
            return Ok(pool);
        }
        let mut pool = Pool::on(device);
        pool.is_default = true;
        let pool = self.objects.insert(None, pool);
        self.area::<DevicePools>().default.insert(device, pool);
        Ok(pool)
    }

    fn current_pool(&mut self, device: CUdevice) -> Answer<CUmemoryPool> {
        match self.area::<DevicePools>().current.get(&device).copied() {
            Some(pool) if self.objects.find::<Pool>(pool.addr()).is_some() => Ok(pool),
            _ => self.default_pool(device),
        }
    }
}

impl Call {
    pub(crate) unsafe fn cu_mem_pool_set_attribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Answer {
        let pool = self.object::<Pool, _>(pool)?;
        if REUSE_POLICIES.contains(&attribute) {
            // SAFETY: the API's contract for these attributes.
            match unsafe { *value.cast::<c_int>() } {
                0 => pool.forbidden.insert(attribute.0),
                _ => pool.forbidden.remove(&attribute.0),
            };
            return Ok(());
        }
        // SAFETY: the API's contract for the attributes below.
        let value = || unsafe { *value.cast::<u64>() };
        match attribute {
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.threshold = value(),
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH if value() == 0 => {
                pool.peak_reserved = pool.reserved
            }
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH if value() == 0 => pool.peak_used = pool.used,
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_pool_get_attribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Answer {
        let pool = self.object::<Pool, _>(pool)?;
        let answer = match attribute {
            _ if REUSE_POLICIES.contains(&attribute) => {
                // SAFETY: the API's contract for these attributes.
                return unsafe {
                    put(
                        value.cast(),
                        c_int::from(!pool.forbidden.contains(&attribute.0)),
                    )
                };
            }
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.threshold,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved as u64,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH => pool.peak_reserved as u64,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used as u64,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH => pool.peak_used as u64,
            _ => return Err(NOT_SUPPORTED),
        };
        // SAFETY: the API's contract for these attributes.
        unsafe { put(value.cast(), answer) }
    }

    pub(crate) unsafe fn cu_device_get_default_mem_pool(
        &mut self,
        pool: *mut CUmemoryPool,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(pool, self.default_pool(device)?) }
    }

    pub(crate) unsafe fn cu_device_get_mem_pool(
        &mut self,
        pool: *mut CUmemoryPool,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { put(pool, self.current_pool(device)?) }
    }

    pub(crate) fn cu_device_set_mem_pool(
        &mut self,
        device: CUdevice,
        handle: CUmemoryPool,
    ) -> Answer {
        let pool = self.object::<Pool, _>(handle)?;
        ensure(pool.device == device && !pool.is_imported, INVALID_VALUE)?;
        self.area::<DevicePools>().current.insert(device, handle);
        Ok(())
    }

    pub(crate) unsafe fn cu_mem_alloc_async(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        let context = self.stream(stream)?.context;
        let device = self.device_of(context);
        let pool = self.current_pool(device)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_mem_alloc_from_pool_async(address, bytes, pool, stream) }
    }
}
