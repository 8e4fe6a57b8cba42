//! What [`ipc`](crate::ipc) shares with the kinds of memory that other processes can open.

mod exported;
pub(crate) mod handle;

pub use exported::Exported;
pub use handle::{HandleType, ShareableHandle};

/// The size of each of the driver's opaque handles.
pub(crate) const RAW_BYTES: usize = 64;
