//! The kernels of a library.

use std::fmt;

use cuda_sys::{CUdevice, CUkernel, Export};

use super::{
    Function, KernelAttributes, KernelSetting, Library, Parameter, driver_name, signature,
};
use crate::base::call::{Handle, available};
use crate::base::error::{Error, Result};
use crate::engine::context::CacheConfig;

/// A kernel of a [`Library`]. Call [`function`](Self::function) to get a handle that you can keep
/// and launch.
#[derive(Clone)]
pub struct LibraryKernel<'a> {
    raw: Handle<CUkernel>,
    name: String,
    library: &'a Library,
}

impl<'a> LibraryKernel<'a> {
    pub(super) fn new(raw: CUkernel, name: String, library: &'a Library) -> Result<Self> {
        let raw = Handle::non_null(raw, "kernel")?;
        Ok(Self { raw, name, library })
    }

    /// # Safety
    /// `raw` is null or a kernel of `library`, whose context is active.
    pub(super) unsafe fn named_by_driver(raw: CUkernel, library: &'a Library) -> Result<Self> {
        let raw = Handle::non_null(raw, "kernel")?.get();
        // SAFETY: the caller's promise, and the name lives as long as the library.
        let name = unsafe { driver_name(query!(cu_kernel_get_name(_, raw))?) }?;
        Self::new(raw, name, library)
    }

    /// A kernel that other code has looked up in `library`. Needs CUDA 12.5.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is null, or belongs to another library.
    ///
    /// # Safety
    /// `raw` is null or a live kernel.
    #[doc(alias = "cuKernelGetLibrary")]
    pub unsafe fn borrow_raw(raw: CUkernel, library: &'a Library) -> Result<Self> {
        let raw = Handle::non_null(raw, "kernel")?.get();
        let _active = library.context().enter_relaxed()?;
        // SAFETY: the caller's promise.
        unsafe {
            if query!(cu_kernel_get_library(_, raw))? != library.as_raw() {
                return Err(Error::invalid("the kernel belongs to another library"));
            }
            Self::named_by_driver(raw, library)
        }
    }

    /// The raw handle, which is valid while the library is loaded.
    pub const fn as_raw(&self) -> CUkernel {
        self.raw.get()
    }

    /// Its name in the library.
    #[doc(alias = "cuKernelGetName")]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The library that it belongs to.
    pub const fn library(&self) -> &'a Library {
        self.library
    }

    /// An owned handle, which can be launched and keeps the library loaded.
    #[doc(alias = "cuKernelGetFunction")]
    pub fn function(&self) -> Result<Function> {
        let module = self.library.module()?;
        // SAFETY: the library is loaded, and the result belongs to its module in this context.
        self.ask(|raw, _| unsafe {
            Function::new(query!(cu_kernel_get_function(_, raw))?, &self.name, module)
        })
    }

    /// Its parameters.
    ///
    /// # Errors
    /// [`Error::DriverTooOld`] before CUDA 12.4, unless the library was loaded from PTX.
    #[doc(alias = "cuKernelGetParamInfo")]
    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        let parameters = self.ask(|raw, _| {
            if !available(Export::cu_kernel_get_param_info)
                && let Some(parameters) = self.library.code.signatures.get(&self.name)
            {
                return Ok(parameters);
            }
            // SAFETY: the library is loaded, and both pointers are valid for the writes.
            signature::ask_driver(|index, offset, size| unsafe {
                call!(cu_kernel_get_param_info(raw, index, offset, size))
            })
        });
        parameters.map(Vec::from)
    }

    /// Its use of the resources of the library's device, and its settings there.
    #[doc(alias = "cuKernelGetAttribute")]
    pub fn attributes(&self) -> Result<KernelAttributes> {
        self.ask(|raw, device| {
            // SAFETY: the library is loaded, and the only pointer is the output.
            KernelAttributes::read(|attribute| unsafe {
                query!(cu_kernel_get_attribute(_, attribute, raw, device))
            })
        })
    }

    /// Changes a setting on the library's device. A setting made with [`Function::set_attribute`]
    /// takes precedence.
    #[doc(alias = "cuKernelSetAttribute")]
    pub fn set_attribute(&self, setting: KernelSetting) -> Result<()> {
        self.ask(|raw, device| {
            // SAFETY: the library is loaded.
            setting.apply(|attribute, value| unsafe {
                call!(cu_kernel_set_attribute(attribute, value, raw, device))
            })
        })
    }

    /// Sets the preferred split between L1 cache and shared memory. One set with
    /// [`Function::set_cache_config`] takes precedence.
    #[doc(alias = "cuKernelSetCacheConfig")]
    pub fn set_cache_config(&self, config: CacheConfig) -> Result<()> {
        // SAFETY: the library is loaded.
        self.ask(|raw, device| unsafe {
            call!(cu_kernel_set_cache_config(raw, config.to_raw(), device))
        })
    }

    fn ask<R>(&self, f: impl FnOnce(CUkernel, CUdevice) -> Result<R>) -> Result<R> {
        let context = self.library.context();
        let _active = context.enter_relaxed()?;
        f(self.as_raw(), context.device().as_raw())
    }
}

impl fmt::Debug for LibraryKernel<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LibraryKernel")
            .field("name", &self.name)
            .field("library", self.library)
            .finish_non_exhaustive()
    }
}
