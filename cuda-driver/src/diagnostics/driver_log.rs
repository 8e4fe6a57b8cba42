//! The driver's own account of failed calls.

use std::ffi::{c_char, c_void};
use std::path::Path;
use std::{fmt, ptr, slice};

use cuda_sys::{CUlogIterator, CUlogLevel, CUlogsCallbackHandle};

use super::c_path;
use crate::base::call::Handle;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::explanation::{dump, text};
use crate::base::process;
use crate::base::user_code;

/// A read position in the driver's log. Needs CUDA 12.9.
///
/// The log explains the last hundred or so failures of all threads and libraries in the process.
/// You need it mainly for other libraries, because an [`Error::Driver`] already includes the lines
/// about its own call. Reading the log does not start the driver, so it can also explain a failed
/// start.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::diagnostics::DriverLog;
///
/// let mut log = DriverLog::from_now()?;
/// // Call a library that hides the driver's errors.
/// for line in log.read()?.lines() {
///     eprintln!("{line}");
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct DriverLog(CUlogIterator);

impl DriverLog {
    /// Starts at the first message. If messages have been lost, a line says so.
    pub fn from_start() -> Self {
        Self(0)
    }

    /// Starts after the messages that exist now.
    #[doc(alias = "cuLogsCurrent")]
    pub fn from_now() -> Result<Self> {
        process::ensure_callable()?;
        // SAFETY: the only pointer is the output.
        unsafe { query!(cu_logs_current(_, 0)) }.map(Self)
    }

    /// Returns the messages from this position on, one on each line, and moves past them.
    #[doc(alias = "cuLogsDumpToMemory")]
    pub fn read(&mut self) -> Result<String> {
        process::ensure_callable()?;
        // SAFETY: `dump` gives a buffer that is large enough, and the other pointers are valid.
        dump(|buffer, size| unsafe { call!(cu_logs_dump_to_memory(&mut self.0, buffer, size, 0)) })
    }

    /// Writes the messages from this position on to a file, and moves past them.
    ///
    /// # Errors
    /// [`Error::Io`] if the file cannot be opened for writing; then the position stays.
    #[doc(alias = "cuLogsDumpToFile")]
    pub fn write_to(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let name = c_path(path)?;
        // Fails on an older driver before a file is made.
        Self::from_now()?;
        // The driver does not say what is wrong with a path.
        let opened = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path);
        let _file = opened.map_err(|error| Error::Io {
            path: Some(path.to_owned()),
            error,
        })?;
        // SAFETY: the path ends in NUL, and the other pointer is valid.
        unsafe { call!(cu_logs_dump_to_file(&mut self.0, name.as_ptr(), 0)) }
    }
}

/// While it lives, the driver's messages go to the `log` crate as errors and warnings, with the
/// target `cuda`. It needs CUDA 12.9.
///
/// The messages include failures that a library expects and handles. The logger runs inside the
/// failing call, where calls into this crate return [`Error::InCallback`].
#[must_use = "forwarding ends when this drops"]
pub struct LogForwarder(Handle<CUlogsCallbackHandle>);

impl LogForwarder {
    /// Starts forwarding. Each forwarder logs each message once.
    #[doc(alias("cuLogsRegisterCallback", "cuLogsUnregisterCallback"))]
    pub fn start() -> Result<Self> {
        process::ensure_callable()?;
        let (data, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the callback uses no data, and the pointer is valid for the write.
        unsafe { call!(cu_logs_register_callback(Some(forward), data, &mut handle)) }?;
        Ok(Self(Handle::new(handle)))
    }
}

/// # Safety
/// `message` is null, or holds `len` bytes.
unsafe extern "C" fn forward(_: *mut c_void, level: CUlogLevel, message: *mut c_char, len: usize) {
    if message.is_null() {
        return;
    }
    // SAFETY: the driver passes `len` bytes, which last for this call.
    let message = unsafe { slice::from_raw_parts(message.cast(), len) };
    let level = match level {
        CUlogLevel::CU_LOG_LEVEL_ERROR => log::Level::Error,
        _ => log::Level::Warn,
    };
    user_code::run_callback(|| log::log!(target: "cuda", level, "{}", text(message).trim_end()));
}

impl Drop for LogForwarder {
    fn drop(&mut self) {
        let handle = self.0;
        user_code::run_drop(move || {
            // SAFETY: the callback is registered, and this runs once.
            let unregistered = unsafe { call!(cu_logs_unregister_callback(handle.get())) };
            log_drop_failure("the log's callback", unregistered);
        });
    }
}

impl fmt::Debug for LogForwarder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogForwarder").finish_non_exhaustive()
    }
}
