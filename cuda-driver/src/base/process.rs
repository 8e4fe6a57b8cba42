//! What holds for the whole process: starting the driver, and forks.

use std::sync::atomic::{AtomicBool, Ordering};

use cuda_sys::{Driver, Version};

use crate::base::error::{Error, Result};
use crate::base::user_code::is_in_callback;

const OLDEST_DRIVER: Version = Version::new(11, 4);

static STARTED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);

/// The newest CUDA version that the driver supports.
///
/// # Errors
/// [`Error::NoDriver`] or [`Error::StubDriver`].
#[doc(alias = "cuDriverGetVersion")]
pub fn driver_version() -> Result<Version> {
    ensure_callable()?;
    // Not through `call!`, whose error for a missing export asks for the version.
    let function = Driver::global().and_then(Driver::cu_driver_get_version);
    let function = function.map_err(Error::NoDriver)?;
    let mut version = 0;
    // SAFETY: the pointer is valid for the write.
    let status = unsafe { function(&mut version) };
    crate::base::call::check(cuda_sys::Export::cu_driver_get_version, status)?;
    Ok(Version::from_raw(version.unsigned_abs()))
}

/// Loads and initialises the driver, once.
pub(crate) fn start() -> Result<()> {
    ensure_callable()?;
    if STARTED.load(Ordering::Acquire) {
        return Ok(());
    }
    if driver_version()? < OLDEST_DRIVER {
        return Err(Error::too_old("this library", OLDEST_DRIVER));
    }
    // SAFETY: takes no pointers, and may be called any number of times.
    unsafe { call!(cu_init(0)) }?;
    watch_for_forks();
    STARTED.store(true, Ordering::Release);
    Ok(())
}

#[cfg(unix)]
fn watch_for_forks() {
    extern "C" fn in_child() {
        FORKED.store(true, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
fn watch_for_forks() {}

/// Windows runs the main thread's thread-local destructors after it has ended all other threads, and
/// perhaps after the driver has shut down. A call could then hang on a lock, or crash.
#[cfg(windows)]
fn is_exiting() -> bool {
    use std::ffi::{c_char, c_void};
    use std::sync::LazyLock;

    type Ask = extern "system" fn() -> u8;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleA(name: *const c_char) -> *mut c_void;
        fn GetProcAddress(module: *mut c_void, name: *const c_char) -> Option<Ask>;
    }
    // SAFETY: every process has ntdll loaded for good, and the function has this signature.
    static ASK: LazyLock<Option<Ask>> = LazyLock::new(|| unsafe {
        let ntdll = GetModuleHandleA(c"ntdll.dll".as_ptr());
        GetProcAddress(ntdll, c"RtlDllShutdownInProgress".as_ptr())
    });
    ASK.is_some_and(|ask| ask() != 0)
}

/// Elsewhere those destructors run before the driver's exit handlers, with all threads alive.
#[cfg(not(windows))]
const fn is_exiting() -> bool {
    false
}

/// Comes before every lock and driver call: in a forked child, a lock may be held for ever.
#[inline]
pub(crate) fn ensure_callable() -> Result<()> {
    if is_forked() {
        Err(Error::Forked)
    } else if is_in_callback() {
        Err(Error::InCallback)
    } else {
        Ok(())
    }
}

/// Whether the process has lost its other threads and its driver, so that drops must do nothing.
/// An exit on Windows leaves it in the same state as a fork.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed) || is_exiting()
}
