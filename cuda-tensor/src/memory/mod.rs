//! The operations that move and set elements, on any view.

mod device;
mod host;
