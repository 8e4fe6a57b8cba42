//! Typed tensors on NVIDIA GPUs.

mod file;
mod interop;

pub use cuda_driver as driver;
pub use file::*;
pub use interop::*;
