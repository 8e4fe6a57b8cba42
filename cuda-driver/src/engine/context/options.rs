//! Flags and execution affinity: how a context is made.

use std::sync::Arc;

use cuda_sys::{CUctx_flags, CUexecAffinityParam, CUexecAffinityType};

use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::status::Status;
use crate::device::Device;
use crate::engine::context::Context;

const SM_COUNT: CUexecAffinityType = CUexecAffinityType::CU_EXEC_AFFINITY_TYPE_SM_COUNT;

bitflags::bitflags! {
    /// Flags that set how a context behaves.
    ///
    /// `SPIN`, `YIELD` and `BLOCKING_SYNC` exclude each other. With none of them, a thread that
    /// waits for the device spins, unless there are more contexts than processors.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ContextFlags: u32 {
        /// A thread that waits for the device spins.
        const SPIN = CUctx_flags::CU_CTX_SCHED_SPIN.0;
        /// A thread that waits for the device yields.
        const YIELD = CUctx_flags::CU_CTX_SCHED_YIELD.0;
        /// A thread that waits for the device sleeps.
        const BLOCKING_SYNC = CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0;
        /// A fault writes a [core dump](crate::diagnostics::CoreDump). Needs CUDA 12.1.
        const CORE_DUMP = CUctx_flags::CU_CTX_COREDUMP_ENABLE.0;
        /// A write to the trigger pipe writes a core dump too. Needs CUDA 12.1.
        const USER_CORE_DUMP = CUctx_flags::CU_CTX_USER_COREDUMP_ENABLE.0;
        /// Has the effect of [`set_sync_memops`](crate::BufferRef::set_sync_memops) on all the
        /// context's memory. Needs CUDA 12.1.
        const SYNC_MEMORY_OPERATIONS = CUctx_flags::CU_CTX_SYNC_MEMOPS.0;
    }
}

impl ContextFlags {
    pub(crate) fn to_raw(self) -> Result<u32> {
        let scheduling = Self::SPIN | Self::YIELD | Self::BLOCKING_SYNC;
        if (self & scheduling).bits().count_ones() > 1 {
            return Err(Error::invalid(
                "SPIN, YIELD and BLOCKING_SYNC exclude each other",
            ));
        }
        if self.intersects(Self::all() - scheduling) {
            let what = "a context flag for core dumps or memory operations";
            Error::require_driver(what, cuda_sys::Version::new(12, 1))?;
        }
        Ok(self.bits())
    }
}

/// Options for [`Device::create_context_with`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ContextOptions {
    flags: ContextFlags,
    sm_limit: Option<u32>,
}

impl ContextOptions {
    /// No flags, and the whole device.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flags.
    pub fn flags(self, flags: ContextFlags) -> Self {
        Self { flags, ..self }
    }

    /// Limits the context's kernels to about this many multiprocessors (SMs). It works only where
    /// [`Device::supports_sm_limit`] is true; elsewhere, use [green contexts](crate::green). On
    /// real hardware, only the refusal of a limit has been tested.
    pub fn sm_limit(self, count: u32) -> Self {
        let sm_limit = Some(count);
        Self { sm_limit, ..self }
    }
}

/// # Further contexts, and context flags
impl Device {
    /// Creates a context that is isolated from the primary one. Work in two contexts does not
    /// overlap, so most programs should use [`primary_context`](Self::primary_context) instead.
    #[doc(alias("cuCtxCreate", "cuCtxDestroy"))]
    pub fn create_context(self) -> Result<Arc<Context>> {
        self.create_context_with(ContextOptions::new())
    }

    /// Creates a context with flags or a limit on its multiprocessors. Like one from
    /// [`create_context`](Self::create_context), it is isolated from the primary context.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for flags that exclude each other; [`Error::Unsupported`] for an
    /// SM limit that the device cannot keep.
    #[doc(alias = "cuCtxCreate")]
    pub fn create_context_with(self, options: ContextOptions) -> Result<Arc<Context>> {
        process::ensure_callable()?;
        let (flags, device) = (options.flags.to_raw()?, self.as_raw());
        let raw = match options.sm_limit {
            // SAFETY: the only pointer is the output.
            None => unsafe { query!(cu_ctx_create(_, flags, device)) },
            Some(0) => Err(Error::invalid("a context needs at least one SM")),
            Some(_) if !self.supports_sm_limit()? => {
                Err(Error::unsupported("an SM limit outside MPS"))
            }
            Some(count) => {
                let mut affinity = CUexecAffinityParam {
                    type_: SM_COUNT,
                    ..Default::default()
                };
                affinity.param.smCount.val = count;
                // SAFETY: the array has one entry, and the other pointer is the output.
                unsafe { query!(cu_ctx_create_v3(_, &mut affinity, 1, flags, device)) }
            }
        }?;
        // SAFETY: just created, and ours alone.
        unsafe { Context::adopt_created(raw, self) }
    }

    /// Whether a context can have an [SM limit](ContextOptions::sm_limit), as it can under MPS.
    #[doc(alias = "cuDeviceGetExecAffinitySupport")]
    pub fn supports_sm_limit(self) -> Result<bool> {
        process::ensure_callable()?;
        let device = self.as_raw();
        // SAFETY: the only pointer is the output.
        Ok(unsafe { query!(cu_device_get_exec_affinity_support(_, SM_COUNT, device)) }? != 0)
    }

    /// The flags of the primary context, which need not be active.
    #[doc(alias = "cuDevicePrimaryCtxGetState")]
    pub fn primary_context_flags(self) -> Result<ContextFlags> {
        Ok(ContextFlags::from_bits_truncate(self.primary_state()?.0))
    }

    /// Replaces the flags of the primary context, for every library in the process.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for flags that exclude each other.
    #[doc(alias = "cuDevicePrimaryCtxSetFlags")]
    pub fn set_primary_context_flags(self, flags: ContextFlags) -> Result<()> {
        process::ensure_callable()?;
        let flags = flags.to_raw()?;
        // SAFETY: takes no pointers.
        unsafe { call!(cu_device_primary_ctx_set_flags(self.as_raw(), flags)) }
    }
}

/// # Flags
impl Context {
    /// Its flags.
    #[doc(alias = "cuCtxGetFlags")]
    pub fn flags(&self) -> Result<ContextFlags> {
        let _active = self.enter()?;
        // SAFETY: the context is current, and the only pointer is the output.
        unsafe { query!(cu_ctx_get_flags(_)) }.map(ContextFlags::from_bits_truncate)
    }

    /// Replaces the context's flags. For a context other than the primary one, it needs CUDA 12.1.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for flags that exclude each other.
    #[doc(alias = "cuCtxSetFlags")]
    pub fn set_flags(&self, flags: ContextFlags) -> Result<()> {
        let _active = self.enter()?;
        if self.is_primary() {
            return self.device().set_primary_context_flags(flags);
        }
        let flags = flags.to_raw()?;
        // SAFETY: the context is current.
        unsafe { call!(cu_ctx_set_flags(flags)) }
    }

    /// How many multiprocessors the context's kernels may use, or `None` if the device does not
    /// support such limits.
    #[doc(alias = "cuCtxGetExecAffinity")]
    pub fn sm_limit(&self) -> Result<Option<u32>> {
        let _active = self.enter()?;
        if !self.device().supports_sm_limit()? {
            return Ok(None);
        }
        // SAFETY: the only pointer is the output, whose union holds the type that was asked for.
        unsafe {
            match query!(cu_ctx_get_exec_affinity(_, SM_COUNT)) {
                Err(error) if error.status() == Some(Status::UnsupportedExecAffinity) => Ok(None),
                affinity => Ok(Some(affinity?.param.smCount.val)),
            }
        }
    }
}
