//! What the compiler gives.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::Program;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::kernel::{Linker, Module, Signatures};

/// A compiled [`Program`], which can be loaded into any number of contexts.
#[derive(Clone)]
pub struct Compiled {
    pub(super) ptx: String,
    pub(super) cubin: Vec<u8>,
    pub(super) symbols: HashMap<String, String>,
    pub(super) log: String,
}

impl Compiled {
    /// Loads the machine code if it suits the context's device, and otherwise the PTX.
    ///
    /// Machine code also runs on a driver of an earlier minor version than the compiler's.
    pub fn load(&self, context: &Arc<Context>) -> Result<Module> {
        if let Some(cubin) = self.cubin() {
            let signatures = Signatures::for_old_driver(Some(&self.ptx));
            // SAFETY: NVIDIA's compiler wrote it, and nothing could change it since.
            let loaded = unsafe { Module::from_cubin_of(context, cubin, signatures) };
            let status = loaded.as_ref().err().and_then(Error::status);
            if !matches!(status, Some(Status::NoBinaryForGpu | Status::NotSupported)) {
                return loaded;
            }
        }
        Module::from_ptx(context, &self.ptx)
    }

    /// The PTX, for [`Library::from_ptx`](crate::Library::from_ptx) or a cache.
    #[doc(alias = "nvrtcGetPTX")]
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    /// The machine code, unless it was compiled to PTX alone.
    #[doc(alias = "nvrtcGetCUBIN")]
    pub fn cubin(&self) -> Option<&[u8]> {
        (!self.cubin.is_empty()).then_some(&self.cubin)
    }

    /// The compiler's warnings.
    #[doc(alias = "nvrtcGetProgramLog")]
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The mangled name of the kernel or variable that the C++ `expression` refers to, for looking
    /// it up in the module.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless this very text was given to [`Program::instantiate`].
    #[doc(alias = "nvrtcGetLoweredName")]
    pub fn symbol(&self, expression: &str) -> Result<&str> {
        let unknown = || Error::invalid(format!("`{expression}` was not given to `instantiate`"));
        self.symbols
            .get(expression)
            .map(String::as_str)
            .ok_or_else(unknown)
    }
}

/// # Compiling CUDA C++
impl Module {
    /// Compiles CUDA C++ for the context's device and loads it. It may include the toolkit's
    /// headers and `stdint.h`. For options, see [`Program`].
    ///
    /// # Errors
    /// Those of [`Program::compile`], such as [`Error::Compile`] with the compiler's log.
    pub fn compile(context: &Arc<Context>, source: &str) -> Result<Self> {
        Program::new(source)
            .compile(context.device())?
            .load(context)
    }
}

impl<'a> Linker<'a> {
    /// Adds a unit that NVRTC has compiled. Error messages refer to it by `name`.
    pub fn compiled(self, name: &'a str, compiled: &'a Compiled) -> Self {
        self.unit(name, Some(compiled.ptx()), compiled.cubin())
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled")
            .field("ptx_bytes", &self.ptx.len())
            .field("cubin_bytes", &self.cubin.len())
            .finish_non_exhaustive()
    }
}
