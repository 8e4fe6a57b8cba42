//! Loading and saving checkpoints in the safetensors format, in one file or in shards.
//!
//! [`load`] puts every tensor of a file or a model's folder onto the current device, and [`save`]
//! writes tensors by name. To look at a checkpoint first, or to load only some tensors, open a
//! [`Checkpoint`].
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
//!
//! To load slices, to cast while loading, or to load into existing tensors, see [`LoadPlan`].

mod checkpoint;
mod entry;
mod folder;
mod header;
mod index;
mod part;
mod piece;
mod plan;
mod read;
mod shards;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use crate::{DynTensor, Result};

pub use checkpoint::Checkpoint;
pub use entry::Entry;
pub use part::Part;
pub use plan::LoadPlan;
pub use write::{save, save_with_metadata};

/// The longest header or index that is read or written, which is the format's own limit.
pub const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Loads every tensor of a checkpoint onto the current device. `path` is a safetensors file, the
/// JSON index of a sharded checkpoint, or a model's folder.
///
/// # Errors
/// Those of [`Checkpoint::open`] and [`Checkpoint::load_many`].
pub fn load(path: impl AsRef<Path>) -> Result<BTreeMap<String, DynTensor>> {
    Checkpoint::read_headers(path.as_ref())?.load_all()
}
