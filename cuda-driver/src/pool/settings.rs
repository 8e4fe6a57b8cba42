//! What a pool keeps, reuses and has used.

use cuda_sys::CUmemPool_attribute as Attribute;

use super::MemoryPool;
use crate::base::error::Result;

bitflags::bitflags! {
    /// The cases in which a pool may give one stream the memory that another has freed. A new pool
    /// allows all three.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Reuse: u32 {
        /// If an event already orders the allocating stream after the free.
        const AFTER_EVENTS = 1;
        /// If the free happens to be complete.
        const OPPORTUNISTIC = 2;
        /// By making the allocating stream wait for the free.
        const BY_WAITING = 4;
    }
}

const POLICIES: [(Reuse, Attribute); 3] = [
    (
        Reuse::AFTER_EVENTS,
        Attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
    ),
    (
        Reuse::OPPORTUNISTIC,
        Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
    ),
    (
        Reuse::BY_WAITING,
        Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES,
    ),
];

/// A pool's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PoolUsage {
    /// The memory that the pool has taken from the device.
    pub reserved: usize,
    /// The highest value of `reserved` since [`MemoryPool::reset_peaks`].
    pub peak_reserved: usize,
    /// The memory that the pool has handed out.
    pub used: usize,
    /// The highest value of `used` since [`MemoryPool::reset_peaks`].
    pub peak_used: usize,
}

impl MemoryPool {
    /// Reports the pool's current and peak memory use.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn usage(&self) -> Result<PoolUsage> {
        Ok(PoolUsage {
            reserved: self.read(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_reserved: self.read(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
            used: self.read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            peak_used: self.read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
        })
    }

    /// Resets both peaks that [`usage`](Self::usage) reports.
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn reset_peaks(&self) -> Result<()> {
        self.write(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0)?;
        self.write(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0)
    }

    /// How many bytes the pool may keep reserved. Whenever the host synchronizes, the pool releases
    /// idle memory above this amount. It starts at 0.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn release_threshold(&self) -> Result<usize> {
        self.read(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
    }

    /// Sets the [threshold](Self::release_threshold). With `usize::MAX` the pool keeps everything.
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_release_threshold(&self, bytes: usize) -> Result<()> {
        self.write(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, bytes)
    }

    /// When the pool reuses memory between streams.
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn reuse(&self) -> Result<Reuse> {
        let mut reuse = Reuse::empty();
        for (policy, attribute) in POLICIES {
            reuse.set(policy, self.read(attribute)? != 0);
        }
        Ok(reuse)
    }

    /// Sets when the pool reuses memory between streams. Each choice is safe.
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_reuse(&self, reuse: Reuse) -> Result<()> {
        POLICIES.into_iter().try_for_each(|(policy, attribute)| {
            self.write(attribute, reuse.contains(policy).into())
        })
    }

    /// Gives idle memory back to the device, but keeps at least `keep` bytes reserved. A dropped
    /// buffer counts as idle once the host has synchronized with its last stream.
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim_to(&self, keep: usize) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the pool is alive.
        unsafe { call!(cu_mem_pool_trim_to(self.as_raw(), keep)) }
    }

    // The attributes have four or eight bytes, and every platform with CUDA is little-endian.
    fn read(&self, attribute: Attribute) -> Result<usize> {
        let _active = self.context().enter_relaxed()?;
        let mut value = 0u64;
        // SAFETY: the pool is alive, and the attribute fits the output.
        unsafe {
            call!(cu_mem_pool_get_attribute(
                self.as_raw(),
                attribute,
                (&raw mut value).cast()
            ))
        }?;
        Ok(value as usize)
    }

    fn write(&self, attribute: Attribute, value: usize) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        let mut value = value as u64;
        // SAFETY: the pool is alive, and the value is at least as long as the attribute.
        unsafe {
            call!(cu_mem_pool_set_attribute(
                self.as_raw(),
                attribute,
                (&raw mut value).cast()
            ))
        }
    }
}
