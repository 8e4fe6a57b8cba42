//! Arrays that get their memory after they are made.

mod map;
mod part;
mod pool;
mod properties;
mod residency;

pub(super) use residency::Residency;

pub use map::MapTarget;
pub use part::ArrayPart;
pub use pool::TilePool;
pub use properties::{MemoryRequirements, SparseProperties};
