//! Explores every interleaving of the gate, the one protocol of the driver crate that rests on
//! atomics of its own. A call or a free passes the gate, and a reset closes it.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

#[path = "../../cuda-driver/src/engine/context/gate.rs"]
mod gate;

/// What gate.rs takes from its crate, on loom's primitives.
mod base {
    pub(crate) mod sync {
        pub(crate) use loom::sync::atomic::{AtomicBool, AtomicUsize};
        pub(crate) use loom::sync::{Mutex, MutexGuard};

        pub(crate) fn wait_for_unlock(mutex: &Mutex<()>) {
            drop(lock(mutex));
        }

        pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }

    pub(crate) mod error {
        pub(crate) enum Error {
            DeviceReset,
        }

        pub(crate) type Result<T> = std::result::Result<T, Error>;
    }
}

/// loom fails the test if a read and a write of `is_destroyed` are ever unordered.
#[derive(Default)]
struct Context {
    gate: gate::Gate,
    is_destroyed: UnsafeCell<bool>,
}

impl Context {
    fn call(&self) -> bool {
        let Ok(_pass) = self.gate.pass() else {
            return false;
        };
        // SAFETY: loom checks the access.
        assert!(!self.is_destroyed.with(|destroyed| unsafe { *destroyed }));
        true
    }

    fn reset(&self, goes_ahead: bool) -> bool {
        let Some(closed) = self.gate.close() else {
            return false;
        };
        // SAFETY: loom checks the access.
        self.is_destroyed
            .with_mut(|destroyed| unsafe { *destroyed = goes_ahead });
        if goes_ahead {
            closed.end();
        }
        goes_ahead
    }
}

fn race_two_calls_with(check: fn(&Context, bool, [bool; 2]), goes_ahead: bool) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(move || {
        let context = Arc::new(Context::default());
        let callers = [(); 2].map(|()| {
            let context = context.clone();
            thread::spawn(move || context.call())
        });
        let was_reset = context.reset(goes_ahead);
        check(
            &context,
            was_reset,
            callers.map(|caller| caller.join().unwrap()),
        );
    });
}

#[test]
fn a_reset_never_overlaps_a_call() {
    let check = |context: &Context, was_reset: bool, calls: [bool; 2]| {
        assert!(was_reset || calls == [true; 2]);
        assert_eq!(context.call(), !was_reset);
        assert_eq!(context.gate.is_closed(), was_reset);
    };
    race_two_calls_with(check, true);
}

#[test]
fn a_refused_reset_fails_no_call() {
    let check = |context: &Context, _, calls| {
        assert_eq!(calls, [true; 2]);
        assert!(context.reset(true));
    };
    race_two_calls_with(check, false);
}
