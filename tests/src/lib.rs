//! What the suite and the benchmark share.
//!
//! A test is a `fn() -> Outcome`, listed in a [`tests!`] at the end of its file. It runs on the GPU
//! if there is one, and else on the emulator, where it also fails on any violation and on device
//! memory that is still allocated at its end.
//!
//! | Listed as | Runs |
//! |---|---|
//! | `name` | on a GPU, in one process with the other such tests; it must leave nothing changed |
//! | `isolated name` | in a process of its own: it resets, faults, forks, or measures the device |
//! | `emulated name` | in a process of its own, always on the [`emulator`], which it may configure first |
//! | `bare name` | in a process of its own, with no driver loaded |
//! | `child name` | only when a test starts it with [`child_process`], on that test's kind of driver |
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_TEST_REQUIRE_GPU=1` | A missing GPU is a failure |
//! | `CUDA_TEST_EMULATOR=1` | The emulator is used even if there is a GPU |
//! | `CUDA_TEST_TIMEOUT` | The seconds that one test may take; 120 by default |
//! | `CUDA_TEST_DRIVER_VERSION`, `CUDA_TEST_WITHOUT` | The driver is shown as an older or weaker one: see `docs/testing.md` |
//! | `CUDA_TEST_CALL_LOG` | A file to which passing tests append the driver calls that succeeded |

pub mod harness;
pub mod kernels;

mod auto_traits;
mod calls;
#[cfg(doctest)]
mod compile_fail;
mod fixtures;
mod foreign;
mod held;
#[cfg(doctest)]
mod manual;
mod stall;
mod weaker;

pub use calls::{calls, total_calls};
pub use fixtures::*;
pub use foreign::{capture_as_another_library, wait_until_graphs_hold_nothing};
pub use harness::backend::{allow_leaks, emulator, on_gpu};
pub use harness::worker::child_process;
pub use held::{Held, finishes};
pub use stall::Stall;

/// What a test returns.
pub type Outcome = anyhow::Result<()>;

/// Ends the test as skipped, with the reason.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return Err($crate::harness::Skipped(format!($($reason)+)).into())
    };
}

/// Asserts that a `Result` is an error that matches the pattern, and gives that error.
#[macro_export]
macro_rules! assert_err {
    ($result:expr, $pattern:pat $(if $guard:expr)? $(,)?) => {
        match $result {
            Err(error) => {
                assert!(matches!(&error, $pattern $(if $guard)?), "expected {}, got {error:?}", stringify!($pattern));
                error
            }
            Ok(_) => panic!("expected {}, got success", stringify!($pattern)),
        }
    };
}

/// Lists a file's tests: `tests![plain, isolated resets, emulated fails_a_call];`
#[macro_export]
macro_rules! tests {
    ($($first:ident $($second:ident)?),* $(,)?) => { $($crate::tests!(@ $first $($second)?);)* };
    (@ $name:ident) => { $crate::tests!(@ Shared, $name); };
    (@ isolated $name:ident) => { $crate::tests!(@ Isolated, $name); };
    (@ emulated $name:ident) => { $crate::tests!(@ Emulated, $name); };
    (@ bare $name:ident) => { $crate::tests!(@ Bare, $name); };
    (@ child $name:ident) => { $crate::tests!(@ Child, $name); };
    (@ $mode:ident, $name:ident) => {
        $crate::harness::inventory::submit!($crate::harness::Test {
            path: concat!(module_path!(), "::", stringify!($name)),
            mode: $crate::harness::Mode::$mode,
            run: $name,
        });
    };
}
