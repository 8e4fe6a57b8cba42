//! Lets any driver call that runs out of memory try again, after idle memory was given back.
//!
//! Streams, modules, graphs and launches all take device memory, so this is a part of `call!` and
//! not of each wrapper. The allocator, a level above, supplies the means.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use cuda_sys::CUresult;

/// Each call gives more memory back, and returns whether another try could succeed.
pub(crate) type Relief = Box<dyn FnMut() -> bool>;

/// How often any thread has given memory back.
static RELIEFS: AtomicU32 = AtomicU32::new(0);
static START_RELIEF: OnceLock<fn() -> Relief> = OnceLock::new();

thread_local! {
    static IS_RELIEVING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn relieve_with(start: fn() -> Relief) {
    START_RELIEF.get_or_init(|| start);
}

/// What one call has tried so far.
pub(crate) struct Shortage {
    relief: Option<Relief>,
    reliefs_before: u32,
}

impl Shortage {
    /// Comes before the call.
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            relief: None,
            reliefs_before: RELIEFS.load(Ordering::Relaxed),
        }
    }

    /// Whether to repeat the call that returned `status`.
    #[inline]
    pub(crate) fn is_relieved(&mut self, status: CUresult) -> bool {
        #[cfg(debug_assertions)]
        assert!(
            super::sync::order::highest_held() <= Some(super::sync::rank::RECLAIM),
            "the driver was called under a lock that giving memory back takes"
        );
        status == CUresult::CUDA_ERROR_OUT_OF_MEMORY && self.relieve()
    }

    #[cold]
    fn relieve(&mut self) -> bool {
        // The calls that give memory back may fail in the same way.
        if IS_RELIEVING.replace(true) {
            return false;
        }
        if self.relief.is_none() {
            self.relief = START_RELIEF.get().map(|start| start());
        }
        if self.relief.as_mut().is_some_and(|relief| relief()) {
            RELIEFS.fetch_add(1, Ordering::Relaxed);
        }
        IS_RELIEVING.set(false);
        // Another thread may have been quicker, and left nothing to give back.
        let reliefs = RELIEFS.load(Ordering::Relaxed);
        std::mem::replace(&mut self.reliefs_before, reliefs) != reliefs
    }
}
