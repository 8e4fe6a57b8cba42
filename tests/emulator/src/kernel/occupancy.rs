//! Occupancy, as limited by an H100's threads and shared memory. Registers never limit it.

use std::ffi::{c_int, c_uint};

use cuda_sys::{CUfunction, CUlaunchConfig, CUoccupancyB2DSize};

use super::function::Function;
use super::launch::Shape;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

pub(super) const PROCESSORS: usize = 132;
const SHARED_MEMORY: usize = 233_472;
const RESERVED_PER_BLOCK: usize = 1024;

impl Function {
    /// How many blocks fit on one processor.
    pub(super) fn active_blocks(&self, threads: usize, shared_memory: usize) -> usize {
        if !(1..=1024).contains(&threads) || !self.allows_shared_memory(shared_memory) {
            return 0;
        }
        let by_memory = SHARED_MEMORY / (shared_memory + RESERVED_PER_BLOCK).next_multiple_of(128);
        (64 / threads.div_ceil(32)).min(by_memory).min(32)
    }
}

impl Call {
    pub(crate) unsafe fn cu_occupancy_max_active_blocks_per_multiprocessor(
        &mut self,
        blocks: *mut c_int,
        function: CUfunction,
        threads: c_int,
        shared_memory: usize,
    ) -> Answer {
        ensure(threads > 0, INVALID_VALUE)?;
        let function = self.object::<Function, _>(function)?;
        let active = function.active_blocks(threads as usize, shared_memory);
        // SAFETY: the API's contract.
        unsafe { put(blocks, active as c_int) }
    }

    pub(crate) unsafe fn cu_occupancy_max_active_blocks_per_multiprocessor_with_flags(
        &mut self,
        blocks: *mut c_int,
        function: CUfunction,
        threads: c_int,
        shared: usize,
        flags: c_uint,
    ) -> Answer {
        ensure(flags <= 1, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe {
            self.cu_occupancy_max_active_blocks_per_multiprocessor(
                blocks, function, threads, shared,
            )
        }
    }

    pub(crate) unsafe fn cu_occupancy_max_potential_block_size(
        &mut self,
        grid: *mut c_int,
        block: *mut c_int,
        function: CUfunction,
        shared_for: CUoccupancyB2DSize,
        shared_memory: usize,
        limit: c_int,
    ) -> Answer {
        ensure(limit >= 0, INVALID_VALUE)?;
        let function = self.object::<Function, _>(function)?;
        let limit = if limit == 0 { 1024 } else { limit.min(1024) } as usize;
        let sizes = (1..=limit.div_ceil(32)).map(|warps| (warps * 32).min(limit));
        let choices = sizes.map(|threads| {
            // SAFETY: the API's contract.
            let shared = shared_for.map_or(shared_memory, |f| unsafe { f(threads as c_int) });
            (function.active_blocks(threads, shared), threads)
        });
        let running = choices.filter(|&(blocks, _)| blocks != 0);
        let best = running.max_by_key(|(blocks, threads)| blocks * threads);
        let (blocks, threads) = best.unwrap_or_default();
        // SAFETY: the API's contract.
        unsafe { put(grid, (blocks * PROCESSORS) as c_int).and(put(block, threads as c_int)) }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn cu_occupancy_max_potential_block_size_with_flags(
        &mut self,
        grid: *mut c_int,
        block: *mut c_int,
        function: CUfunction,
        shared_for: CUoccupancyB2DSize,
        shared: usize,
        limit: c_int,
        flags: c_uint,
    ) -> Answer {
        ensure(flags <= 1, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe {
            self.cu_occupancy_max_potential_block_size(
                grid, block, function, shared_for, shared, limit,
            )
        }
    }

    pub(crate) unsafe fn cu_occupancy_available_dynamic_smem_per_block(
        &mut self,
        bytes: *mut usize,
        function: CUfunction,
        blocks: c_int,
        threads: c_int,
    ) -> Answer {
        ensure(blocks > 0 && threads > 0, INVALID_VALUE)?;
        let function = self.object::<Function, _>(function)?;
        let fits = |&bytes: &usize| function.active_blocks(threads as usize, bytes) >= blocks as _;
        let most = (0..SHARED_MEMORY).step_by(128).rev().find(fits);
        // SAFETY: the API's contract.
        unsafe { put(bytes, most.ok_or(INVALID_VALUE)?) }
    }

    pub(crate) unsafe fn cu_occupancy_max_potential_cluster_size(
        &mut self,
        size: *mut c_int,
        function: CUfunction,
        config: *const CUlaunchConfig,
    ) -> Answer {
        ensure(!config.is_null(), INVALID_VALUE)?;
        let function = self.object::<Function, _>(function)?;
        // SAFETY: the API's contract.
        unsafe { put(size, function.largest_cluster() as c_int) }
    }

    pub(crate) unsafe fn cu_occupancy_max_active_clusters(
        &mut self,
        clusters: *mut c_int,
        function: CUfunction,
        config: *const CUlaunchConfig,
    ) -> Answer {
        // SAFETY: the API's contract.
        let shape = unsafe { Shape::of_config(config) }?;
        let function = self.object::<Function, _>(function)?;
        let cluster = shape.checked_cluster(function)?.ok_or(INVALID_VALUE)?;
        let blocks = function.active_blocks(shape.threads(), shape.shared_memory) * PROCESSORS;
        // SAFETY: the API's contract.
        unsafe {
            put(
                clusters,
                blocks as c_int / cluster.iter().product::<u32>() as c_int,
            )
        }
    }
}
