//! Other libraries.

#[cfg(feature = "cudarc")]
pub mod cudarc;
pub mod dlpack;

mod any;
mod foreign;
#[cfg(feature = "ndarray")]
mod ndarray;

pub use any::AnyTensor;
pub(crate) use any::Untyped;
