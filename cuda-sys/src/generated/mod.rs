//! What `cargo xtask bindgen` writes, one file for each kind.

#![allow(missing_debug_implementations, missing_docs, nonstandard_style)]
#![allow(
    unused_imports,
    unreachable_pub,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

mod accessors;
mod aliases;
mod constants;
mod enums;
mod exports;
mod for_each_export;
mod layout;
mod pointers;
mod status_names;
mod structs;
mod unions;

pub use aliases::*;
pub use constants::*;
pub use enums::*;
pub(crate) use exports::EXPORTS;
pub use pointers::*;
pub use structs::*;
pub use unions::*;
