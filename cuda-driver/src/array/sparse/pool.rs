//! The physical memory that arrays are mapped to.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use cuda_sys::{
    CU_MEM_CREATE_USAGE_TILE_POOL, CUmemAllocationGranularity_flags, CUmemAllocationProp,
    CUmemAllocationType, CUmemGenericAllocationHandle, CUmemLocationType,
};

use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::context::{Active, Context, ContextCore, Cost, Finalizer, Lifespan};
use crate::engine::resource::Resource;

/// Device memory for [`Stream::map_array`](crate::Stream::map_array).
///
/// The pool maps each tile to one place at a time, and takes it back when that place is unmapped or
/// its array is dropped. The memory is freed once the pool and every array that has used it are
/// dropped.
pub struct TilePool {
    /// First, so that the last reference is always that of a cleanup.
    pub(super) memory: Arc<PoolMemory>,
    /// Orders the mapping of a tile after its unmapping.
    pub(super) order: Arc<Resource>,
}

/// Refers to no context, because it waits in the context's own queue.
pub(super) struct PoolMemory {
    pub(super) handle: CUmemGenericAllocationHandle,
    tiles: usize,
    free: Mutex<BTreeSet<usize>, { rank::LEAF }>,
    release: Option<Finalizer>,
    core: Arc<ContextCore>,
}

/// Consecutive tiles, which go back to their pool on drop.
pub(super) struct Lease {
    pub(super) pool: Arc<PoolMemory>,
    tiles: Range<usize>,
}

impl TilePool {
    /// The size of a tile in bytes, which is the same for every format.
    pub const TILE_BYTES: usize = 64 << 10;

    /// Allocates a pool of at least `bytes`. The device rounds the size up, usually to a multiple
    /// of 2 MiB.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`].
    #[doc(alias("cuMemCreate", "cuMemRelease"))]
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let active = context.enter_relaxed()?;
        context.collect(&active, Cost::Synchronizing);
        let mut properties = CUmemAllocationProp {
            type_: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            ..Default::default()
        };
        properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.__bindgen_anon_1.id = context.device().as_raw();
        properties.allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL as u16;
        let minimum = CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        // SAFETY: the properties are valid for reading, and the other pointer is the output.
        let step = unsafe { query!(cu_mem_get_allocation_granularity(_, &properties, minimum)) }?;
        let bytes = bytes
            .max(1)
            .checked_next_multiple_of(step.max(Self::TILE_BYTES));
        let bytes = bytes.unwrap_or(usize::MAX);
        // SAFETY: as above.
        let create = || unsafe { query!(cu_mem_create(_, bytes, &properties, 0)) };
        let handle = context.allocating(&active, bytes, create)?;
        let accounted = context.allocator.account(0, bytes);
        let release = context.at_end(Lifespan::Process, move || {
            drop(accounted);
            // SAFETY: runs once, after the arrays that were mapped to it, or with their context.
            unsafe { call!(cu_mem_release(handle)) }
        });
        let tiles = bytes / Self::TILE_BYTES;
        let memory = Arc::new(PoolMemory {
            handle,
            tiles,
            free: Mutex::new((0..tiles).collect()),
            release: Some(release),
            core: context.core.clone(),
        });
        let order = Resource::keeping(context, memory.clone());
        Ok(Self { memory, order })
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.memory.tiles * Self::TILE_BYTES
    }

    /// How much of it is not mapped.
    pub fn free_bytes(&self) -> usize {
        lock(&self.memory.free).len() * Self::TILE_BYTES
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.order.context()
    }

    /// The raw handle, valid while the pool lives. The pool does not know what is mapped through it.
    pub fn as_raw(&self) -> CUmemGenericAllocationHandle {
        self.memory.handle
    }

    /// One lease for each of the sizes, or none at all.
    pub(super) fn lease(
        &self,
        active: &Active<'_>,
        sizes: &[usize],
        alignment: usize,
    ) -> Result<Vec<Lease>> {
        let step = alignment.div_ceil(Self::TILE_BYTES).max(1);
        let lease_all = || -> Option<Vec<_>> {
            let counts = sizes.iter().map(|bytes| bytes.div_ceil(Self::TILE_BYTES));
            counts.map(|count| self.lease_one(count, step)).collect()
        };
        let after_dropped_arrays = || {
            self.context().collect(active, Cost::Synchronizing);
            lease_all()
        };
        lease_all()
            .or_else(after_dropped_arrays)
            .ok_or_else(|| Error::OutOfMemory {
                requested: sizes.iter().sum(),
                free: self.free_bytes(),
                cached: 0,
                allocated: self.bytes() - self.free_bytes(),
            })
    }

    fn lease_one(&self, count: usize, step: usize) -> Option<Lease> {
        let mut free = lock(&self.memory.free);
        let mut starts = free.iter().filter(|start| start.is_multiple_of(step));
        let &start =
            starts.find(|&&start| (start..start + count).all(|tile| free.contains(&tile)))?;
        let tiles = start..start + count;
        for tile in tiles.clone() {
            free.remove(&tile);
        }
        let pool = self.memory.clone();
        Some(Lease { pool, tiles })
    }
}

impl Lease {
    pub(super) fn offset(&self) -> usize {
        self.tiles.start * TilePool::TILE_BYTES
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.pool.free).extend(self.tiles.clone());
    }
}

impl Drop for PoolMemory {
    fn drop(&mut self) {
        if let Some(finalizer) = self.release.take() {
            let active = self.core.enter_relaxed();
            log_drop_failure(
                "a tile pool",
                active.and_then(|active| finalizer.release(&active)),
            );
        }
    }
}

impl fmt::Debug for TilePool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TilePool")
            .field("bytes", &self.bytes())
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
