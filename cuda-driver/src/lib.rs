//! Safe wrappers for the CUDA Driver API.
//!
//! Use this crate to work with streams, buffers, kernels and graphs yourself. Safe code cannot
//! cause undefined behaviour on the host, a use after free on the device, or a race between
//! streams. Each allocation remembers which streams use it, and they wait for each other where they
//! must.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::{Device, Stream};
//!
//! let context = Device::new(0)?.primary_context()?;
//! let (first, second) = (Stream::new(&context)?, Stream::new(&context)?);
//!
//! let mut buffer = first.alloc_from_host(&[1.0f32, 2.0, 3.0, 4.0])?;
//! second.fill(&mut buffer.slice_mut(2..)?, 0.5)?; // waits for the upload
//! assert_eq!(first.to_vec(&buffer)?, [1.0, 2.0, 0.5, 0.5]); // waits for the fill
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For shapes, strides and files, use `cuda-tensor`, which re-exports this crate. [`sys`] is the
//! layer below. To test without a GPU, install `cuda-emulator` as the driver.
//!
//! # Where to start
//!
//! A program finds a [`Device`], gets its [`Context`], and creates a [`Stream`] in that. Nearly all
//! operations are methods of `Stream`, so read its page first. To find the wrapper of a C function,
//! search for its name, such as `cuMemcpy2D`.
//!
//! | For | See |
//! |---|---|
//! | Devices and queues | [`Device`], [`Context`], [`Stream`], [`Event`], [`Completion`] |
//! | Memory | [`DeviceBuffer`], [`PinnedBuffer`] and [`RegisteredBuffer`], which all dereference to [`BufferRef`] |
//! | Other kinds of memory | [`managed`], [`pool`], [`virtual_memory`] |
//! | Images and volumes | [`region`], [`array`](mod@array), [`texture`] |
//! | Kernels | [`Module`], [`Library`], [`Stream::launch`], [`graph`] |
//! | Other devices, processes and APIs | [`peer`], [`multicast`], [`ipc`], [`external`], [`graphics`], [`BufferRef::with_ptr`] |
//!
//! # Errors
//!
//! A function's own `Errors` section lists the errors that are particular to it. Any function that
//! calls the driver may also return these:
//!
//! | Error | When |
//! |---|---|
//! | [`Error::NoDriver`], [`Error::StubDriver`], [`Error::NoDevice`] | The machine cannot run CUDA |
//! | [`Error::DriverTooOld`] | The driver lacks the call |
//! | [`Error::DeviceReset`] | The handle is older than a [reset](Device::reset) |
//! | [`Error::Fault`] | Earlier work faulted on the device |
//! | [`Error::Forked`], [`Error::InCallback`] | The caller is a forked child, or a host callback |
//! | [`Error::Driver`] | The driver refused for another reason |
//!
//! An error in `Drop` goes to the `log` crate.
//!
//! # Features
//!
//! None is on by default, and only `pyo3` adds a dependency.
//!
//! | Feature | Adds |
//! |---|---|
//! | `nvrtc` | The module `nvrtc`, which compiles CUDA C++ at run time |
//! | `opengl`, `egl`, `vdpau`, `d3d` | Those APIs' modules in [`graphics`] |
//! | `pyo3` | [`Error`] converts to a fitting Python exception |
//! | `nvsci` | NvSciBuf and NvSciSync in [`external`] |
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_DRIVER_LIBRARY` | The path of the driver's library, in place of the system's |
//! | `CUDA_DRIVER_NO_CACHE=1` | Exact allocation sizes and no free lists, for compute-sanitizer |
//! | `CUDA_NVRTC_LIBRARY` | The path of the run-time compiler's library |
//! | `CUDA_HOME`, `CUDA_PATH` | Toolkits in which to look for that compiler, after the search path |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[macro_use]
mod base;

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod device;
mod start;

mod memory;

mod kernel;

mod engine;

pub mod graph;

mod access_window;
mod alloc_options;
mod preload;
mod shareable;

pub mod array;
pub mod diagnostics;
pub mod external;
pub mod graphics;
pub mod green;
pub mod ipc;
pub mod managed;
pub mod multicast;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
pub mod peer;
pub mod pointer;
pub mod pool;
pub mod region;
pub mod stream_ops;
pub mod tensor_map;
pub mod texture;
pub mod virtual_memory;

/// The trait of buffer elements and of kernel arguments that are passed by value.
///
/// To derive it for a struct, depend on its crate yourself: `cargo add bytemuck --features derive`.
/// The derived code names `bytemuck`, so it does not compile with this re-export alone.
///
/// ```
/// # cuda_emulator::install()?;
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Point {
///     x: f32,
///     y: f32,
/// }
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
/// let points = stream.alloc_from_host(&[Point { x: 1.0, y: 2.0 }])?;
/// assert_eq!(stream.to_vec(&points)?[0].y, 2.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// What follows is bytemuck's own description.
///
pub use bytemuck::Pod;
pub use cuda_sys as sys;
pub use cuda_sys::Version;

pub use access_window::{AccessWindow, Persistence};
pub use alloc_options::AllocOptions;
pub use base::error::{Error, Recoverable, Result};
pub use base::process::driver_version;
pub use base::status::Status;
pub use device::{Device, FlushScope, Luid, Uuid, attribute};
pub use engine::allocator::{LiveBlock, MemoryStatus};
pub use engine::context::{CacheConfig, Context, ContextFlags, ContextOptions, Limit};
pub use engine::event::{Event, EventFlags};
pub use engine::resource::MemoryKind;
pub use engine::stream::{Completion, MemoryDomain, Stream, WaitPolicy};
pub use kernel::{
    Argument, Arguments, AsArgument, BlockSize, ClusterScheduling, Dim3, Function, Global,
    JitOptions, KernelAttributes, KernelSetting, LaunchAttribute, LaunchConfig, Library,
    LibraryGlobal, LibraryKernel, Linked, Linker, LoadCaching, LoadingMode, Module, OccupancyFlags,
    Parameter,
};
pub use memory::transfer::{UploadBatch, set_transfer_threads, transfer_threads};
pub use memory::{
    BorrowedBuffer, BufferRef, BufferView, BufferViewMut, DeviceBuffer, ExportedMemory,
    PinnedBuffer, PinnedFlags, ReadGuard, RegisteredBuffer, WriteGuard,
};
