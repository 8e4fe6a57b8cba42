//! Chooses between the GPU and the emulator.

use std::fmt;

use cuda_tensor::driver::sys::{CUresult, Driver, LoaderError};
use cuda_tensor::driver::{Device, Status, driver_version};

use crate::Result;

pub(crate) enum Backend {
    Gpu { description: String },
    Emulator { reason: String },
}

impl Backend {
    pub(crate) fn start() -> Result<Self> {
        if let Some(reason) = why_no_gpu()? {
            cuda_emulator::install()?;
            return Ok(Self::Emulator { reason });
        }
        let (name, version) = (Device::new(0)?.name()?, driver_version()?);
        if name.to_lowercase().contains("emulat") {
            let reason = "CUDA_DRIVER_LIBRARY names the emulator".into();
            return Ok(Self::Emulator { reason });
        }
        let description = format!("{name} (CUDA {version})");
        Ok(Self::Gpu { description })
    }

    pub(crate) fn is_gpu(&self) -> bool {
        matches!(self, Self::Gpu { .. })
    }
}

/// Asks a driver of its own, because the process's driver cannot be replaced once it is loaded.
fn why_no_gpu() -> Result<Option<String>> {
    let driver = match Driver::load() {
        Ok(driver) => driver,
        // A library that the user named must load.
        Err(LoaderError::LibraryNotFound { .. }) if !is_driver_named() => {
            return Ok(Some("no CUDA driver is installed".into()));
        }
        Err(error) => return Err(error.into()),
    };
    // SAFETY: the function takes no pointers, and may be called any number of times.
    Ok(match unsafe { driver.cu_init()?(0) } {
        CUresult::CUDA_SUCCESS => None,
        status => Some(format!("the driver answers {}", Status::from_raw(status))),
    })
}

fn is_driver_named() -> bool {
    std::env::var_os("CUDA_DRIVER_LIBRARY").is_some_and(|path| !path.is_empty())
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu { description } => write!(f, "Device 0: {description}"),
            Self::Emulator { reason } => write!(f, "No GPU ({reason}): running on the emulator."),
        }
    }
}
