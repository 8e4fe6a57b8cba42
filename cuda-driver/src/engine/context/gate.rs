//! Counts what is using a context, so that it ends only when nothing is.

use std::sync::atomic::Ordering;

// These do not come straight from `std`, so that the loom test can substitute its own types.
use crate::base::error::{Error, Result};
use crate::base::sync::{AtomicBool, AtomicUsize, Mutex, MutexGuard, lock, wait_for_unlock};

/// Set in the count while a reset is being decided, and for ever once the context has ended.
const CLOSED: usize = 1 << (usize::BITS - 1);

/// On its own cache line, so that calls do not slow down threads that only read `ended`.
#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicUsize);

#[derive(Default)]
pub(crate) struct Gate {
    users: Count,
    ended: AtomicBool,
    /// Held while closed, so that callers can sleep until the reset is decided.
    closing: Mutex<()>,
}

/// Keeps the context from ending.
pub(crate) struct Pass<'a>(&'a Gate);

/// Nothing is using the context, and new users wait. Dropping it lets them in again.
pub(super) struct Closed<'a> {
    gate: &'a Gate,
    _closing: MutexGuard<'a, ()>,
}

impl Gate {
    #[inline]
    pub(crate) fn pass(&self) -> Result<Pass<'_>> {
        while self.users.0.fetch_add(1, Ordering::Acquire) & CLOSED != 0 {
            self.leave();
            wait_for_unlock(&self.closing);
            if self.has_ended() {
                return Err(Error::DeviceReset);
            }
        }
        Ok(Pass(self))
    }

    /// Ends a pass that was forgotten.
    #[inline]
    pub(super) fn leave(&self) {
        self.users.0.fetch_sub(1, Ordering::Release);
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    /// Whether a call would have to wait for a reset, or fail.
    pub(crate) fn is_closed(&self) -> bool {
        self.users.0.load(Ordering::Acquire) & CLOSED != 0
    }

    /// Closes the gate, unless something is using the context.
    pub(super) fn close(&self) -> Option<Closed<'_>> {
        let _closing = lock(&self.closing);
        let users = &self.users.0;
        let unused = users.compare_exchange(0, CLOSED, Ordering::Acquire, Ordering::Relaxed);
        unused.ok().map(|_| Closed {
            gate: self,
            _closing,
        })
    }
}

impl Closed<'_> {
    /// Keeps the gate closed for ever.
    pub(super) fn end(self) {
        self.gate.ended.store(true, Ordering::Release);
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        if !self.gate.has_ended() {
            self.gate.users.0.fetch_and(!CLOSED, Ordering::Release);
        }
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.leave();
    }
}
