//! Choosing the kind of memory that an allocation gets.

use bytemuck::Pod;

use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::ipc;
use crate::memory::DeviceBuffer;
use crate::pool::{self, MemoryPool};

/// Where [`Stream::alloc_with`] takes memory from. The default is [`pooled`](Self::pooled).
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
    /// The context's cache, as for [`Stream::alloc`]. The bytes are arbitrary.
    pub const fn pooled() -> Self {
        Self(Source::Cache)
    }

    /// A zeroed block that holds nothing else, for [`export_ipc`](crate::BufferRef::export_ipc). It takes a
    /// multiple of 2 MiB, and is slow to allocate and to free.
    pub const fn exportable() -> Self {
        Self(Source::Exportable)
    }

    /// Zeroed memory that the host can access too, as from
    /// [`Context::alloc_managed`](crate::Context::alloc_managed).
    pub const fn managed() -> Self {
        Self(Source::Managed)
    }

    /// This pool, with no free list in front. The bytes are zero if the pool is shareable or on
    /// the host, and otherwise arbitrary.
    pub fn in_pool(pool: &MemoryPool) -> Self {
        Self(Source::Pool(Some(pool.clone())))
    }

    /// Whichever pool is the device's current one, which `cudaMallocAsync` in other libraries
    /// uses too. The bytes are arbitrary.
    pub const fn in_current_pool() -> Self {
        Self(Source::Pool(None))
    }
}

impl Stream {
    /// As [`alloc`](Self::alloc), from where the options say.
    ///
    /// # Errors
    /// Also [`Error::Unsupported`](crate::Error::Unsupported) if the device lacks that kind of
    /// memory, and [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a pool that was
    /// imported or belongs to another context.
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
