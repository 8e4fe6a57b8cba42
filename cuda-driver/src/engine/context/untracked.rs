//! Memory on which another library may have queued work, on streams that we do not know.
//!
//! Only a wait for the whole context shows that such work is over. So the memory is collected, and
//! released in batches behind a wait that captures survive.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Active, Cleanup, Context};
use crate::base::error::log_drop_failure;
use crate::base::sync::{Mutex, into_inner, lock, rank};
use crate::engine::resource::{Backing, Remains};

/// Beyond this, the next allocation or export waits for the device.
const MOST_BYTES: usize = 128 << 20;
/// A block counts as at least this much, which bounds their number too.
const LEAST_BYTES_OF_A_BLOCK: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Untracked {
    waiting: Mutex<Vec<Remains>, { rank::LEAF }>,
    bytes: AtomicUsize,
}

impl Untracked {
    fn take(&self) -> Vec<Remains> {
        let mut waiting = lock(&self.waiting);
        self.bytes.store(0, Ordering::Relaxed);
        mem::take(&mut waiting)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) == 0
    }

    /// For the end of the context, which frees the blocks of its pools by itself.
    pub(super) fn take_cleanups(&self) -> impl Iterator<Item = Cleanup> + use<> {
        let cleanup = |remains: Remains| match remains.backing {
            Backing::Cleanup(cleanup) => Some(into_inner(cleanup)),
            _ => None,
        };
        self.take().into_iter().filter_map(cleanup)
    }
}

impl Context {
    pub(crate) fn release_after_all_work(&self, remains: Remains, bytes: usize) {
        let untracked = &self.cleanups.untracked;
        let mut waiting = lock(&untracked.waiting);
        waiting.push(remains);
        let bytes = bytes.max(LEAST_BYTES_OF_A_BLOCK);
        untracked.bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Releases the batch if it has grown too large. Allocations and exports call this, since only
    /// they can bring more memory into it.
    #[inline]
    pub(crate) fn bound_untracked(&self, active: &Active<'_>) {
        if self.cleanups.untracked.bytes.load(Ordering::Relaxed) > MOST_BYTES {
            self.release_untracked(active);
        }
    }

    /// Waits for the device, if there is anything to release.
    pub(crate) fn release_untracked(&self, active: &Active<'_>) {
        if self.cleanups.untracked.is_empty() {
            return;
        }
        let _relaxed = active.relax();
        let bytes = self.cleanups.untracked.bytes.load(Ordering::Relaxed);
        let batch = self.cleanups.untracked.take();
        let waited = self.wait_beside_captures(active);
        let share = bytes / batch.len().max(1);
        for remains in batch {
            match waited {
                Ok(()) => log_drop_failure("exported memory", remains.release(self, active)),
                Err(_) => self.release_after_all_work(remains, share),
            }
        }
        log_drop_failure("exported memory", waited);
    }
}
