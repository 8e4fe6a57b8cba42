//! Code on the device: modules, libraries, their kernels and globals, and launches.

mod argument;
mod arguments;
mod code;
mod config;
mod function;
mod image;
mod jit;
mod launch;
mod limits;
mod module;
mod signature;

#[allow(unused_imports, reason = "for buffer types in other modules")]
pub(crate) use argument::buffer_argument;

pub use argument::{Argument, AsArgument};
pub use arguments::Arguments;
pub use config::{Dim3, LaunchConfig};
pub use function::Function;
pub use jit::{JitOptions, LoadCaching};
pub use module::Module;
pub use signature::Parameter;

use std::ffi::CString;

use crate::{Error, Result};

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
