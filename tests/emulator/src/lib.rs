//! A CUDA driver that runs on the CPU and checks its caller, for testing without a GPU.
//!
//! Pick it as a dev-dependency, to test code that uses `cuda-driver` or `cuda-tensor`.
//!
//! It implements the driver's C entry points on host memory, so the code above it is the code that
//! runs on a GPU. It is a test instrument and never a fallback: only [`install`], or naming its
//! shared library in `CUDA_DRIVER_LIBRARY`, selects it.
//!
//! It is harsher than hardware. Queued work runs as late as the ordering allows, and new memory is
//! poisoned. Races, accesses out of bounds or after a free, and wrong contexts become
//! [`Violation`]s. Whatever it does not model answers `CUDA_ERROR_NOT_SUPPORTED`.
//!
//! It runs a kernel's PTX, and reports a mistake in it with the block, the thread and the source
//! line. Kernels are about ten times faster with this in your workspace's `Cargo.toml`:
//!
//! ```toml
//! [profile.dev.package.cuda-emulator]
//! opt-level = 2
//! ```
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

mod array;
mod clock;
mod context;
mod control;
mod device;
mod entry;
mod event;
mod external;
mod graph;
mod graphics;
mod isolation;
mod kernel;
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
