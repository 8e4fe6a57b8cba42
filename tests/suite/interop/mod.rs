//! Other libraries' memory and streams.

mod cudarc;
mod dlpack_borrow;
mod dlpack_capture;
mod dlpack_export;
mod dlpack_import;
mod foreign;
mod lending;
mod ndarray;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts how often its [`Release`]s have been dropped.
#[derive(Default)]
struct Releases(Arc<AtomicUsize>);

struct Release(Arc<AtomicUsize>);

impl Releases {
    fn owner(&self) -> Release {
        Release(self.0.clone())
    }

    fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}
