//! Code on the device: modules, libraries, their kernels and globals, and launches.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod module;

mod function;

mod argument;
mod arguments;
mod attributes;
mod check;
mod code;
mod config;
mod extents;
mod global;
mod image;
mod jit;
mod launch;
mod launch_attribute;
mod library;
mod library_kernel;
mod limits;
mod link;
mod occupancy;
mod signature;
mod static_module;
mod unknown_name;

pub(crate) use argument::buffer_argument;

pub use argument::{Argument, AsArgument};
pub use arguments::Arguments;
pub use attributes::{ClusterScheduling, KernelAttributes, KernelSetting};
pub use config::{Dim3, LaunchConfig};
pub use function::Function;
pub use global::{Global, LibraryGlobal};
pub use jit::{JitOptions, LoadCaching};
pub use launch_attribute::LaunchAttribute;
pub use library::Library;
pub use library_kernel::LibraryKernel;
pub use link::{Linked, Linker};
pub use module::{LoadingMode, Module};
pub use occupancy::{BlockSize, OccupancyFlags};
pub use signature::Parameter;
#[cfg(feature = "nvrtc")]
pub(crate) use signature::Signatures;

use std::ffi::{CStr, CString, c_char};

use crate::base::error::{Error, Result};

/// Refuses a NUL inside, at which C would cut the text short.
pub(crate) fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let position = error.nul_position();
        Error::invalid(format!("{what} has a NUL at byte {position}"))
    })
}

/// Adds to a driver's error what the driver does not say.
fn explained(mut error: Error, explanation: impl FnOnce() -> String) -> Error {
    if let Error::Driver { detail, .. } = &mut error {
        *detail = Some(explanation().into());
    }
    error
}

/// # Safety
/// `name` is null, or ends in NUL.
unsafe fn driver_name(name: *const c_char) -> Result<String> {
    if name.is_null() {
        return Err(Error::invalid("the driver gave a null name"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(name) }
        .to_string_lossy()
        .into_owned())
}
