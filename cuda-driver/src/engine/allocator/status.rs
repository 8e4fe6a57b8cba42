//! Seeing and limiting what the allocator holds.

use std::sync::atomic::Ordering;

use super::Pool;
use crate::base::error::Result;
use crate::engine::context::{Context, Cost, Relaxed};

/// A device's memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MemoryStatus {
    /// What no process holds.
    pub free: usize,
    /// All that the device has.
    pub total: usize,
    /// What all processes hold together: `total - free`.
    pub used: usize,
    /// What this context's live buffers hold, each rounded up to its size class.
    pub allocated: usize,
    /// What this context keeps for reuse, and [`Context::trim`] would give back.
    pub cached: usize,
}

impl Context {
    /// The device's memory, and this context's part of it.
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_status(&self) -> Result<MemoryStatus> {
        let _active = self.enter()?;
        self.collect(Cost::Synchronizing);
        self.measure_memory()
    }

    /// Waits for the device, and gives all cached memory back to the driver, for other libraries
    /// and processes. During a graph capture it does not wait, and gives back what it can.
    pub fn trim(&self) -> Result<()> {
        let _active = self.enter()?;
        self.give_cache_back()
    }

    /// About how many bytes the cache keeps at most: a quarter of the device, unless set.
    pub fn cache_limit(&self) -> Result<usize> {
        let _active = self.enter()?;
        self.allocator.source(self)?;
        Ok(self.allocator.pool_limit() * 2)
    }

    /// Sets the [limit](Self::cache_limit), and [trims](Self::trim).
    pub fn set_cache_limit(&self, bytes: usize) -> Result<()> {
        let _active = self.enter()?;
        let source = self.allocator.source(self)?;
        let half = (bytes / 2).min(source.device_bytes);
        self.allocator
            .shards
            .budget
            .limit
            .store(half, Ordering::Relaxed);
        source
            .pool
            .as_ref()
            .map_or(Ok(()), |pool| pool.keep_idle(half))?;
        self.give_cache_back()
    }

    pub(super) fn measure_memory(&self) -> Result<MemoryStatus> {
        let _relaxed = Relaxed::new();
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid for the writes.
        unsafe { call!(cu_mem_get_info(&mut free, &mut total)) }?;
        let listed = self.allocator.shards.cached_bytes();
        Ok(MemoryStatus {
            free,
            total,
            used: total.saturating_sub(free),
            allocated: self
                .allocator
                .held
                .load(Ordering::Relaxed)
                .saturating_sub(listed),
            cached: listed + self.allocator.pool().map_or(Ok(0), Pool::idle_bytes)?,
        })
    }

    pub(super) fn give_cache_back(&self) -> Result<()> {
        let _relaxed = Relaxed::new();
        self.collect(Cost::Quick);
        self.allocator.shards.empty_all();
        // The pool releases only blocks whose frees the host has seen complete.
        match self.synchronize() {
            // A capture is in progress.
            Err(crate::base::error::Error::Busy { .. }) => {}
            waited => waited?,
        }
        self.allocator.pool().map_or(Ok(()), Pool::trim)
    }
}
