//! Registered host memory, and waiting without blocking.

mod completion;
mod registered;
mod registration;
mod scoped;
mod watcher;

pub use completion::Completion;
pub use registered::RegisteredBuffer;
