//! Other libraries.

#[cfg(feature = "cudarc")]
pub mod cudarc;
pub mod dlpack;

mod foreign;
#[cfg(feature = "ndarray")]
mod ndarray;
