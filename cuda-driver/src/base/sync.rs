//! Locks that have a rank, never poison, and keep the user's code from running under them.
//!
//! No invariant of this crate spans code that may unwind under a lock, so poisoning is ignored.

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, PoisonError, TryLockError};
use std::time::Duration;
use std::{fmt, thread};

use super::user_code::Postponing;

/// The lock order. A thread takes only locks of a higher rank than any that it holds, which debug
/// builds check. `docs/internals.md` says what each protects.
pub(crate) mod rank {
    /// The locks of wrappers, which may nest among themselves.
    pub(crate) const WRAPPER: u8 = 0;
    pub(crate) const TURN: u8 = 1;
    /// What the code of a submission locks around its driver call.
    pub(crate) const IN_SUBMISSION: u8 = 2;
    /// Any driver call may take this, so none is made under a higher rank.
    pub(crate) const RECLAIM: u8 = 3;
    /// Those of several contexts nest, in address order.
    pub(crate) const HISTORIES: u8 = 4;
    pub(crate) const LEDGER: u8 = 5;
    pub(crate) const LISTS: u8 = 6;
    pub(crate) const LEAF: u8 = 7;
}

#[derive(Default)]
pub(crate) struct Mutex<T, const RANK: u8 = { rank::WRAPPER }>(std::sync::Mutex<T>);

/// The fields drop in order, so postponed code runs after the unlock.
pub(crate) struct MutexGuard<'a, T> {
    value: std::sync::MutexGuard<'a, T>,
    held: Held,
}

impl<T, const RANK: u8> Mutex<T, RANK> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }
}

#[inline(always)]
pub(crate) fn lock<T, const RANK: u8>(mutex: &Mutex<T, RANK>) -> MutexGuard<'_, T> {
    #[cfg(debug_assertions)]
    order::check(RANK);
    let held = Held::new(RANK);
    let value = mutex.0.lock().unwrap_or_else(PoisonError::into_inner);
    MutexGuard { value, held }
}

/// It cannot deadlock, so it may be called in any order.
pub(crate) fn try_lock<T, const RANK: u8>(mutex: &Mutex<T, RANK>) -> Option<MutexGuard<'_, T>> {
    let value = match mutex.0.try_lock() {
        Ok(value) => value,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return None,
    };
    let held = Held::new(RANK);
    Some(MutexGuard { value, held })
}

/// Outside the lock order, for a lock whose holder takes none that the caller may hold.
pub(crate) fn wait_for_unlock(mutex: &Mutex<()>) {
    drop(mutex.0.lock());
}

#[inline]
pub(crate) fn unlocked<T, const RANK: u8>(mutex: &mut Mutex<T, RANK>) -> &mut T {
    mutex.0.get_mut().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn into_inner<T, const RANK: u8>(mutex: Mutex<T, RANK>) -> T {
    mutex.0.into_inner().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn wait<'a, T>(condition: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    let MutexGuard { value, held } = guard;
    let value = condition.wait(value);
    let value = value.unwrap_or_else(PoisonError::into_inner);
    MutexGuard { value, held }
}

pub(crate) fn wait_at_most<'a, T>(
    condition: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    let MutexGuard { value, held } = guard;
    let woken = condition.wait_timeout(value, limit);
    let (value, _) = woken.unwrap_or_else(PoisonError::into_inner);
    MutexGuard { value, held }
}

/// For a wait that is rare and usually brief, and so not worth a wake-up call on a fast path.
#[cold]
pub(crate) fn poll_until(mut is_done: impl FnMut() -> bool) {
    for round in 0u64.. {
        match round {
            _ if is_done() => return,
            0..100 => thread::yield_now(),
            _ => thread::sleep(Duration::from_micros(50)),
        }
    }
}

struct Held {
    #[cfg(debug_assertions)]
    _rank: order::Counted,
    _postponing: Postponing,
}

impl Held {
    #[inline]
    fn new(_rank: u8) -> Self {
        Self {
            #[cfg(debug_assertions)]
            _rank: order::Counted::new(_rank),
            _postponing: Postponing::new(),
        }
    }
}

#[cfg(debug_assertions)]
pub(super) mod order {
    use std::cell::Cell;

    use super::rank;

    thread_local! {
        /// How many locks of each rank the thread holds.
        static HELD: [Cell<u32>; rank::LEAF as usize + 1] = const { [const { Cell::new(0) }; _] };
    }

    pub(super) struct Counted(usize);

    pub(in crate::base) fn highest_held() -> Option<u8> {
        let highest = HELD.with(|held| held.iter().rposition(|count| count.get() != 0));
        highest.map(|rank| rank as u8)
    }

    pub(super) fn check(wanted: u8) {
        let may_nest = matches!(wanted, rank::WRAPPER | rank::HISTORIES);
        if let Some(held) = highest_held() {
            assert!(
                held < wanted || (held == wanted && may_nest),
                "a lock of rank {wanted} was taken under one of rank {held}"
            );
        }
    }

    impl Counted {
        pub(super) fn new(rank: u8) -> Self {
            HELD.with(|held| held[usize::from(rank)].update(|count| count + 1));
            Self(rank.into())
        }
    }

    impl Drop for Counted {
        fn drop(&mut self) {
            HELD.with(|held| held[self.0].update(|count| count - 1));
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: fmt::Debug, const RANK: u8> fmt::Debug for Mutex<T, RANK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "a lock of rank 1 was taken under one of rank 7"]
    fn locking_out_of_order_is_caught() {
        let turn = Mutex::<(), { rank::TURN }>::default();
        let leaf = Mutex::<(), { rank::LEAF }>::default();
        drop((lock(&turn), lock(&leaf)));
        drop((lock(&leaf), lock(&turn)));
    }
}
