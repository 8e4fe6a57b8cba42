use std::fmt;
use std::path::PathBuf;

use crate::Export;

/// Why a driver, or one of its functions, could not be loaded.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoaderError {
    /// No library could be opened.
    #[error(
        "no CUDA driver could be loaded; install NVIDIA's driver, or set CUDA_DRIVER_LIBRARY to its library's path. To test without a GPU, call `cuda_emulator::install()` first. Tried {}",
        .attempts.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    )]
    #[non_exhaustive]
    LibraryNotFound {
        /// What was tried, in order.
        attempts: Vec<LoadAttempt>,
    },
    /// The library lacks this function, because it is too old or is a partial stand-in for the
    /// driver.
    #[error("the CUDA driver does not export {0}, which needs CUDA {since} or later", since = .0.since())]
    MissingExport(Export),
    /// No library of the run-time compiler could be opened.
    #[error(
        "NVRTC could not be loaded ({}); install it from the CUDA toolkit or the nvidia-cuda-nvrtc wheel, or set CUDA_NVRTC_LIBRARY to its library's path",
        .attempts.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
    )]
    #[non_exhaustive]
    CompilerNotFound {
        /// What was tried, in order.
        attempts: Vec<LoadAttempt>,
    },
    /// The run-time compiler's library lacks this function.
    #[error("this NVRTC does not export {0}; install a newer one")]
    MissingCompilerExport(&'static str),
    /// The process already has its driver, which never changes.
    #[error("another CUDA driver is already loaded ({origin})")]
    #[non_exhaustive]
    AlreadyInstalled {
        /// The [`origin`](crate::Driver::origin) of that driver.
        origin: String,
    },
}

/// Shows the message, because this is what `main` and `unwrap` print.
impl fmt::Debug for LoaderError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A library that could not be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadAttempt {
    /// The name or path given to the system's loader.
    pub path: PathBuf,
    /// The loader's explanation.
    pub reason: String,
}

impl fmt::Display for LoadAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display().to_string();
        let reason = self.reason.strip_prefix(&format!("{path}: "));
        write!(f, "{path}: {}", reason.unwrap_or(&self.reason))
    }
}
