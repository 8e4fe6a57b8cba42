//! The NVRTC libraries of the process, and how they are called.

use std::ffi::CStr;
use std::sync::OnceLock;

use cuda_sys::{Version, nvrtc::Nvrtc, nvrtc::nvrtcResult};

use crate::base::error::{Error, Result};
use crate::base::process::driver_version;

/// As `call!`, for a function of a [`Compiler`].
macro_rules! nvrtc {
    ($compiler:expr, $accessor:ident($($argument:expr),* $(,)?)) => {
        match $compiler.library.$accessor() {
            Ok(function) => $compiler.check(function($($argument),*)),
            Err(error) => Err($crate::base::error::Error::NoCompiler(error)),
        }
    };
}

/// One version of NVRTC.
pub(super) struct Compiler {
    pub(super) library: Nvrtc,
    /// The compute capabilities that it compiles for, such as 75.
    capabilities: Vec<i32>,
    /// The next older one that is installed, once a device has needed it.
    older: OnceLock<Box<Self>>,
}

impl Compiler {
    /// The newest whose code the driver can run. A failure is not remembered, so the user may
    /// install the library and try again.
    fn preferred() -> Result<&'static Self> {
        static PREFERRED: OnceLock<Compiler> = OnceLock::new();
        if let Some(compiler) = PREFERRED.get() {
            return Ok(compiler);
        }
        let compiler = Self::load(driver_version().ok())?;
        Ok(PREFERRED.get_or_init(|| compiler))
    }

    /// The preferred one, or an older one if the preferred one has dropped this compute capability.
    pub(super) fn for_capability(capability: Option<i32>) -> Result<&'static Self> {
        let mut compiler = Self::preferred()?;
        while let Some(capability) = capability
            && compiler.best_for(capability).is_none()
        {
            compiler = compiler.older(capability)?;
        }
        Ok(compiler)
    }

    fn older(&self, capability: i32) -> Result<&Self> {
        if let Some(older) = self.older.get() {
            return Ok(older);
        }
        let own = self.version()?;
        let found = Self::load(Some(Version::new(own.major().saturating_sub(1), 0)))?;
        if found.version()?.major() < own.major() {
            return Ok(self.older.get_or_init(|| Box::new(found)));
        }
        let (major, minor) = (capability / 10, capability % 10);
        Err(Error::unsupported(format!(
            "compiling for compute capability {major}.{minor} with NVRTC {own} (NVRTC 12 reaches \
             back to 5.0 and 11 to 3.5: install one, or name it in CUDA_NVRTC_LIBRARY)"
        )))
    }

    fn load(limit: Option<Version>) -> Result<Self> {
        let mut compiler = Self {
            library: Nvrtc::load(limit).map_err(Error::NoCompiler)?,
            capabilities: Vec::new(),
            older: OnceLock::new(),
        };
        let mut count = 0;
        // SAFETY: the list has room for as many architectures as the first call gave.
        compiler.capabilities = unsafe {
            nvrtc!(compiler, nvrtc_get_num_supported_archs(&mut count))?;
            let mut known = vec![0; count.unsigned_abs() as usize];
            nvrtc!(compiler, nvrtc_get_supported_archs(known.as_mut_ptr()))?;
            known
        };
        Ok(compiler)
    }

    pub(super) fn version(&self) -> Result<Version> {
        self.library.version().map_err(Error::NoCompiler)
    }

    /// The newest compute capability that it knows, of those whose PTX runs on `capability`.
    pub(super) fn best_for(&self, capability: i32) -> Option<i32> {
        let known = self.capabilities.iter().copied();
        known.filter(|&known| known <= capability).max()
    }

    pub(super) fn check(&self, result: nvrtcResult) -> Result<()> {
        if result == nvrtcResult::NVRTC_SUCCESS {
            return Ok(());
        }
        let describe = self.library.nvrtc_get_error_string();
        // SAFETY: it gives a static string for any value.
        let log = unsafe { CStr::from_ptr(describe.map_err(Error::NoCompiler)?(result)) };
        let log = log.to_string_lossy().into_owned();
        Err(Error::Compile { status: None, log })
    }
}

/// Loads the compiler if necessary, and returns its CUDA version. For a GPU that is too old for
/// this compiler, an older one is used if it is installed.
///
/// # Errors
/// [`Error::NoCompiler`].
#[doc(alias = "nvrtcVersion")]
pub fn version() -> Result<Version> {
    Compiler::preferred()?.version()
}
