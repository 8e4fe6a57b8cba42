//! The operations that move and set elements, on any view.

mod device;
mod host;
mod join;

pub(crate) use device::cast_into;
pub use join::{concat, stack};
