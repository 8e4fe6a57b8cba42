//! Linear memory of every kind, and the one family of functions that copies and fills it.

mod access_window;
mod borrowed;
mod buffer_ref;
pub(crate) mod builtin;
mod copy;
mod device_buffer;
mod device_raw;
mod export;
mod fill;
mod guard;
mod host;
mod host_access;
mod pinned;
mod pinned_raw;
mod pointer_scope;
mod span;
mod split;
pub(crate) mod transfer;
mod view;

pub(crate) use buffer_ref::owns_buffer;
pub(crate) use copy::{Endpoint, Residence, ensure_same_len};
pub(crate) use fill::{Fill, Memset};
pub(crate) use host_access::{HostClaim, is_always_accessible};
pub(crate) use pinned::{device_address, pin};
pub(crate) use span::{Owner, Span, block_len, byte_len, ensure_block_aligns};

pub use access_window::{AccessWindow, Persistence};
pub use borrowed::BorrowedBuffer;
pub use buffer_ref::BufferRef;
pub use device_buffer::DeviceBuffer;
pub use export::ExportedMemory;
pub use guard::{ReadGuard, WriteGuard};
pub use host::RegisteredBuffer;
pub use pinned::{PinnedBuffer, PinnedFlags};
pub use view::{BufferView, BufferViewMut};
