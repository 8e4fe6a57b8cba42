//! The driver's compiler, which turns PTX into machine code when it is loaded.

use std::ffi::{CStr, c_void};
use std::ptr;

use cuda_sys::{CUjit_cacheMode, CUjit_option, CUmodule};

use super::image::Image;
use super::signature::ptx_version;
use crate::base::call::Handle;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::process::driver_version;
use crate::base::status::Status;

const LOG_BYTES: usize = 64 << 10;

/// Where loads from global memory are cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LoadCaching {
    /// In L1 and L2.
    AllLevels,
    /// In L2 alone.
    L2Only,
}

/// Settings for the driver's PTX compiler. What is not set keeps the driver's default.
///
/// ```
/// let options = cuda_driver::JitOptions::new().max_registers(32).line_info(true);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct JitOptions(Vec<(CUjit_option, usize)>);

impl JitOptions {
    /// The driver's defaults.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// The most registers that a thread may use.
    pub fn max_registers(self, registers: u32) -> Self {
        self.set(CUjit_option::CU_JIT_MAX_REGISTERS, registers as usize)
    }

    /// Uses few enough registers for a block of this many threads to run.
    pub fn min_threads_per_block(self, threads: u32) -> Self {
        self.set(CUjit_option::CU_JIT_THREADS_PER_BLOCK, threads as usize)
    }

    /// Sets the optimization level, from 0 to 4. The default is 4, and a higher number counts as 4.
    pub fn optimization_level(self, level: u8) -> Self {
        self.set(CUjit_option::CU_JIT_OPTIMIZATION_LEVEL, level.min(4).into())
    }

    /// Generates what a debugger needs.
    pub fn debug_info(self, on: bool) -> Self {
        self.set(CUjit_option::CU_JIT_GENERATE_DEBUG_INFO, on.into())
    }

    /// Generates line numbers, for profilers and compute-sanitizer.
    pub fn line_info(self, on: bool) -> Self {
        self.set(CUjit_option::CU_JIT_GENERATE_LINE_INFO, on.into())
    }

    /// Adds each kernel's use of registers and memory to the [log](crate::Module::log).
    pub fn verbose(self, on: bool) -> Self {
        self.set(CUjit_option::CU_JIT_LOG_VERBOSE, on.into())
    }

    /// Where loads from global memory are cached.
    pub fn load_caching(self, caching: LoadCaching) -> Self {
        let mode = match caching {
            LoadCaching::AllLevels => CUjit_cacheMode::CU_JIT_CACHE_OPTION_CA,
            LoadCaching::L2Only => CUjit_cacheMode::CU_JIT_CACHE_OPTION_CG,
        };
        self.set(CUjit_option::CU_JIT_CACHE_MODE, mode.0 as usize)
    }

    fn set(mut self, option: CUjit_option, value: usize) -> Self {
        self.0.retain(|&(other, _)| other != option);
        self.0.push((option, value));
        self
    }

    /// The driver takes each number in the place of a pointer.
    pub(super) fn to_raw(&self) -> (Vec<CUjit_option>, Vec<*mut c_void>) {
        let raw = |&(option, value)| (option, ptr::without_provenance_mut(value));
        self.0.iter().map(raw).unzip()
    }
}

/// Options as the driver takes them, with room for the compiler's two logs.
pub(super) struct LoggedOptions {
    names: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
    errors: Vec<u8>,
    remarks: Vec<u8>,
}

impl LoggedOptions {
    pub(super) fn new(options: &JitOptions) -> Self {
        let mut errors = vec![0u8; LOG_BYTES];
        let mut remarks = vec![0u8; LOG_BYTES];
        let (mut names, mut values) = options.to_raw();
        names.extend([
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            CUjit_option::CU_JIT_INFO_LOG_BUFFER,
            CUjit_option::CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES,
        ]);
        for log in [&mut errors, &mut remarks] {
            let room = ptr::without_provenance_mut(LOG_BYTES - 1);
            values.extend([log.as_mut_ptr().cast(), room]);
        }
        Self {
            names,
            values,
            errors,
            remarks,
        }
    }

    /// The count and the two arrays, which are valid while this lives.
    pub(super) fn arguments(&mut self) -> (u32, *mut CUjit_option, *mut *mut c_void) {
        (
            self.names.len() as u32,
            self.names.as_mut_ptr(),
            self.values.as_mut_ptr(),
        )
    }

    pub(super) fn remarks(&self) -> String {
        text(&self.remarks)
    }

    /// Adds the log to the error of a call that was given these options, and perhaps this PTX.
    pub(super) fn explain(&self, error: Error, ptx: Option<&str>) -> Error {
        with_log(error, ptx, text(&self.errors))
    }
}

/// Loads a module, and returns it with the compiler's remarks.
///
/// # Safety
/// A context is current, and a binary image is well formed.
pub(super) unsafe fn load_module(
    image: &Image,
    options: &JitOptions,
) -> Result<(Handle<CUmodule>, String)> {
    let mut options = LoggedOptions::new(options);
    let (count, names, values) = options.arguments();
    let data = image.as_ptr();
    // SAFETY: the caller's promise; the arrays and the logs have the sizes that are passed.
    match unsafe { query!(cu_module_load_data_ex(_, data, count, names, values)) } {
        Ok(raw) => Ok((Handle::non_null(raw, "module")?, options.remarks())),
        Err(error) => Err(options.explain(error, image.as_ptx())),
    }
}

/// Adds the log to the error of a load that had no log buffers, by compiling again. A library cannot
/// be given any, since it may compile, and write to them, at any later time.
///
/// # Safety
/// As [`load_module`].
pub(super) unsafe fn with_log_of_retry(error: Error, image: &Image, options: &JitOptions) -> Error {
    if !matches!(error, Error::Driver { .. }) {
        return error;
    }
    // SAFETY: the caller's promise, and nothing has seen the module that is unloaded.
    unsafe {
        match load_module(image, options) {
            Err(explained @ Error::Compile { .. }) => return explained,
            Err(_) => {}
            Ok((module, _)) => log_drop_failure("a module", call!(cu_module_unload(module.get()))),
        }
    }
    error
}

fn text(log: &[u8]) -> String {
    let log = CStr::from_bytes_until_nul(log).unwrap_or_default();
    log.to_string_lossy().trim().to_owned()
}

fn with_log(error: Error, ptx: Option<&str>, mut log: String) -> Error {
    let status = error.status();
    match status {
        Some(Status::UnsupportedPtxVersion) => {
            let isa = ptx.and_then(ptx_version);
            let isa = isa.map_or(String::new(), |version| format!(" (ISA {version})"));
            let driver = driver_version().map_or(String::new(), |cuda| format!(" (CUDA {cuda})"));
            log = format!(
                "the PTX{isa} is newer than the driver{driver}; update the driver, or compile with an older toolkit\n{log}"
            );
        }
        Some(Status::NoBinaryForGpu) => {
            log = format!("the image has no code for this device's architecture\n{log}");
        }
        Some(Status::InvalidPtx | Status::InvalidImage) if log.is_empty() => {
            log = "the driver does not recognise this as code".to_owned();
        }
        _ if log.is_empty() || !matches!(error, Error::Driver { .. }) => return error,
        _ => {}
    }
    log.truncate(log.trim_end().len());
    Error::Compile { status, log }
}
