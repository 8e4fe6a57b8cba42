//! The process's one NVRTC, and how it is called.

use std::ffi::CStr;
use std::sync::OnceLock;

use cuda_sys::{Version, nvrtc::Nvrtc, nvrtc::nvrtcResult};

use crate::base::error::{Error, Result};
use crate::base::process::driver_version;
use crate::device::Device;

/// As `call!`, for a function of NVRTC.
macro_rules! nvrtc {
    ($accessor:ident($($argument:expr),* $(,)?)) => {
        match $crate::nvrtc::compiler::library()
            .and_then(|library| library.$accessor().map_err($crate::base::error::Error::NoCompiler))
        {
            Ok(function) => $crate::nvrtc::compiler::check(function($($argument),*)),
            Err(error) => Err(error),
        }
    };
}

/// A failure is not remembered, so the user may install the library and try again.
pub(super) fn library() -> Result<&'static Nvrtc> {
    static LIBRARY: OnceLock<Nvrtc> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    let library = Nvrtc::load(driver_version().ok()).map_err(Error::NoCompiler)?;
    Ok(LIBRARY.get_or_init(|| library))
}

pub(super) fn check(result: nvrtcResult) -> Result<()> {
    if result == nvrtcResult::NVRTC_SUCCESS {
        return Ok(());
    }
    let describe = library()?
        .nvrtc_get_error_string()
        .map_err(Error::NoCompiler)?;
    // SAFETY: it gives a static string for any value.
    let log = unsafe { CStr::from_ptr(describe(result)) }
        .to_string_lossy()
        .into_owned();
    Err(Error::Compile { status: None, log })
}

/// The CUDA version of the compiler, which this loads.
///
/// # Errors
/// [`Error::NoCompiler`].
#[doc(alias = "nvrtcVersion")]
pub fn version() -> Result<Version> {
    library()?.version().map_err(Error::NoCompiler)
}

/// The device's own architecture. For a device that is newer than the compiler, it is the newest
/// PTX that the compiler knows, which the driver then compiles.
pub(super) fn architecture_for(device: Device) -> Result<String> {
    let (major, minor) = device.compute_capability()?;
    let own = (major * 10 + minor) as i32;
    let mut count = 0;
    // SAFETY: the list has room for as many architectures as the first call gave.
    let known = unsafe {
        nvrtc!(nvrtc_get_num_supported_archs(&mut count))?;
        let mut known = vec![0; count.unsigned_abs() as usize];
        nvrtc!(nvrtc_get_supported_archs(known.as_mut_ptr()))?;
        known
    };
    match known.into_iter().filter(|&known| known <= own).max() {
        Some(best) if best == own => Ok(format!("sm_{own}")),
        Some(best) => Ok(format!("compute_{best}")),
        None => Err(Error::unsupported(format!(
            "compiling for compute capability {major}.{minor} with NVRTC {}",
            version()?
        ))),
    }
}
