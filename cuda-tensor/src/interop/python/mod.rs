//! Python functions that take and return the tensors of PyTorch, CuPy and JAX, through PyO3.
//!
//! ```no_run
//! use cuda_tensor::python::{PyView, PyViewMut};
//! use pyo3::prelude::*;
//!
//! #[pyfunction]
//! fn transposed<'py>(x: PyView<'py, f32>) -> PyResult<PyViewMut<'py, f32>> {
//!     let source = x.transpose(0, 1)?;
//!     let mut result = x.new_empty(source.shape())?;
//!     result.copy_from(&source)?;
//!     Ok(result)
//! }
//! ```
//!
//! Take a [`PyView`] for a tensor that the function reads, and a [`PyViewMut`] for one that it
//! writes. While such a view lives, the current stream of the tensor's library is also [this
//! crate's current stream](crate::current_stream). The function's work is therefore ordered like
//! that library's own operations, and is captured into its graphs.
//!
//! A [`Tensor`](crate::Tensor) or [`DynTensor`](crate::DynTensor) can be returned too, and becomes
//! a [`PyTensor`]. An [`Error`](crate::Error) converts to a fitting exception. Nothing here starts
//! CUDA before a function gets or makes a tensor.

mod capsule;
mod exchange;
mod library;
mod owned;
mod view;

pub use owned::PyTensor;
pub use view::{PyView, PyViewMut};
