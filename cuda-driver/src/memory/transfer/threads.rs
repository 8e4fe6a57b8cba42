//! How many threads a copy may use.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::cores;
use crate::base::error::{Error, Result};

/// More would only compete for the host's memory.
const MOST_THREADS: usize = 15;

/// Zero until it is set or first read.
static THREADS: AtomicUsize = AtomicUsize::new(0);

/// How many threads work on one large copy to or from the host, including the calling thread.
/// Unless it is [set](set_transfer_threads), it is the number of cores that the process may use, up
/// to 15.
pub fn transfer_threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        let default = cores::count().min(MOST_THREADS);
        let _ = THREADS.compare_exchange(0, default, Ordering::Relaxed, Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

/// Sets [`transfer_threads`] for the process. With 1, no thread is started, and the driver copies
/// slices by itself.
///
/// # Errors
/// [`Error::InvalidArgument`] unless `threads` is from 1 to 15.
pub fn set_transfer_threads(threads: usize) -> Result<()> {
    if !(1..=MOST_THREADS).contains(&threads) {
        return Err(Error::invalid(format!(
            "a transfer can use 1 to {MOST_THREADS} threads, not {threads}"
        )));
    }
    THREADS.store(threads, Ordering::Relaxed);
    Ok(())
}
