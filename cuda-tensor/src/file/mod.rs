//! File formats, each behind its feature.

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "safetensors")]
pub mod safetensors;

#[cfg(any(feature = "npy", feature = "safetensors"))]
mod input;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod output;

/// How far a load has come. The last report has `done == total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes that have been read.
    pub done: u64,
    /// The bytes of all the tensors that were asked for.
    pub total: u64,
}
