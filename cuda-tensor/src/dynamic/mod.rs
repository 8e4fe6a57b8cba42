//! Tensors whose element type is known only at run time.
//!
//! The owner and the two views have the same three fields: `bytes`, `layout` and `dtype`. In each,
//! `bytes` is a whole number of aligned elements, and the layout lies within it. Code that only
//! moves elements is written once on the views, and typed tensors call it too.

/// Gives methods to the owner and both views, as a group with this title.
macro_rules! for_readers {
    ($title:literal $($methods:tt)*) => {
        #[doc = concat!("# ", $title)]
        impl $crate::DynView<'_> { $($methods)* }
        for_writers! { $title $($methods)* }
    };
}

/// Gives methods to the owner and the mutable view, as a group with this title.
macro_rules! for_writers {
    ($title:literal $($methods:tt)*) => {
        #[doc = concat!("# ", $title)]
        impl $crate::DynTensor { $($methods)* }
        #[doc = concat!("# ", $title)]
        impl $crate::DynViewMut<'_> { $($methods)* }
    };
}

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod owned;

mod info;

mod memory;

mod view;

mod gather;

mod split;

mod join;

mod bridge;
mod display;

pub use owned::DynTensor;
pub(crate) use owned::element_count;
pub use view::{DynView, DynViewMut};
