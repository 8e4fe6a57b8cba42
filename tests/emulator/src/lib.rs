//! A CUDA driver that runs on the CPU and checks its caller, for testing without a GPU.
//!
//! Add it as a dev-dependency, to test code that uses `cuda-driver` or `cuda-tensor`. Put each test
//! inside [`isolated`], which fails the test on any mistake or leak:
//!
//! ```
//! // The body of a #[test]:
//! cuda_emulator::isolated(|emulator| {
//!     emulator.set_device_count(2);
//!     // … the code under test, which may use `?` …
//!     Ok(())
//! });
//! ```
//!
//! The emulator implements the driver's C functions on host memory, so the code above it is the
//! same code that runs on a GPU. It is a test instrument and never a fallback. It is used only
//! after [`isolated`] or [`install`], or if `CUDA_DRIVER_LIBRARY` names its shared library.
//!
//! It is stricter than hardware. Queued work runs as late as the ordering allows, and new memory is
//! filled with a junk pattern. Races, accesses out of bounds or after a free, and wrong contexts
//! are reported as [`Violation`]s. Any call that it does not model returns
//! `CUDA_ERROR_NOT_SUPPORTED`.
//!
//! It runs a kernel's PTX, and reports a mistake in it with the block, the thread and the source
//! line. Kernels are about ten times faster with this in your workspace's `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.cuda-emulator]
//! opt-level = 2
//! ```
//!
//! Outside a test, [`install`] selects the emulator in the calling process, and you make the checks
//! yourself:
//!
//! ```
//! let emulator = cuda_emulator::install()?;
//! emulator.set_device_count(2);
//! // … the code under test …
//! assert_eq!(emulator.take_violations(), []);
//! assert_eq!(emulator.leaks(), []);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Environment
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `CUDA_EMULATOR_VERSION` | `13.0` | The driver's version |
//! | `CUDA_EMULATOR_DEVICES` | `1` | The number of devices |
//! | `CUDA_EMULATOR_RACE_CHECKS` | `1` | `0` turns off the [checks for races within kernels](Emulator::set_race_checks) |
//! | `CUDA_EMULATOR_STEP_LIMIT` | `100000000` | The [step limit](Emulator::set_step_limit) |

#![allow(
    clippy::missing_safety_doc,
    reason = "each unsafe function has the contract of the driver's export that it stands for"
)]
#![allow(
    clippy::arc_with_non_send_sync,
    reason = "all state is behind one lock"
)]

// To model a function, give `Call` a method with its accessor's name and its C parameters, in any
// file: see `entry`. Work that runs later implements `schedule::Work`.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod control;

mod isolation;

mod kernel;

mod device;

mod array;
mod clock;
mod context;
mod entry;
mod event;
mod external;
mod graph;
mod graphics;
mod link;
mod memory;
mod objects;
mod platform;
mod report;
mod schedule;
mod settings;
mod sharing;
mod state;
mod stream;

pub use control::{Emulator, install};
pub use isolation::isolated;
pub use kernel::*;
pub use platform::TensorMap;
pub use report::{Leak, Violation, ViolationKind};
