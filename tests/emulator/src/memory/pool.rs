//! Stream-ordered pools.

use std::ffi::c_void;

use cuda_sys::{
    CUdevice, CUdeviceptr, CUmemPool_attribute as Attribute, CUmemPoolProps, CUmemoryPool, CUstream,
};

use super::{Access, Kind};
use crate::objects::Object;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, NOT_SUPPORTED, State, put};

pub(crate) struct Pool {
    device: CUdevice,
    /// Taken from the device.
    reserved: usize,
    /// Handed out, and not yet freed by a stream.
    used: usize,
    threshold: u64,
}

impl Object for Pool {
    const WHAT: &'static str = "memory pool";
}

/// Allocating and freeing count as writes, so that work which is not ordered with them races.
struct Lifetime {
    address: CUdeviceptr,
    bytes: usize,
    ends: bool,
}

impl Work for Lifetime {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        run.access_by_copy(self.address, self.bytes, Access::Write)?;
        if self.ends {
            run.state.return_to_pool(self.address);
        }
        Ok(Progress::Done)
    }
}

impl State {
    pub(crate) fn pool_bytes(&mut self, device: CUdevice) -> usize {
        self.objects
            .all::<Pool>()
            .filter(|pool| pool.device == device)
            .map(|pool| pool.reserved)
            .sum()
    }

    pub(crate) fn return_to_pool(&mut self, address: CUdeviceptr) {
        if let Some(block) = self.space.remove(address)
            && let Kind::Pooled(pool) = block.kind
            && let Some(pool) = self.objects.find::<Pool>(pool.addr())
        {
            pool.used -= block.bytes;
        }
    }

    /// What pools do whenever the host synchronizes.
    pub(crate) fn release_pool_excess(&mut self) {
        self.objects
            .all::<Pool>()
            .for_each(|pool| pool.trim_to(pool.threshold as usize));
    }
}

impl Pool {
    fn trim_to(&mut self, bytes: usize) {
        self.reserved = self.reserved.min(bytes).max(self.used);
    }
}

impl Call {
    pub(crate) unsafe fn cu_mem_pool_create(
        &mut self,
        pool: *mut CUmemoryPool,
        properties: *const CUmemPoolProps,
    ) -> Answer {
        // SAFETY: the API's contract. Every member of the union is plain data.
        let device = unsafe {
            properties
                .as_ref()
                .ok_or(INVALID_VALUE)?
                .location
                .__bindgen_anon_1
                .id
        };
        self.ensure_device(device)?;
        let created = Pool {
            device,
            reserved: 0,
            used: 0,
            threshold: 0,
        };
        // SAFETY: the API's contract.
        unsafe { put(pool, self.objects.insert(None, created)) }
    }

    pub(crate) fn cu_mem_pool_destroy(&mut self, pool: CUmemoryPool) -> Answer {
        self.destroy_object::<Pool, _>(pool).map(drop)
    }

    pub(crate) fn cu_mem_pool_trim_to(&mut self, pool: CUmemoryPool, bytes: usize) -> Answer {
        self.object::<Pool, _>(pool).map(|pool| pool.trim_to(bytes))
    }

    pub(crate) unsafe fn cu_mem_pool_set_attribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: Attribute,
        value: *mut c_void,
    ) -> Answer {
        let pool = self.object::<Pool, _>(pool)?;
        match attribute {
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => {
                // SAFETY: the API's contract for this attribute.
                pool.threshold = unsafe { *value.cast() }
            }
            _ => return Err(NOT_SUPPORTED),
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
            Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.threshold,
            Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved as u64,
            Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used as u64,
            _ => return Err(NOT_SUPPORTED),
        };
        // SAFETY: the API's contract for these attributes.
        unsafe { put(value.cast(), answer) }
    }

    pub(crate) unsafe fn cu_mem_alloc_from_pool_async(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
        handle: CUmemoryPool,
        stream: CUstream,
    ) -> Answer {
        self.stream(stream)?;
        let mut start = 0;
        if bytes != 0 {
            let device = self.take_from_pool(handle, bytes)?;
            let block = self.space.allocate(Kind::Pooled(handle), bytes)?;
            (block.device, start) = (device, block.start);
            self.enqueue(
                stream,
                Lifetime {
                    address: start,
                    bytes,
                    ends: false,
                },
            )?;
        }
        // SAFETY: the API's contract.
        unsafe { put(address, start) }
    }

    fn take_from_pool(&mut self, handle: CUmemoryPool, bytes: usize) -> Answer<CUdevice> {
        let growth = |pool: &Pool| {
            pool.used
                .saturating_add(bytes)
                .saturating_sub(pool.reserved)
        };
        let pool = self.object::<Pool, _>(handle)?;
        let (device, needed) = (pool.device, growth(pool));
        if self.ensure_room(device, needed).is_err() {
            // A real pool reuses blocks whose frees are still queued.
            self.advance_all();
            let needed = growth(self.object(handle)?);
            self.ensure_room(device, needed)?;
        }
        let pool = self.object::<Pool, _>(handle)?;
        pool.reserved += growth(pool);
        pool.used += bytes;
        Ok(device)
    }

    pub(crate) fn cu_mem_free_async(&mut self, address: CUdeviceptr, stream: CUstream) -> Answer {
        self.stream(stream)?;
        if address != 0 {
            let bytes = self.block_to_free(address)?.bytes;
            self.enqueue(
                stream,
                Lifetime {
                    address,
                    bytes,
                    ends: true,
                },
            )?;
        }
        Ok(())
    }
}
