//! Checkpoints in the safetensors format, in one file or in shards.
//!
//! ```
//! # cuda_emulator::install()?;
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! use cuda_tensor::{Tensor, safetensors};
//!
//! let (weight, bias) = (Tensor::full([4, 4], 0.5f32)?, Tensor::full([4], 1.0f32)?);
//! safetensors::save(&path, [("weight", &weight), ("bias", &bias)])?;
//!
//! let tensors = safetensors::load(&path)?;
//! assert_eq!(tensors["bias"].view::<f32>()?.to_vec()?, [1.0; 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checkpoint;
mod header;
mod index;
mod read;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use crate::{DynTensor, Result};

pub use checkpoint::Checkpoint;
pub use header::Entry;
pub use write::{save, save_with_metadata};

/// The longest header or index that is read or written, which is the format's own limit.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Loads every tensor of a file, or of the shards that an index names, onto the current device.
///
/// # Errors
/// As [`Checkpoint::open`] and [`Checkpoint::load_many`].
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, DynTensor>> {
    Checkpoint::open(path)?.load_all()
}
