//! What can be read and tuned in a live context.

use cuda_sys::{CUfunc_cache, CUlimit, Version};

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;

raw_enum! {
    /// A resource that a context reserves for its kernels. Sizes are in bytes.
    pub enum Limit: CUlimit {
        /// The stack of each thread.
        StackSize = CU_LIMIT_STACK_SIZE,
        /// The buffer behind `printf`. Fixed once a kernel that prints has run.
        PrintfBufferSize = CU_LIMIT_PRINTF_FIFO_SIZE,
        /// The heap behind `malloc`. Fixed once a kernel that uses it has run.
        MallocHeapSize = CU_LIMIT_MALLOC_HEAP_SIZE,
        /// How deeply nested a kernel may synchronize, before compute capability 9.0.
        DeviceSyncDepth = CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH,
        /// How many launches from kernels may be outstanding.
        DevicePendingLaunches = CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT,
        /// A hint for how much the L2 cache fetches at once, up to 128.
        L2FetchGranularity = CU_LIMIT_MAX_L2_FETCH_GRANULARITY,
        /// The part of the L2 cache that is set aside for an [`AccessWindow`](crate::AccessWindow).
        PersistingL2CacheSize = CU_LIMIT_PERSISTING_L2_CACHE_SIZE,
    }
}

raw_enum! {
    /// A hint for dividing an SM's memory between the L1 cache and shared memory.
    #[derive(Default)]
    pub enum CacheConfig: CUfunc_cache {
        /// The driver chooses.
        #[default]
        NoPreference = CU_FUNC_CACHE_PREFER_NONE,
        /// More shared memory.
        PreferShared = CU_FUNC_CACHE_PREFER_SHARED,
        /// More cache.
        PreferL1 = CU_FUNC_CACHE_PREFER_L1,
        /// As much of one as of the other.
        Equal = CU_FUNC_CACHE_PREFER_EQUAL,
    }
}

/// # Limits and settings
impl Context {
    /// A number that identifies the context. Unlike the raw handle, it is never reused within the
    /// process. Needs CUDA 12.0.
    #[doc(alias = "cuCtxGetId")]
    pub fn id(&self) -> Result<u64> {
        let _active = self.enter()?;
        let mut id = 0;
        // SAFETY: the context is alive, and the pointer is valid for the write.
        unsafe { call!(cu_ctx_get_id(self.as_raw(), &mut id)) }?;
        Ok(id)
    }

    /// The version of the binary interface that the context was created with. It is usually far
    /// older than the [driver's version](crate::driver_version).
    #[doc(alias = "cuCtxGetApiVersion")]
    pub fn api_version(&self) -> Result<Version> {
        let _active = self.enter()?;
        let mut version = 0;
        // SAFETY: the context is alive, and the pointer is valid for the write.
        unsafe { call!(cu_ctx_get_api_version(self.as_raw(), &mut version)) }?;
        Ok(Version::from_raw(version))
    }

    /// The present value of a limit.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device has no such limit.
    #[doc(alias = "cuCtxGetLimit")]
    pub fn limit(&self, limit: Limit) -> Result<usize> {
        let _active = self.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        unsafe { query!(cu_ctx_get_limit(_, limit.to_raw())) }.map_err(|error| limit.name_in(error))
    }

    /// Asks for a new limit, which the driver may round or clamp. It may wait for the device.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_driver::{Device, Limit};
    ///
    /// let context = Device::new(0)?.primary_context()?;
    /// context.set_limit(Limit::StackSize, 4096)?;
    /// assert_eq!(context.limit(Limit::StackSize)?, 4096);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device has no such limit; [`Error::Busy`] during a capture.
    #[doc(alias = "cuCtxSetLimit")]
    pub fn set_limit(&self, limit: Limit, value: usize) -> Result<()> {
        let active = self.enter_relaxed()?;
        let _no_capture = self.ensure_no_visible_capture(&active)?;
        // SAFETY: the context is current.
        let set = || unsafe { call!(cu_ctx_set_limit(limit.to_raw(), value)) };
        match set() {
            Err(error) if error.status() == Some(Status::OutOfMemory) => {
                self.trim()?;
                set()
            }
            result => result.map_err(|error| limit.name_in(error)),
        }
    }

    /// The preferred split between L1 cache and shared memory, for kernels that have no preference
    /// of their own.
    #[doc(alias = "cuCtxGetCacheConfig")]
    pub fn cache_config(&self) -> Result<CacheConfig> {
        let _active = self.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        CacheConfig::from_raw(unsafe { query!(cu_ctx_get_cache_config(_)) }?)
    }

    /// Sets the preferred split between L1 cache and shared memory, for kernels that have no
    /// preference of their own.
    #[doc(alias = "cuCtxSetCacheConfig")]
    pub fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        let _active = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cu_ctx_set_cache_config(config.to_raw())) }
    }

    /// Turns all persisting lines in the L2 cache into ordinary ones. See
    /// [`AccessWindow`](crate::AccessWindow).
    #[doc(alias = "cuCtxResetPersistingL2Cache")]
    pub fn reset_persisting_l2_cache(&self) -> Result<()> {
        let _active = self.enter()?;
        // SAFETY: the context is current.
        unsafe { call!(cu_ctx_reset_persisting_l2_cache()) }
    }
}

impl Limit {
    fn name_in(self, error: Error) -> Error {
        match error.status() {
            Some(Status::UnsupportedLimit) => Error::unsupported(format!("the limit {self:?}")),
            _ => error,
        }
    }
}
