//! Choosing the kind of memory that an allocation gets.

use bytemuck::Pod;

use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::ipc;
use crate::memory::DeviceBuffer;
use crate::pool::{self, MemoryPool};

/// Chooses where [`Stream::alloc_with`] takes its memory from. The default is
/// [`pooled`](Self::pooled).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocOptions(Source);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Source {
    #[default]
    Cache,
    Exportable,
    Managed,
    Pool(Option<MemoryPool>),
}

impl AllocOptions {
    /// Takes memory from the context's caching allocator, as [`Stream::alloc`] does. The memory is
    /// not cleared.
    pub const fn pooled() -> Self {
        Self(Source::Cache)
    }

    /// Allocates a zeroed block that holds no other buffer, as
    /// [`export_ipc`](crate::BufferRef::export_ipc) requires. Its size is rounded up to a multiple
    /// of 2 MiB, and it is slow to allocate and to free.
    pub const fn exportable() -> Self {
        Self(Source::Exportable)
    }

    /// Allocates zeroed managed memory, which the host can access too, as
    /// [`Context::alloc_managed`](crate::Context::alloc_managed) does.
    pub const fn managed() -> Self {
        Self(Source::Managed)
    }

    /// Allocates directly from `pool`, without this crate's cache in front of it. The memory is
    /// zeroed if the pool is shareable or on the host, and is otherwise not cleared.
    pub fn in_pool(pool: &MemoryPool) -> Self {
        Self(Source::Pool(Some(pool.clone())))
    }

    /// Allocates from the device's current pool, which `cudaMallocAsync` in other libraries uses
    /// too. The memory is not cleared.
    pub const fn in_current_pool() -> Self {
        Self(Source::Pool(None))
    }
}

/// # Allocating other kinds of memory
impl Stream {
    /// Allocates `len` elements from the source that `options` names, such as a pool or managed
    /// memory.
    ///
    /// # Errors
    /// Those of [`alloc`](Self::alloc). [`Error::Unsupported`](crate::Error::Unsupported) if the
    /// device lacks that kind of memory, and
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a pool that was imported or
    /// belongs to another context.
    #[doc(alias("cuMemAlloc", "cuMemAllocAsync", "cuMemAllocFromPoolAsync"))]
    #[doc(alias = "cuMemAllocManaged")]
    pub fn alloc_with<T: Pod>(
        &self,
        len: usize,
        options: &AllocOptions,
    ) -> Result<DeviceBuffer<T>> {
        // Captured, an allocation would become a node, and its zeroing would run at every replay.
        let uncaptured = self.uncaptured();
        match &options.0 {
            Source::Cache => self.alloc(len),
            Source::Exportable => ipc::allocate(uncaptured, len),
            Source::Managed => self.context().alloc_managed(len),
            Source::Pool(pool) => pool::allocate(uncaptured, pool.as_ref(), len),
        }
    }
}
