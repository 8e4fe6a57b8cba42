//! Kernels that are ready to launch.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_sys::{CUfunction, CUfunction_attribute, Export};

use super::limits::DeviceLimits;
use super::{
    KernelAttributes, KernelSetting, LaunchConfig, Module, Parameter, driver_name, signature,
};
use crate::base::call::{Handle, available};
use crate::base::error::{Error, Result};
use crate::engine::context::{CacheConfig, Context};

/// A kernel that is ready for [`Stream::launch`](crate::Stream::launch). It comes from
/// [`Module::function`].
///
/// A function keeps its module loaded, and is cheap to clone. Looking one up asks the driver for
/// its signature and limits, so do that once and keep the function. Only a [static
/// module](Module::from_static_ptx) keeps its functions for you.
///
/// ```
/// # cuda_emulator::install()?;
/// # let ptx = ".version 7.4\n.target sm_50\n.address_size 64\n.entry scale(.param .u64 data, .param .f32 factor) { ret; }";
/// use cuda_driver::{Device, Module};
///
/// let context = Device::new(0)?.primary_context()?;
/// // extern "C" __global__ void scale(float* data, float factor)
/// let scale = Module::from_ptx(&context, ptx)?.function("scale")?;
///
/// assert_eq!(scale.parameters().map(|parameters| parameters.len()), Some(2));
/// let best = scale.best_block_size(0)?;
/// println!("{} blocks of {} threads fill the device", best.blocks, best.threads);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Function(Arc<Known>);

struct Known {
    facts: Facts,
    module: Module,
    /// As last seen: another handle may have changed it.
    max_shared_memory: AtomicUsize,
}

/// What the driver has told about a function. It does not keep the context alive.
#[derive(Clone)]
pub(super) struct Facts {
    raw: Handle<CUfunction>,
    name: Arc<str>,
    parameters: Option<Arc<[Parameter]>>,
    device: DeviceLimits,
    max_threads: u32,
}

/// # Signature and settings
impl Function {
    /// # Safety
    /// `raw` is null or a function of `module`, whose context is active.
    pub(super) unsafe fn new(raw: CUfunction, name: &str, module: Module) -> Result<Self> {
        let raw = Handle::non_null(raw, "function")?;
        let threads = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        // SAFETY: the caller's promise.
        let max_threads = unsafe { query!(cu_func_get_attribute(_, threads, raw.get())) }?;
        let parameters = if available(Export::cu_func_get_param_info) {
            // SAFETY: the caller's promise; both pointers are valid for the writes.
            Some(signature::ask_driver(|index, offset, size| unsafe {
                call!(cu_func_get_param_info(raw.get(), index, offset, size))
            })?)
        } else {
            module.code.signatures.get(name)
        };
        let facts = Facts {
            raw,
            name: name.into(),
            parameters: parameters.map(Into::into),
            device: DeviceLimits::of(module.context())?,
            max_threads: max_threads.unsigned_abs(),
        };
        Ok(Self::from_facts(facts, module))
    }

    /// The facts are those of a function of `module`.
    pub(super) fn from_facts(facts: Facts, module: Module) -> Self {
        Self(Arc::new(Known {
            facts,
            module,
            max_shared_memory: AtomicUsize::new(0),
        }))
    }

    pub(super) fn facts(&self) -> &Facts {
        &self.0.facts
    }

    /// Its name in the module.
    pub fn name(&self) -> &str {
        &self.0.facts.name
    }

    /// The offset and size of each of the kernel's parameters.
    ///
    /// It is `None` only if the driver is older than CUDA 12.4 and the module was not loaded from
    /// PTX. The arguments of a launch are then not checked.
    #[doc(alias = "cuFuncGetParamInfo")]
    #[inline]
    pub fn parameters(&self) -> Option<&[Parameter]> {
        self.0.facts.parameters.as_deref()
    }

    /// The module that it belongs to.
    #[inline]
    pub fn module(&self) -> &Module {
        &self.0.module
    }

    /// The context that it can be launched in.
    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        self.module().context()
    }

    /// Its use of the device's resources, and its settings.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attributes(&self) -> Result<KernelAttributes> {
        KernelAttributes::read(|attribute| self.raw_attribute(attribute))
    }

    /// Changes a setting, for all handles of this function.
    #[doc(alias = "cuFuncSetAttribute")]
    pub fn set_attribute(&self, setting: KernelSetting) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        self.0.max_shared_memory.store(0, Ordering::Relaxed);
        // SAFETY: the module is loaded.
        setting.apply(|attribute, value| unsafe {
            call!(cu_func_set_attribute(self.as_raw(), attribute, value))
        })
    }

    /// Sets this kernel's preferred split between L1 cache and shared memory, which overrides the
    /// context's.
    #[doc(alias = "cuFuncSetCacheConfig")]
    pub fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded.
        unsafe { call!(cu_func_set_cache_config(self.as_raw(), config.to_raw())) }
    }

    /// The most threads of a block.
    pub(super) fn max_threads(&self) -> u32 {
        self.0.facts.max_threads
    }

    fn raw_attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the module is loaded, and the only pointer is the output.
        unsafe { query!(cu_func_get_attribute(_, attribute, self.as_raw())) }
    }

    /// After this, the shared memory fits an `i32`.
    #[inline]
    pub(super) fn check_config(&self, config: &LaunchConfig) -> Result<()> {
        self.0.facts.device.check(config)?;
        if !(1..=self.0.facts.max_threads.into()).contains(&config.block().volume()) {
            let (block, most) = (config.block(), self.0.facts.max_threads);
            return Err(self.refuse(format_args!(
                "runs in blocks of 1 to {most} threads, not of {block}"
            )));
        }
        if config.shared_memory() > self.0.max_shared_memory.load(Ordering::Relaxed) {
            return self.check_shared_memory(config.shared_memory());
        }
        Ok(())
    }

    #[cold]
    fn check_shared_memory(&self, bytes: usize) -> Result<()> {
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let limit = self.raw_attribute(limit)?.max(0) as usize;
        self.0.max_shared_memory.store(limit, Ordering::Relaxed);
        if bytes > limit {
            return Err(self.refuse(format_args!(
                "may have {limit} bytes of dynamic shared memory, not {bytes}; `KernelSetting::MaxDynamicSharedMemory` raises that"
            )));
        }
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(&self, reason: fmt::Arguments<'_>) -> Error {
        Error::invalid(format!("kernel `{}` {reason}", self.name()))
    }
}

/// # Raw handles
impl Function {
    /// The raw handle, which is valid while the module is loaded.
    #[inline]
    pub fn as_raw(&self) -> CUfunction {
        self.0.facts.raw.get()
    }

    /// Wraps a raw function that other code has looked up in `module`. Needs CUDA 12.3.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is null, or belongs to another module.
    ///
    /// # Safety
    /// `raw` is null or a live function.
    #[doc(alias("cuFuncGetModule", "cuFuncGetName"))]
    pub unsafe fn borrow_raw(raw: CUfunction, module: &Module) -> Result<Self> {
        let raw = Handle::non_null(raw, "function")?.get();
        let _active = module.context().enter_relaxed()?;
        // SAFETY: the caller's promise, and the name lives as long as the module.
        unsafe {
            if query!(cu_func_get_module(_, raw))? != module.as_raw() {
                return Err(Error::invalid("the function belongs to another module"));
            }
            let name = driver_name(query!(cu_func_get_name(_, raw))?)?;
            Self::new(raw, &name, module.clone())
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function")
            .field("name", &self.name())
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
