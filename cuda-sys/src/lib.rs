//! The CUDA Driver API as it is in C, loaded at run time.
//!
//! Use this crate to make a call that `cuda-driver` does not wrap, or to build a wrapper of your
//! own. It builds without a CUDA toolkit, and one binary works with drivers from CUDA 11.4 on.
//!
//! Each C function has an *accessor*: a method of [`Driver`] that returns a pointer to it. An
//! accessor always refers to the same exported symbol, so its signature never changes. For example,
//! [`Driver::cu_ctx_create`] is `cuCtxCreate_v2`, and the newer `cuCtxCreate_v4` is
//! [`Driver::cu_ctx_create_v4`].
//!
//! C enums are integer newtypes, because a newer driver may return values that are not listed here.
//! Build structs from `Default::default()`, which zeroes their reserved fields.
//!
//! ```
//! # cuda_emulator::install()?;
//! let driver = cuda_sys::Driver::global()?;
//! let mut version = 0;
//! // SAFETY: the pointer is valid for the write.
//! let status = unsafe { driver.cu_driver_get_version()?(&mut version) };
//! assert_eq!(status, cuda_sys::CUresult::CUDA_SUCCESS);
//! assert!(version >= 11040);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Finding a function or a type
//!
//! Searching for a C name, such as `cuMemAlloc`, finds its accessor. Every type and constant is at
//! the crate's root under its C name, and is listed under its topic:
//!
#![doc = include_str!("generated/topics.md")]
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `nvrtc` | The module `nvrtc`: bindings to the run-time compiler, also loaded at run time |
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_DRIVER_LIBRARY` | The path of the driver's library, in place of the system's |
//! | `CUDA_NVRTC_LIBRARY` | The path of the run-time compiler's library |
//! | `CUDA_HOME`, `CUDA_PATH` | Toolkits in which to look for that compiler, after the search path |
//! | `VIRTUAL_ENV`, `CONDA_PREFIX` | Python environments in which to look for its wheel, after the toolkits |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("the CUDA driver has a 64-bit interface only");

#[cfg(feature = "nvrtc")]
pub mod nvrtc;
#[doc(hidden)]
pub mod shutdown;

#[path = "generated/topics.rs"]
pub mod topics;

mod driver;
mod error;
mod export;
mod generated;
mod library;
mod version;

pub use driver::Driver;
pub use error::{LoadAttempt, LoaderError};
pub use export::Export;
#[doc(no_inline)]
pub use generated::*;
pub use version::Version;
