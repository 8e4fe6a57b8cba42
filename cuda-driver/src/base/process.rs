//! What holds for the whole process: starting the driver, forks, and host callbacks.

use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use cuda_sys::{Driver, Version};

use crate::base::error::{Error, Result};
use crate::base::sync::lock;

const OLDEST_DRIVER: Version = Version::new(11, 4);

static STARTED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);
static POSTPONED: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());
static ANY_POSTPONED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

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
    } else if IN_CALLBACK.get() {
        Err(Error::InCallback)
    } else {
        Ok(())
    }
}

#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Runs user code on a thread of the driver, where CUDA calls and unwinding are forbidden.
pub(crate) fn run_callback(callback: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    contain_panic("a host callback", callback);
    IN_CALLBACK.set(outer);
}

/// Runs code that may reach the user's, from a call that has nothing to do with it. Unwinding
/// through a queue of releases would drop the others without waiting for their work.
pub(crate) fn contain_panic<R>(what: &str, body: impl FnOnce() -> R) -> Option<R> {
    catch_unwind(AssertUnwindSafe(body))
        .map_err(|payload| {
            // Dropping the payload could panic again.
            mem::forget(payload);
            log::error!("{what} panicked");
        })
        .ok()
}

/// Runs the body of a `Drop`: now, later if this is a host callback, never in a forked child.
pub(crate) fn run_drop(body: impl FnOnce() + Send + 'static) {
    match ensure_callable() {
        Ok(()) => body(),
        Err(Error::InCallback) => {
            lock(&POSTPONED).push(Box::new(body));
            ANY_POSTPONED.store(true, Ordering::Release);
        }
        Err(_) => mem::forget(body),
    }
}

/// Runs the drops that host callbacks left behind.
pub(crate) fn run_postponed_drops() {
    if ANY_POSTPONED.load(Ordering::Relaxed) && ANY_POSTPONED.swap(false, Ordering::Acquire) {
        let bodies = mem::take(&mut *lock(&POSTPONED));
        for body in bodies {
            contain_panic("a drop that a host callback left behind", body);
        }
    }
}
