//! Stream-ordered memory pools of your own, for a separate budget or for sharing with another
//! process.
//!
//! Create a [`MemoryPool`], and allocate from it with
//! [`AllocOptions::in_pool`](crate::AllocOptions::in_pool). Most programs need none of this,
//! because [`Stream::alloc`] already has a pool and a cache behind it.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::pool::{MemoryPool, PoolOptions};
//! use cuda_driver::{AllocOptions, Device};
//!
//! let context = Device::new(0)?.primary_context()?;
//! let stream = context.shared_stream()?;
//! let pool = MemoryPool::new(&context, PoolOptions::new())?;
//! pool.set_release_threshold(64 << 20)?;
//!
//! let scratch = stream.alloc_with::<f32>(1 << 20, &AllocOptions::in_pool(&pool))?;
//! assert!(pool.usage()?.used >= scratch.bytes());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocate;
mod settings;
mod share;

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUmemAllocationType, CUmemPoolProps, CUmemoryPool, Version};

use crate::base::call::Handle;
use crate::base::error::{Error, Recoverable, Result};
use crate::base::process::driver_version;
use crate::device::attribute;
use crate::engine::context::{Context, Finalizer, Lifespan};
use crate::engine::stream::Stream;
use crate::managed::{HostSupport, Placement};
use crate::shareable::HandleType;

pub(crate) use allocate::allocate;

pub use settings::{PoolUsage, Reuse};

const HOST_SUPPORT: HostSupport = HostSupport {
    what: "a memory pool on the host",
    anywhere: attribute::HOST_MEMORY_POOLS_SUPPORTED,
    on_a_node: attribute::HOST_NUMA_MEMORY_POOLS_SUPPORTED,
};

/// The options of a [`MemoryPool`] that are fixed when it is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct PoolOptions {
    shareable: Option<HandleType>,
    max_bytes: Option<usize>,
    placement: Placement,
}

impl PoolOptions {
    /// A pool of this process alone, which may grow to the driver's limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets the pool be [exported](MemoryPool::export). Its allocations then start zeroed.
    pub fn shareable(mut self, by: HandleType) -> Self {
        self.shareable = Some(by);
        self
    }

    /// Limits what the pool takes from the device. The driver rounds it up. Needs CUDA 12.2.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = Some(bytes);
        self
    }

    /// Takes pinned memory of the host instead of the device's. Its buffers start zeroed, and the
    /// host can [`read`](crate::BufferRef::read) and [`write`](crate::BufferRef::write) them. Such a
    /// pool cannot be shareable. Needs CUDA 12.2.
    pub fn on_host(mut self) -> Self {
        self.placement = Placement::Host;
        self
    }

    /// Takes pinned host memory on this NUMA node. In other respects it is like
    /// [`on_host`](Self::on_host).
    pub fn on_host_node(mut self, node: u32) -> Self {
        self.placement = Placement::HostNode(node);
        self
    }
}

/// Memory that is allocated and freed in stream order, through
/// [`AllocOptions::in_pool`](crate::AllocOptions::in_pool).
///
/// A clone is another handle to the same pool. Its buffers keep it alive, and a reset frees them.
#[derive(Clone)]
#[doc(alias("CUmemoryPool", "cuMemPoolDestroy"))]
pub struct MemoryPool(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    raw: Handle<CUmemoryPool>,
    role: Role,
    /// Destroys the pool, unless it is borrowed.
    finalizer: Option<Finalizer>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Private,
    Shareable(HandleType),
    Imported,
    OnHost(Placement),
}

impl MemoryPool {
    /// Creates an empty pool on the context's device, or on the host if the options say so.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device has no pools, or none with these options.
    #[doc(alias = "cuMemPoolCreate")]
    pub fn new(context: &Arc<Context>, options: PoolOptions) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        ensure_supported(context)?;
        HandleType::ensure_supported(options.shareable, context.device())?;
        const LIMITS_SINCE: Version = Version::new(12, 2);
        match options.max_bytes {
            Some(0) => return Err(Error::invalid("a pool cannot be limited to 0 bytes")),
            Some(_) if driver_version()? < LIMITS_SINCE => {
                return Err(Error::too_old("a pool's size limit", LIMITS_SINCE));
            }
            _ => {}
        }
        let placement = options.placement;
        let role = match (options.shareable, placement.is_host()) {
            (None, false) => Role::Private,
            (None, true) => Role::OnHost(placement),
            (Some(kind), false) => Role::Shareable(kind),
            (Some(_), true) => {
                return Err(Error::invalid("a pool on the host cannot be shareable"));
            }
        };
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: HandleType::to_raw(options.shareable),
            location: placement.to_raw(context.device(), &HOST_SUPPORT)?,
            maxSize: options.max_bytes.unwrap_or(0),
            ..Default::default()
        };
        // SAFETY: the properties are initialised, and the new pool is ours alone.
        let pool = unsafe {
            let raw = query!(cu_mem_pool_create(_, &properties));
            Self::own(
                raw.map_err(|error| placement.explain(error))?,
                context.clone(),
                role,
            )
        }?;
        if placement.is_host() {
            // It starts open to the host alone.
            pool.grant_access(context.device())?;
        }
        Ok(pool)
    }

    /// The pool that the device has from the start, and that the whole process shares.
    #[doc(alias = "cuDeviceGetDefaultMemPool")]
    pub fn device_default(context: &Arc<Context>) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        ensure_supported(context)?;
        let device = context.device().as_raw();
        // SAFETY: the only pointer is the output, and a default pool cannot be destroyed.
        unsafe {
            Self::borrow_raw(
                query!(cu_device_get_default_mem_pool(_, device))?,
                context.clone(),
            )
        }
    }

    /// The pool that `cudaMallocAsync` uses now. If you only want to allocate from it, use the safe
    /// [`AllocOptions::in_current_pool`](crate::AllocOptions::in_current_pool) instead.
    ///
    /// # Safety
    /// Whoever made that pool keeps it while the result lives.
    #[doc(alias = "cuDeviceGetMemPool")]
    pub unsafe fn current(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::borrow_raw(current_raw(context)?, context.clone()) }
    }

    /// Whether this is the pool that `cudaMallocAsync` uses now.
    #[doc(alias = "cuDeviceGetMemPool")]
    pub fn is_current(&self) -> Result<bool> {
        Ok(current_raw(self.context())? == self.as_raw())
    }

    /// Makes `cudaMallocAsync` use this pool on its device, in every library of the process. When
    /// the pool is destroyed, the default pool takes over again.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a pool that is imported or on the host, and for a shareable one, whose export would
    /// show other libraries' memory.
    #[doc(alias = "cuDeviceSetMemPool")]
    pub fn make_current(&self) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        if self.0.role != Role::Private {
            return Err(Error::invalid(
                "a pool on the host, or one that processes share, cannot be the current one",
            ));
        }
        // SAFETY: the pool is alive.
        unsafe {
            call!(cu_device_set_mem_pool(
                self.context().device().as_raw(),
                self.as_raw()
            ))
        }
    }

    /// The context whose streams allocate from it.
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// The raw handle, valid while this pool lives and its device is not reset.
    pub fn as_raw(&self) -> CUmemoryPool {
        self.0.raw.get()
    }

    /// Takes ownership of a raw pool, and destroys it on drop.
    ///
    /// # Safety
    /// `raw` is a live pool of the context's device that nothing else will destroy.
    pub unsafe fn from_raw(raw: CUmemoryPool, context: Arc<Context>) -> Result<Self> {
        let _hold = context.core.hold()?;
        // SAFETY: the caller's promise.
        unsafe { Self::own(raw, context.clone(), Role::Private) }
    }

    /// Uses another library's pool, and never destroys it.
    ///
    /// # Safety
    /// `raw` is a pool of the context's device that outlives the result, its clones and its buffers.
    pub unsafe fn borrow_raw(raw: CUmemoryPool, context: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(raw, "pool")?;
        Ok(Self(Arc::new(Shared {
            context,
            raw,
            role: Role::Private,
            finalizer: None,
        })))
    }

    /// Gives up ownership and returns the raw handle, without destroying the pool.
    ///
    /// # Errors
    /// [`Error::Busy`] while it has a clone, a buffer or an export.
    pub fn into_raw(mut self) -> Result<CUmemoryPool, Recoverable<Self>> {
        let disowned = self.context().core.hold().and_then(|_hold| {
            let reason = "other handles or live memory still refer to the pool";
            let shared = Arc::get_mut(&mut self.0).ok_or(Error::Busy { reason })?;
            if let Some(finalizer) = shared.finalizer.take() {
                finalizer.withdraw();
            }
            Ok(shared.raw.get())
        });
        disowned.map_err(|error| Recoverable::new(error, self))
    }

    /// # Safety
    /// Nothing else will destroy `raw`, and the context cannot end during the call.
    unsafe fn own(raw: CUmemoryPool, context: Arc<Context>, role: Role) -> Result<Self> {
        let raw = Handle::non_null(raw, "pool")?;
        // SAFETY: runs once, and the driver keeps the pool for the frees that are still queued.
        let destroy = move || unsafe { call!(cu_mem_pool_destroy(raw.get())) };
        let finalizer = Some(context.at_end(Lifespan::Process, destroy));
        Ok(Self(Arc::new(Shared {
            context,
            raw,
            role,
            finalizer,
        })))
    }

    fn placement(&self) -> Placement {
        match self.0.role {
            Role::OnHost(placement) => placement,
            _ => Placement::Device,
        }
    }

    pub(crate) fn ensure_serves(&self, stream: &Stream) -> Result<()> {
        self.context()
            .ensure_same(stream.context(), "the pool and the stream")
    }
}

fn ensure_supported(context: &Context) -> Result<()> {
    context
        .device()
        .require(attribute::MEMORY_POOLS_SUPPORTED, "a memory pool")
}

fn current_raw(context: &Context) -> Result<CUmemoryPool> {
    let _active = context.enter_relaxed()?;
    ensure_supported(context)?;
    // SAFETY: the only pointer is the output.
    unsafe { query!(cu_device_get_mem_pool(_, context.device().as_raw())) }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(finalizer) = self.finalizer.take() {
            self.context
                .dispose("a memory pool", move |active| finalizer.release(active));
        }
    }
}

impl PartialEq for MemoryPool {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw && self.context() == other.context()
    }
}

impl Eq for MemoryPool {}

impl fmt::Debug for MemoryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryPool")
            .field("device", &self.context().device())
            .field("role", &self.0.role)
            .field("raw", &self.as_raw())
            .finish()
    }
}
