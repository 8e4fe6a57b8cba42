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

#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}
