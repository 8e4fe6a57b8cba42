//! File formats, each behind its feature.

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npy")]
pub mod npz;
#[cfg(feature = "safetensors")]
pub mod safetensors;

#[cfg(any(feature = "npy", feature = "safetensors"))]
mod input;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod output;
#[cfg(any(feature = "npy", feature = "safetensors"))]
mod stamp;

/// How far a load has come. The last report has `done == total`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes that have been read.
    pub done: u64,
    /// The bytes of all the tensors that were asked for.
    pub total: u64,
}

/// The bytes between two reports of progress. The bus idles while the transfer engine starts and
/// drains for each piece, so there are few.
#[cfg(any(feature = "npy", feature = "safetensors"))]
fn piece_bytes(total: u64) -> usize {
    (total / 4)
        .next_multiple_of(2 << 20)
        .clamp(64 << 20, 512 << 20) as usize
}
