//! Other libraries.

mod any;

pub use any::AnyTensor;
pub(crate) use any::Untyped;
