//! Bindings to NVRTC, which compiles CUDA C++ at run time.
//!
//! NVRTC is a library of its own, separate from the driver. Load it with [`Nvrtc::load`]. As with
//! [`Driver`](crate::Driver), each C function has a method that returns a pointer to it:
//! [`Nvrtc::nvrtc_create_program`] returns `nvrtcCreateProgram`.

#[allow(missing_debug_implementations, missing_docs, nonstandard_style)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated;
mod search;

use std::env;
use std::path::{Path, PathBuf};

use libloading::Library;

use crate::library::open_first;
use crate::{LoaderError, Version};

pub use generated::*;

/// A loaded NVRTC. Its library stays loaded for the rest of the process.
#[derive(Debug)]
pub struct Nvrtc {
    library: &'static Library,
    path: PathBuf,
}

/// # Loading the compiler
impl Nvrtc {
    /// Loads the library that `CUDA_NVRTC_LIBRARY` names. Without that, it looks on the system's
    /// search path, then below `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`, and then for its wheel
    /// below `VIRTUAL_ENV`, `CONDA_PREFIX`, `~/.local` and `/usr/local`.
    ///
    /// Given a `driver`, it prefers the newest compiler whose code that driver can run.
    ///
    /// # Errors
    /// [`LoaderError::CompilerNotFound`].
    pub fn load(driver: Option<Version>) -> Result<Self, LoaderError> {
        let candidates = match env::var_os("CUDA_NVRTC_LIBRARY") {
            Some(path) if !path.is_empty() => vec![path.into()],
            _ => search::libraries(driver),
        };
        // SAFETY: these are NVIDIA's library, or the one that the user named in its place.
        unsafe { Self::open(candidates) }
    }

    /// Loads the library at `path`.
    ///
    /// # Errors
    /// [`LoaderError::CompilerNotFound`].
    ///
    /// # Safety
    /// The file, if there is one, is an NVRTC library.
    pub unsafe fn from_path(path: impl Into<PathBuf>) -> Result<Self, LoaderError> {
        // SAFETY: the caller's promise.
        unsafe { Self::open(vec![path.into()]) }
    }

    /// The name or path that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folders with the toolkit's headers, such as `cuda_fp16.h`: those beside the library, or
    /// else the first in the places where [`load`](Self::load) looks. Empty if there are none.
    pub fn include_folders(&self) -> Vec<PathBuf> {
        let function = self.nvrtc_version().ok();
        let file = function.and_then(|function| search::file_of(function as *const _));
        search::headers(file.as_deref().unwrap_or(&self.path))
    }

    /// The CUDA version that it belongs to.
    ///
    /// # Errors
    /// [`LoaderError::MissingCompilerExport`] if the library is not NVRTC.
    pub fn version(&self) -> Result<Version, LoaderError> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are valid for the writes, and then the call cannot fail.
        unsafe { self.nvrtc_version()?(&mut major, &mut minor) };
        Ok(Version::new(major as u32, minor as u32))
    }

    /// # Safety
    /// Each candidate that can be loaded is NVRTC.
    unsafe fn open(candidates: Vec<PathBuf>) -> Result<Self, LoaderError> {
        // SAFETY: the caller vouches for the candidates.
        let opened = unsafe { open_first(candidates) };
        let (library, path) =
            opened.map_err(|attempts| LoaderError::CompilerNotFound { attempts })?;
        let nvrtc = Self { library, path };
        // NVRTC opens this by name, which off the search path works only if it is loaded already.
        let version = nvrtc.version()?;
        let (major, minor) = (version.major(), version.minor());
        let builtins = if cfg!(windows) {
            format!("nvrtc-builtins64_{major}{minor}.dll")
        } else {
            format!("libnvrtc-builtins.so.{major}.{minor}")
        };
        // SAFETY: it is a part of that NVRTC. If it is not there, compiling says so.
        drop(unsafe { open_first(vec![nvrtc.path.with_file_name(builtins)]) });
        Ok(nvrtc)
    }

    /// # Safety
    /// `F` is the type of the export.
    unsafe fn function<F: Copy>(&self, export: &'static str) -> Result<F, LoaderError> {
        // SAFETY: the caller's promise, and the library is never unloaded.
        match unsafe { self.library.get::<F>(export.as_bytes()) } {
            Ok(function) => Ok(*function),
            Err(_) => Err(LoaderError::MissingCompilerExport(export)),
        }
    }
}
