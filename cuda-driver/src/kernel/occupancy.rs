//! How much of a kernel fits on the device at once.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use cuda_sys::{CUlaunchConfig, CUoccupancy_flags};

use super::{Function, LaunchConfig};
use crate::base::error::{Error, Result};

bitflags::bitflags! {
    /// Changes how occupancy is calculated.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct OccupancyFlags: u32 {
        /// If caching global loads leaves room for no block, report 0. By default, occupancy is
        /// then calculated as if that caching were off.
        const DISABLE_CACHING_OVERRIDE = CUoccupancy_flags::CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE.0;
    }
}

/// The block size at which a kernel has the most threads running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockSize {
    /// The threads of a block. It is 0 if no block fits.
    pub threads: u32,
    /// How many such blocks fill the device.
    pub blocks: u32,
}

thread_local! {
    /// By block size. The driver's callback has no argument for it.
    static SHARED_MEMORY: Cell<*const [usize]> = const { Cell::new(&[]) };
}

extern "C" fn shared_memory_for(threads: c_int) -> usize {
    // SAFETY: the driver calls this only while `best_block_size_with` keeps the table alive.
    let table = unsafe { &*SHARED_MEMORY.get() };
    let bytes = table.get((threads as usize).wrapping_sub(1));
    bytes.copied().unwrap_or(TOO_MUCH)
}

/// More shared memory than a device has, and too little to overflow the driver's arithmetic.
const TOO_MUCH: usize = 1 << 30;

fn positive(what: &str, value: u32) -> Result<c_int> {
    let value = c_int::try_from(value).ok().filter(|&value| value != 0);
    value.ok_or_else(|| {
        Error::invalid(format!(
            "the number of {what} must be from 1 to {}",
            c_int::MAX
        ))
    })
}

/// # Occupancy
impl Function {
    /// How many blocks can run on one multiprocessor (SM) at once, if each has `threads` threads
    /// and `shared_memory` bytes of dynamic shared memory. Multiplied by the number of SMs, this is
    /// the largest cooperative grid.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn max_active_blocks(&self, threads: u32, shared_memory: usize) -> Result<u32> {
        let (threads, shared) = (positive("threads", threads)?, shared_memory.min(TOO_MUCH));
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded, and the only pointer is the output.
        let blocks = unsafe {
            query!(cu_occupancy_max_active_blocks_per_multiprocessor(
                _,
                self.as_raw(),
                threads,
                shared
            ))
        };
        blocks.map(c_int::unsigned_abs)
    }

    /// Calculates [`max_active_blocks`](Self::max_active_blocks) with flags that change the
    /// calculation.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags")]
    pub fn max_active_blocks_with_flags(
        &self,
        threads: u32,
        shared_memory: usize,
        flags: OccupancyFlags,
    ) -> Result<u32> {
        let (threads, shared) = (positive("threads", threads)?, shared_memory.min(TOO_MUCH));
        let _active = self.context().enter_relaxed()?;
        let (raw, flags) = (self.as_raw(), flags.bits());
        // SAFETY: the module is loaded, and the only pointer is the output.
        let blocks = unsafe {
            query!(
                cu_occupancy_max_active_blocks_per_multiprocessor_with_flags(
                    _,
                    raw,
                    threads,
                    shared,
                    flags
                )
            )
        };
        blocks.map(c_int::unsigned_abs)
    }

    /// The block size with the highest occupancy, if each block has this many bytes of dynamic
    /// shared memory.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSize")]
    pub fn best_block_size(&self, shared_memory: usize) -> Result<BlockSize> {
        let (raw, shared) = (self.as_raw(), shared_memory.min(TOO_MUCH));
        // SAFETY: the module is loaded, and both pointers are valid for the writes.
        self.block_size(|blocks, threads| unsafe {
            call!(cu_occupancy_max_potential_block_size(
                blocks, threads, raw, None, shared, 0
            ))
        })
    }

    /// The block size with the highest occupancy among those of at most `max_threads`, for a kernel
    /// whose shared memory depends on its block size. `shared_memory` returns the bytes that a
    /// block of a given size needs.
    #[doc(alias = "cuOccupancyMaxPotentialBlockSizeWithFlags")]
    pub fn best_block_size_with(
        &self,
        max_threads: u32,
        mut shared_memory: impl FnMut(u32) -> usize,
        flags: OccupancyFlags,
    ) -> Result<BlockSize> {
        let limit = positive("threads", max_threads.min(self.max_threads()))?;
        // Tabulated first, so that the user's code never runs inside the driver.
        let bytes = |threads| shared_memory(threads).min(TOO_MUCH);
        let table: Vec<_> = (1..=limit.unsigned_abs()).map(bytes).collect();
        let (raw, flags) = (self.as_raw(), flags.bits());
        let outside = SHARED_MEMORY.replace(&raw const *table);
        // SAFETY: as in `best_block_size`, and the callback's table outlives the call.
        let best = self.block_size(|blocks, threads| unsafe {
            call!(cu_occupancy_max_potential_block_size_with_flags(
                blocks,
                threads,
                raw,
                Some(shared_memory_for),
                0,
                limit,
                flags
            ))
        });
        SHARED_MEMORY.set(outside);
        best
    }

    fn block_size(
        &self,
        ask: impl FnOnce(&mut c_int, &mut c_int) -> Result<()>,
    ) -> Result<BlockSize> {
        let _active = self.context().enter_relaxed()?;
        let (mut blocks, mut threads) = (0, 0);
        ask(&mut blocks, &mut threads)?;
        Ok(BlockSize {
            threads: threads.unsigned_abs(),
            blocks: blocks.unsigned_abs(),
        })
    }

    /// The bytes of dynamic shared memory that each block may have, if `blocks` blocks of `threads`
    /// are to run on one SM at once.
    #[doc(alias = "cuOccupancyAvailableDynamicSMemPerBlock")]
    pub fn available_shared_memory(&self, blocks: u32, threads: u32) -> Result<usize> {
        let (blocks, threads) = (positive("blocks", blocks)?, positive("threads", threads)?);
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded, and the only pointer is the output.
        unsafe {
            query!(cu_occupancy_available_dynamic_smem_per_block(
                _,
                self.as_raw(),
                blocks,
                threads
            ))
        }
    }

    /// The most blocks that a cluster of this launch can have. Needs CUDA 11.8.
    #[doc(alias = "cuOccupancyMaxPotentialClusterSize")]
    pub fn max_cluster_size(&self, config: LaunchConfig) -> Result<u32> {
        // SAFETY: the module is loaded, and the pointers are valid for the call.
        self.of_clusters(config, |raw| unsafe {
            query!(cu_occupancy_max_potential_cluster_size(
                _,
                self.as_raw(),
                raw
            ))
        })
    }

    /// How many clusters of this launch run on the device at once. Needs CUDA 11.8.
    #[doc(alias = "cuOccupancyMaxActiveClusters")]
    pub fn max_active_clusters(&self, config: LaunchConfig) -> Result<u32> {
        // SAFETY: the module is loaded, and the pointers are valid for the call.
        self.of_clusters(config, |raw| unsafe {
            query!(cu_occupancy_max_active_clusters(_, self.as_raw(), raw))
        })
    }

    fn of_clusters(
        &self,
        config: LaunchConfig,
        ask: impl FnOnce(&CUlaunchConfig) -> Result<c_int>,
    ) -> Result<u32> {
        self.check_config(&config)?;
        let _active = self.context().enter_relaxed()?;
        let mut attributes: Vec<_> = config.raw_attributes().collect();
        ask(&config.to_raw(ptr::null_mut(), &mut attributes)).map(c_int::unsigned_abs)
    }
}
