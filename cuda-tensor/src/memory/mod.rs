//! The operations that move and set elements, on any view.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod host;

mod device;

mod gather;
mod indices;
mod join;

pub(crate) use device::cast_into;
pub(crate) use gather::{copy_indexed, copy_indexed_within, gathered_shape};
pub use indices::Indices;
pub(crate) use join::joined_shape;
pub use join::{concat, stack};
