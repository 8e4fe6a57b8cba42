//! The one path for code that the user supplies and this crate runs: a logger, an owner's `Drop`,
//! a host callback or a waker.
//!
//! Such code may panic, and may call back into this crate. So its panic is caught, and it never
//! runs while the thread holds one of our locks: it is postponed until the last is released.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use super::process;
use super::sync::{Mutex, lock, rank};

type Body = Box<dyn FnOnce() + Send>;

/// Set in [`DEPTH`] while [`POSTPONED`] has something, so that an unlock looks at one word.
const HAS_POSTPONED: u32 = 1 << 31;

thread_local! {
    // None has a destructor, so all of them work while other thread-locals drop.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static POSTPONED: Cell<ManuallyDrop<Vec<Body>>> =
        const { Cell::new(ManuallyDrop::new(Vec::new())) };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

static LEFT_BY_CALLBACKS: Mutex<Vec<Body>, { rank::LEAF }> = Mutex::new(Vec::new());
static ANY_LEFT_BY_CALLBACKS: AtomicBool = AtomicBool::new(false);

/// While one lives, this thread's drops and log messages wait. Every lock guard has one.
pub(crate) struct Postponing(PhantomData<*const ()>);

impl Postponing {
    #[inline]
    pub(crate) fn new() -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self(PhantomData)
    }

    /// Whether the thread has one, and so may hold a lock.
    pub(crate) fn is_in_force() -> bool {
        DEPTH.get() != 0
    }
}

impl Drop for Postponing {
    #[inline]
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
        if DEPTH.get() == HAS_POSTPONED {
            run_postponed();
        }
    }
}

#[cold]
fn run_postponed() {
    DEPTH.set(0);
    for body in ManuallyDrop::into_inner(POSTPONED.take()) {
        contain_panic("a postponed drop", body);
    }
}

fn run_unlocked(body: impl FnOnce() + Send + 'static) {
    if !Postponing::is_in_force() {
        return body();
    }
    let mut postponed = POSTPONED.take();
    postponed.push(Box::new(body));
    POSTPONED.set(postponed);
    DEPTH.set(DEPTH.get() | HAS_POSTPONED);
}

/// Runs the body of a `Drop` once the thread holds no lock. A host callback leaves it to a later
/// call, and a forked child never runs it.
pub(crate) fn run_drop(body: impl FnOnce() + Send + 'static) {
    if process::is_forked() {
        mem::forget(body);
    } else if is_in_callback() {
        lock(&LEFT_BY_CALLBACKS).push(Box::new(body));
        ANY_LEFT_BY_CALLBACKS.store(true, Ordering::Release);
    } else {
        run_unlocked(body);
    }
}

pub(crate) fn run_drops_left_by_callbacks() {
    let any = &ANY_LEFT_BY_CALLBACKS;
    if any.load(Ordering::Relaxed) && any.swap(false, Ordering::Acquire) {
        // The bodies run when this ends, each with its panic contained.
        let _postponing = Postponing::new();
        let bodies = mem::take(&mut *lock(&LEFT_BY_CALLBACKS));
        bodies.into_iter().for_each(run_unlocked);
    }
}

/// A value of the user's that this crate keeps, and drops through the guarded path.
pub(crate) struct UserValue<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> UserValue<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Drop for UserValue<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        run_drop(move || {
            contain_panic("the drop of a resource's owner", || drop(value));
        });
    }
}

/// Runs the user's code on a thread of the driver, where CUDA calls and unwinding are forbidden.
pub(crate) fn run_callback(callback: impl FnOnce()) {
    let outer = IN_CALLBACK.replace(true);
    contain_panic("a host callback", callback);
    IN_CALLBACK.set(outer);
}

#[inline]
pub(super) fn is_in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Gives `None`, and logs it, if `body` panics.
pub(crate) fn contain_panic<R>(what: &str, body: impl FnOnce() -> R) -> Option<R> {
    let result = silence_panic(body);
    if result.is_none() {
        log_error(format!("{what} panicked"));
    }
    result
}

/// A logger that panics has nobody to be reported to.
pub(crate) fn log_error(message: String) {
    run_unlocked(move || {
        silence_panic(|| log::error!(target: "cuda_driver", "{message}"));
    });
}

fn silence_panic<R>(body: impl FnOnce() -> R) -> Option<R> {
    // Dropping the payload could panic again.
    catch_unwind(AssertUnwindSafe(body))
        .map_err(mem::forget)
        .ok()
}
