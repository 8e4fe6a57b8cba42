//! Finds and opens the driver's shared library.

use std::path::PathBuf;

use libloading::Library;

use crate::LoadAttempt;

#[cfg(windows)]
const SYSTEM_LIBRARIES: &[&str] = &["nvcuda.dll"];

/// The versioned name first: containers and WSL have no other, and the bare one may be a stub.
/// Then the places where WSL and NixOS keep it, off the search path.
#[cfg(not(windows))]
const SYSTEM_LIBRARIES: &[&str] = &[
    "libcuda.so.1",
    "/usr/lib/wsl/lib/libcuda.so.1",
    "/run/opengl-driver/lib/libcuda.so.1",
    "libcuda.so",
];

/// A library that the user named is the only candidate, so that a wrong path is not masked.
pub(crate) fn candidates() -> Vec<PathBuf> {
    match std::env::var_os("CUDA_DRIVER_LIBRARY") {
        Some(path) if !path.is_empty() => vec![path.into()],
        _ => SYSTEM_LIBRARIES.iter().map(PathBuf::from).collect(),
    }
}

/// Opens the first candidate that loads. It stays loaded: function pointers have no lifetime.
///
/// # Safety
/// The initialisers of each candidate must be sound to run.
pub(crate) unsafe fn open_first(
    candidates: Vec<PathBuf>,
) -> Result<(&'static Library, PathBuf), Vec<LoadAttempt>> {
    let mut attempts = Vec::new();
    for path in candidates {
        // SAFETY: the caller vouches for the library.
        match unsafe { Library::new(&path) } {
            Ok(library) => return Ok((Box::leak(Box::new(library)), path)),
            Err(error) => {
                let cause = std::error::Error::source(&error);
                let reason = cause.map_or_else(|| error.to_string(), ToString::to_string);
                attempts.push(LoadAttempt { path, reason });
            }
        }
    }
    Err(attempts)
}
