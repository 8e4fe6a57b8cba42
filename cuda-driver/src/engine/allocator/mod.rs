//! The caching allocator: free lists for each thread and stream, in front of a pool.

mod pool;
mod shard;
mod size_class;
mod status;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use cuda_sys::{CUdeviceptr, Export};

use crate::base::call::available;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::status::Status;
use crate::base::sync::{lock, unlocked};
use crate::device::attribute;
use crate::engine::context::{Cleanup, Context, Cost, Relaxed};
use crate::engine::order::{Access, Record, Usage};
use crate::engine::resource::{Allocation, Backing, Origin};
use crate::engine::stream::Stream;
use pool::Pool;
pub use status::MemoryStatus;

/// What the driver guarantees for the start of a block.
pub(crate) const ALIGNMENT: usize = 256;

/// With the cache off, compute-sanitizer sees each buffer's true extent and lifetime.
static CACHE_IS_OFF: LazyLock<bool> = LazyLock::new(|| {
    std::env::var_os("CUDA_DRIVER_NO_CACHE").is_some_and(|value| !value.is_empty() && value != "0")
});

#[derive(Default)]
pub(crate) struct Allocator {
    pub(crate) shards: shard::Shards,
    source: OnceLock<Source>,
    starting: Mutex<()>,
    /// The device memory that we hold, cached or not.
    held: Arc<AtomicUsize>,
}

struct Source {
    /// `None` where the device has no pools.
    pool: Option<Pool>,
    device_bytes: usize,
}

/// Counts as allocated in the memory status, until it drops.
pub(crate) struct Accounted {
    held: Arc<AtomicUsize>,
    bytes: usize,
}

impl Drop for Accounted {
    fn drop(&mut self) {
        self.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A block of at least `bytes`, which counts as written by `stream`.
#[inline]
pub(crate) fn allocate(stream: &Stream, bytes: usize) -> Result<Arc<Allocation>> {
    process::ensure_callable()?;
    let cached = match bytes {
        0 => None,
        _ => shard::take(stream.timeline().id, size_class::round_up(bytes)),
    };
    cached.map_or_else(|| allocate_from_driver(stream, bytes), Ok)
}

/// Keeps a block for the next request of its size, or hands it back.
#[inline]
pub(crate) fn recycle(mut block: Arc<Allocation>) -> Option<Arc<Allocation>> {
    let (Some(home), Ok(())) = (block.home, process::ensure_callable()) else {
        return Some(block);
    };
    let Some(unshared) = Arc::get_mut(&mut block) else {
        return Some(block);
    };
    let record = unlocked(&mut unshared.record);
    // Stream order alone then puts the next user after this one.
    if record.leaked || record.sole_stream().is_none_or(|stream| stream.id != home) {
        return Some(block);
    }
    record.renew();
    shard::put(home, block)
}

#[inline(never)]
fn allocate_from_driver(stream: &Stream, requested: usize) -> Result<Arc<Allocation>> {
    let (timeline, context) = (stream.timeline(), stream.context());
    let _active = context.enter()?;
    if let Some(lane) = &timeline.lane {
        let reusable = requested != 0 && !*CACHE_IS_OFF;
        return lane.allocate(requested, reusable.then(|| size_class::round_up(requested)));
    }
    if requested == 0 {
        return Ok(Arc::new(Allocation::new(
            context.clone(),
            0,
            0,
            Backing::Unowned,
        )));
    }
    let _relaxed = Relaxed::new();
    let source = context.allocator.source(context)?;
    // In another library's capture, the pool would allocate for that graph and not for us.
    let captured = timeline.is_in_foreign_capture()?;
    let pool = source.pool.as_ref().filter(|_| !captured);
    context.collect(if source.pool.is_some() {
        Cost::Quick
    } else {
        Cost::Synchronizing
    });

    let bytes = if *CACHE_IS_OFF {
        requested
    } else {
        size_class::round_up(requested)
    };
    let (address, backing) = context.retry_after_trim(requested, || match pool {
        // SAFETY: the stream is alive, and not captured.
        Some(pool) => Ok((
            unsafe { pool.allocate(&context.allocator, bytes, timeline.raw()) }?,
            Backing::Pool,
        )),
        None => context.allocate_unpooled(bytes),
    })?;
    let mut block = Allocation::new(context.clone(), address, bytes, backing);
    if pool.is_none() {
        block.origin = Origin::Plain;
    }
    if timeline.is_owned() && !*CACHE_IS_OFF {
        context.allocator.shards.open_local(timeline);
        block.home = Some(timeline.id);
    }
    let block = Arc::new(block);
    stream
        .submit(&mut [Usage::new(&block, Access::Write)], |_| Ok(()))
        .inspect_err(|_| {
            // Nothing says when the pool's allocation is complete, so it cannot be freed.
            lock(&block.record).leaked = true;
        })?;
    Ok(block)
}

impl Allocator {
    pub(crate) fn account(&self, bytes: usize) -> Accounted {
        self.held.fetch_add(bytes, Ordering::Relaxed);
        let held = self.held.clone();
        Accounted { held, bytes }
    }

    /// Stops counting a block that the user takes over, and keeps a reset from freeing it.
    pub(crate) fn disown(&self, address: CUdeviceptr) {
        self.pool().and_then(|pool| pool.strike_off(address));
    }

    fn pool(&self) -> Option<&Pool> {
        self.source.get()?.pool.as_ref()
    }

    /// The cache's limit is shared equally between the free lists and the pool.
    fn pool_limit(&self) -> usize {
        self.shards.budget.limit.load(Ordering::Relaxed)
    }

    fn source(&self, context: &Context) -> Result<&Source> {
        if let Some(source) = self.source.get() {
            return Ok(source);
        }
        let _starting = lock(&self.starting);
        if let Some(source) = self.source.get() {
            return Ok(source);
        }
        let device = context.device();
        let device_bytes = device.total_memory()?;
        let has_pools = available(Export::cu_mem_pool_create)
            && available(Export::cu_mem_alloc_from_pool_async)
            && device.attribute(attribute::MEMORY_POOLS_SUPPORTED)?;
        let pool = has_pools.then(|| Pool::create(context)).transpose()?;
        let half_limit = if *CACHE_IS_OFF { 0 } else { device_bytes / 8 };
        self.shards
            .budget
            .limit
            .store(half_limit, Ordering::Relaxed);
        Ok(self.source.get_or_init(|| Source { pool, device_bytes }))
    }
}

impl Context {
    /// A block of its own from `cuMemAlloc`. The context must be active.
    pub(crate) fn allocate_unpooled(&self, bytes: usize) -> Result<(CUdeviceptr, Backing)> {
        // SAFETY: the only pointer is the output.
        let address = unsafe { query!(cu_mem_alloc(_, bytes)) }?;
        let accounted = self.allocator.account(bytes);
        let free = Cleanup::new(Cost::Synchronizing, move || {
            drop(accounted);
            // SAFETY: a cleanup runs once, after all work on its memory.
            unsafe { call!(cu_mem_free(address)) }
        });
        Ok((address, free.into()))
    }

    pub(crate) fn free_to_pool(&self, address: CUdeviceptr, record: &mut Record) -> Result<()> {
        self.allocator
            .pool()
            .map_or(Ok(()), |pool| pool.free(address, record, self))
    }

    /// Runs a call that takes `requested` bytes of device memory. If the device is full, gives the
    /// cache back and tries once more. The context must be active, and no lock held.
    pub(crate) fn retry_after_trim<R>(
        &self,
        requested: usize,
        mut allocate: impl FnMut() -> Result<R>,
    ) -> Result<R> {
        let is_full = |result: &Result<R>| matches!(result, Err(error) if error.status() == Some(Status::OutOfMemory));
        // No trim can help a request beyond the device, and the pool is slow to refuse one.
        if requested <= self.allocator.source(self)?.device_bytes {
            let mut result = allocate();
            if is_full(&result) {
                self.give_cache_back()?;
                result = allocate();
            }
            if !is_full(&result) {
                return result;
            }
        }
        let MemoryStatus { free, cached, .. } = self.measure_memory()?;
        Err(Error::OutOfMemory {
            requested,
            free,
            cached,
        })
    }
}
