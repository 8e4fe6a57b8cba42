//! Modules: code that is loaded into one context.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUmodule;

use super::code::Code;
use super::image::Image;
use super::signature::Signatures;
use super::{Function, JitOptions, c_string, explained, jit};
use crate::call::Handle;
use crate::context::{Relaxed, Scope};
use crate::{Context, Result};

/// Kernels and globals in one context. A clone is another handle to the same module.
///
/// It stays loaded while a [`Function`] of it, a queued launch or a graph needs it.
#[derive(Clone)]
pub struct Module {
    raw: Handle<CUmodule>,
    pub(super) code: Arc<Code>,
    log: Arc<str>,
}

impl Module {
    /// Compiles PTX for the context's device, and loads it.
    ///
    /// # Errors
    /// [`Error::Compile`](crate::Error::Compile), with the compiler's log.
    #[doc(alias = "cuModuleLoadDataEx")]
    pub fn from_ptx(context: &Arc<Context>, ptx: &str) -> Result<Self> {
        Self::from_ptx_with(context, ptx, &JitOptions::new())
    }

    /// As [`from_ptx`](Self::from_ptx), with settings for the compiler.
    pub fn from_ptx_with(context: &Arc<Context>, ptx: &str, options: &JitOptions) -> Result<Self> {
        // SAFETY: the driver checks PTX by itself.
        unsafe { Self::load(context, &Image::ptx(ptx)?, options) }
    }

    unsafe fn load(context: &Arc<Context>, image: &Image, options: &JitOptions) -> Result<Self> {
        let (_active, _relaxed) = (context.enter()?, Relaxed::new());
        // SAFETY: the context is current, and the caller vouches for the image.
        let (raw, log) = unsafe { jit::load_module(image, options) }?;
        let signatures = Signatures::for_old_driver(image.as_ptx());
        // SAFETY: it runs once, when nothing uses the module.
        let unload = move || unsafe { call!(cu_module_unload(raw.get())) };
        let code = Code::new(context, signatures, Scope::Context, unload);
        let log = log.into();
        Ok(Self { raw, code, log })
    }

    /// The kernel with this name. A C++ kernel that is not `extern "C"` has a mangled name.
    ///
    /// # Errors
    /// [`Status::NotFound`](crate::Status::NotFound).
    #[doc(alias = "cuModuleGetFunction")]
    pub fn function(&self, name: &str) -> Result<Function> {
        let symbol = c_string("the kernel's name", name)?;
        let (_active, _relaxed) = (self.context().enter()?, Relaxed::new());
        // SAFETY: the module is loaded, the name ends in NUL, and the result belongs to the module.
        unsafe {
            let raw = query!(cu_module_get_function(_, self.as_raw(), symbol.as_ptr()))
                .map_err(|error| explained(error, || format!("kernel `{name}`")))?;
            Function::new(raw, name, self.clone())
        }
    }

    /// The compiler's warnings and remarks. Empty if the driver had the code in its cache.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The context that it is loaded into.
    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        self.code.context()
    }

    /// The raw handle, which stays ours.
    pub const fn as_raw(&self) -> CUmodule {
        self.raw.get()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
