//! Other libraries.

#[cfg(feature = "cudarc")]
pub mod cudarc;
pub mod dlpack;
#[cfg(feature = "pyo3")]
pub mod python;

mod foreign;
mod lend;
#[cfg(feature = "ndarray")]
mod ndarray;

pub use lend::{Lend, with_ptrs};
