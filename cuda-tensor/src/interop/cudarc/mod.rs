//! Sharing memory and streams with cudarc, and through it with cuBLAS, cuDNN and NCCL.
//!
//! [`lend_stream`] and [`borrow_stream`] convert streams in each direction. [`lend_tensors`] lets
//! cudarc use tensors inside a closure, and [`with_view`] lets tensor code use cudarc's slices.
//! [`Tensor::into_cudarc`](crate::Tensor::into_cudarc) and
//! [`Tensor::from_cudarc`](crate::Tensor::from_cudarc) move ownership. None of them copies the
//! data.
//!
//! Both sides must use the device's primary context, which is the default of both. Choose the CUDA
//! version with a feature of your own dependency on cudarc, such as `cuda-13000`. Without one, cudarc
//! asks `nvcc`, and does not build if that is a version that it does not know.
//!
//! ```no_run
//! use cuda_tensor::{Tensor, cudarc::lend_stream, current_stream};
//! use cudarc::driver::CudaContext;
//!
//! let stream = lend_stream(&current_stream()?, &CudaContext::new(0)?)?;
//! let mut tensor = Tensor::<f32>::empty([2, 2])?;
//! tensor.with_cudarc_mut(&stream, |mut view| stream.memset_zeros(&mut view))??;
//! assert_eq!(tensor.to_vec()?, [0.0; 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod lend;
mod memory;
mod stream;

pub use lend::{LendViews, lend_tensors};
pub use memory::{with_view, with_view_mut};
pub(crate) use stream::release_unused_streams;
pub use stream::{borrow_stream, capture, lend_stream};

fn cudarc_error(error: ::cudarc::driver::DriverError) -> crate::Error {
    let status = cuda_driver::Status::from_raw(cuda_driver::sys::CUresult(error.0 as _));
    crate::Error::from_status("cudarc", status)
}
