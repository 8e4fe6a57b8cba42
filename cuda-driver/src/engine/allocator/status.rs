//! Seeing and limiting what the allocator holds.

use cuda_sys::CUdeviceptr;

use crate::base::error::Result;
use crate::engine::context::{Active, Context, Cost};
use crate::engine::stream::Stream;

/// How a device's memory is used, from [`Context::memory_status`]. All figures are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MemoryStatus {
    /// The device's memory that no process has allocated.
    pub free: usize,
    /// The size of the device's memory.
    pub total: usize,
    /// The memory that all processes have allocated together: `total - free`.
    pub used: usize,
    /// The memory of this context's live buffers and graphs. Each block counts with the size to
    /// which the allocator rounded it up.
    pub allocated: usize,
    /// The memory that this context keeps for reuse, and that [`Context::trim`] would release.
    pub cached: usize,
    /// The part of `allocated` that only graphs keep: their temporaries, and the buffers that
    /// were dropped while a graph uses them.
    pub held_by_graphs: usize,
}

/// One of the blocks that make up [`MemoryStatus::allocated`], from [`Context::live_blocks`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveBlock {
    /// Where it starts. Zero for arrays and physical memory, which have no address of their own.
    pub address: CUdeviceptr,
    /// Its size, which may be more than its buffer shows.
    pub bytes: usize,
    /// The stream that allocated it, if one did and still has a handle.
    pub stream: Option<Stream>,
    /// Whether it counts as [`MemoryStatus::held_by_graphs`].
    pub is_held_by_graphs: bool,
}

/// # Memory statistics and the cache
impl Context {
    /// Reports how much memory the device has, and how much of it this context uses and caches.
    #[doc(alias = "cuMemGetInfo")]
    pub fn memory_status(&self) -> Result<MemoryStatus> {
        let active = self.enter_relaxed()?;
        self.collect(&active, Cost::Synchronizing);
        self.free_dropped_with(&active, None, usize::MAX);
        self.measure_memory(&active)
    }

    /// The highest value of [`MemoryStatus::allocated`] since the context was created or the peak
    /// was last [reset](Self::reset_peak_allocated).
    pub fn peak_allocated(&self) -> Result<usize> {
        let _active = self.enter()?;
        Ok(self.allocator.ledger.totals(0).peak)
    }

    /// Makes the [peak](Self::peak_allocated) start again from what is allocated now.
    pub fn reset_peak_allocated(&self) -> Result<()> {
        let _active = self.enter()?;
        self.allocator.ledger.lower_peaks(|totals| totals.peak = 0);
        Ok(())
    }

    /// The blocks that make up [`MemoryStatus::allocated`], largest first.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let context = cuda_driver::Device::new(0)?.primary_context()?;
    /// let stream = context.shared_stream()?;
    /// let weights = stream.alloc::<f32>(1 << 20)?;
    /// drop(stream.alloc::<u8>(100)?);
    ///
    /// let blocks = context.live_blocks()?;
    /// assert_eq!(blocks.len(), 1);
    /// assert_eq!((blocks[0].address, blocks[0].bytes), (weights.as_raw(), 4 << 20));
    /// assert_eq!(blocks[0].stream, Some(stream));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn live_blocks(&self) -> Result<Vec<LiveBlock>> {
        let _active = self.enter()?;
        let mut blocks = self.allocator.ledger.live_blocks();
        blocks.sort_unstable_by_key(|block| (std::cmp::Reverse(block.bytes), block.address));
        Ok(blocks)
    }

    /// Waits for the device, and gives all cached memory back to the driver, so that other
    /// libraries and processes can use it. During a graph capture it does not wait, and releases
    /// only what it can without waiting.
    pub fn trim(&self) -> Result<()> {
        let active = self.enter_relaxed()?;
        self.collect(&active, Cost::Quick);
        self.run_all_cleanups(&active)?;
        self.give_back_finished(&active)?;
        self.allocator.ledger.lower_peaks(|totals| {
            (totals.recent_peak, totals.recent_pooled) = (0, 0);
        });
        self.allocator.follow_demand(&active);
        Ok(())
    }

    /// The approximate limit on the bytes that the cache keeps. Unless you have
    /// [set](Self::set_cache_limit) it, the limit changes with the context's recent memory use.
    pub fn cache_limit(&self) -> Result<usize> {
        let _active = self.enter()?;
        let limit = self.allocator.policy.limit();
        Ok(limit.unwrap_or_else(|| self.allocator.pool_threshold()))
    }

    /// Sets a fixed [limit](Self::cache_limit) for the cache, and [trims](Self::trim) it.
    ///
    /// Dropping a buffer never frees memory, so the cache may exceed the limit for a while. The
    /// limit is enforced at each synchronize, and at each allocation that the cache cannot serve.
    pub fn set_cache_limit(&self, bytes: usize) -> Result<()> {
        let active = self.enter_relaxed()?;
        let device_bytes = self.allocator.source(&active, self)?.device_bytes;
        self.allocator.policy.set_limit(bytes.min(2 * device_bytes));
        self.trim()
    }

    pub(super) fn measure_memory(&self, active: &Active<'_>) -> Result<MemoryStatus> {
        let _relaxed = active.relax();
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are valid for the writes.
        unsafe { call!(cu_mem_get_info(&mut free, &mut total)) }?;
        let reserved = self
            .allocator
            .pool()
            .map_or(Ok(0), |pool| pool.reserved(active))?;
        let totals = self.allocator.ledger.exact_totals();
        Ok(MemoryStatus {
            free,
            total,
            used: total.saturating_sub(free),
            allocated: totals.allocated,
            cached: totals.held.saturating_sub(totals.allocated)
                + reserved.saturating_sub(totals.pooled),
            held_by_graphs: totals.in_graphs,
        })
    }
}
