//! Host memory that is pinned in place.

mod registered;
mod registration;
mod scoped;

pub use registered::RegisteredBuffer;
