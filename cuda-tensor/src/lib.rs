//! Typed tensors on NVIDIA GPUs.
//!
//! Use this crate to get data onto a GPU, into the right layout, and into the hands of your kernels
//! or another library. It creates, copies, sets and frees tensors, and makes views and casts of
//! them. It does no arithmetic: that is left to your kernels and to libraries such as cuBLAS.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_tensor::Tensor;
//!
//! let source = Tensor::from_host(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
//! let mut copy = source.try_clone()?;
//! copy.fill(0.5)?;
//! assert_eq!(copy.info().shape, [2, 3]);
//! assert_eq!(copy.into_vec()?, [0.5; 6]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Operations are queued on the thread's [current stream](with_stream) for the tensor's device, and
//! most return without waiting. Copies to the host, and large copies from it, do wait. Work on
//! different streams is ordered for you. The re-exported [`driver`] crate is the layer below, for
//! streams, kernels and graphs. To test without a GPU, install `cuda-emulator` as the driver.
//!
//! # Where to start
//!
//! - [`Tensor`] owns its memory, and has the methods that create and free tensors.
//! - [`TensorRef`] has the copies, fills, casts and views. Every tensor and view dereferences to
//!   it. The macro [`s!`] writes slices.
//! - [`DynTensor`] and [`DynView`] are for element types that are known only at run time, such as
//!   those of a checkpoint.
//! - [`set_device`] and [`with_stream`] choose where operations run, [`capture`] turns them into a
//!   graph, and [`memory_status`] reports memory use.
//! - [`dlpack`] shares tensors with PyTorch and CuPy, and [`TensorRef::with_ptr`] lends them to C
//!   libraries.
//!
//! Any function that reaches the driver may also return the errors that the front page of
//! `cuda-driver` lists, such as [`Error::NoDriver`] and [`Error::DeviceReset`].
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `safetensors` | The module `safetensors`, which loads and saves checkpoints |
//! | `npy` | The modules `npy` and `npz`, for NumPy's files |
//! | `ndarray` | Copies from and to `ndarray`'s arrays |
//! | `cudarc` | The module `cudarc`, which shares streams and memory with that crate and its cuBLAS and NCCL. If your `nvcc` is newer than cudarc, name one of its `cuda-…` features |
//! | `pyo3` | The module `python`, for extensions that take and return the tensors of PyTorch, CuPy and JAX |
//! | `fp8` | The element types `F8E4M3` and `F8E5M2` |
//! | `nvrtc` | `compile` and the module `driver::nvrtc`, which compile CUDA C++ at run time |
//!
//! For the features that add graphics APIs, depend on `cuda-driver` too.
//!
//! # Environment
//!
//! | Variable | Effect |
//! |---|---|
//! | `CUDA_DRIVER_LIBRARY` | The path of the driver's library, in place of the system's |
//! | `CUDA_DRIVER_NO_CACHE=1` | Exact allocation sizes and no free lists, for compute-sanitizer |
//! | `CUDA_NVRTC_LIBRARY` | The path of the run-time compiler's library |

#![cfg_attr(docsrs, feature(doc_cfg))]

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod info;

mod memory;

#[macro_use]
mod dynamic;

mod tensor;

mod current;
mod display;
mod element;
mod file;
mod interop;
mod kernels;
mod layout;
mod tensor_map;

pub use cuda_driver as driver;
pub use cuda_driver::{Error, MemoryStatus, Recoverable, Result};
#[cfg(feature = "fp8")]
pub use float8::{self, F8E4M3, F8E5M2};
pub use half::{self, bf16, f16};

pub use current::{
    capture, current_device, current_stream, memory_status, preload, reset_device, set_device,
    synchronize, trim, try_capture, with_stream,
};
pub use dynamic::{DynTensor, DynView, DynViewMut};
pub use element::{Bool, DType, Element};
pub use file::*;
pub use info::TensorInfo;
pub use interop::*;
pub use layout::{MAX_RANK, Slice};
pub use memory::{Indices, concat, stack};
#[cfg(feature = "nvrtc")]
pub use tensor::compile;
pub use tensor::{AnyTensor, KernelView, Tensor, TensorRef, TensorView, TensorViewMut};

/// An [`Error::InvalidArgument`].
#[cold]
fn invalid(reason: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    let reason = reason.into();
    Error::InvalidArgument { reason }
}
