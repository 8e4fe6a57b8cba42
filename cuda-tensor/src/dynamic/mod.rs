//! Tensors whose element type is known only at run time.
//!
//! The owner and the two views have the same three fields: `bytes`, `layout` and `dtype`. In each,
//! `bytes` is a whole number of aligned elements, and the layout lies within it. Code that only
//! moves elements is written once on the views, and typed tensors call it too.

/// Gives methods to the owner and both views.
macro_rules! for_readers {
    ($($methods:tt)*) => {
        impl $crate::DynView<'_> { $($methods)* }
        for_writers! { $($methods)* }
    };
}

/// Gives methods to the owner and the mutable view.
macro_rules! for_writers {
    ($($methods:tt)*) => {
        impl $crate::DynTensor { $($methods)* }
        impl $crate::DynViewMut<'_> { $($methods)* }
    };
}

mod owned;

mod view;

mod any;
mod bridge;
mod display;
mod gather;
mod info;
mod memory;
mod reinterpret;
mod split;

pub use any::AnyTensor;
pub use owned::DynTensor;
pub use view::{DynView, DynViewMut};
