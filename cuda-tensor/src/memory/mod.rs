//! The operations that move and set elements, on any view.

mod device;
mod gather;
mod host;
mod indices;
mod join;

pub(crate) use device::cast_into;
pub(crate) use gather::{copy_indexed, copy_indexed_within, gathered_shape};
pub use indices::Indices;
pub use join::{concat, stack};
