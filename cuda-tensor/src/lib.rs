//! Typed tensors on NVIDIA GPUs.
//!
//! Pick this layer to get data onto a GPU, into the right layout and into another library's hands.
//! It moves and holds data; arithmetic belongs to your kernels and to libraries such as cuBLAS.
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
//! Operations run on the thread's [current stream](with_stream) for the tensor's device, and work
//! on different streams is ordered for you. [`driver`] is the layer below.

mod current;
mod display;
mod dynamic;
mod element;
mod file;
mod interop;
mod kernels;
mod layout;
mod memory;
mod tensor;
mod tensor_map;

pub use cuda_driver as driver;
pub use cuda_driver::{Error, MemoryStatus, Recoverable, Result};
#[cfg(feature = "fp8")]
pub use float8::{self, F8E4M3, F8E5M2};
pub use half::{self, bf16, f16};

pub use current::{
    capture, current_device, current_stream, memory_status, reset_device, set_device, synchronize,
    trim, with_stream,
};
pub use dynamic::DynTensor;
pub use element::{Bool, DType, Element};
pub use file::*;
pub use interop::*;
pub use layout::{MAX_RANK, Slice};
pub use memory::{concat, stack};
pub use tensor::{Tensor, TensorInfo, TensorRef, TensorView, TensorViewMut};

/// An [`Error::InvalidArgument`].
#[cold]
fn invalid(reason: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    let reason = reason.into();
    Error::InvalidArgument { reason }
}
