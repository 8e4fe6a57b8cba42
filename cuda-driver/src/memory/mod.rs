//! Linear memory of every kind, and the one family of functions that copies and fills it.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod buffer_ref;

mod device_buffer;

pub(crate) mod transfer;

mod copy;

mod fill;

mod guard;

mod pinned;

mod host;

mod split;

mod pointer_scope;

mod export;

mod borrowed;
pub(crate) mod builtin;
mod device_raw;
mod host_access;
mod pinned_raw;
mod span;
mod view;

pub(crate) use buffer_ref::owns_buffer;
pub(crate) use copy::{Endpoint, Residence, ensure_same_len};
pub(crate) use fill::{Fill, Memset};
pub(crate) use host_access::{HostClaim, is_always_accessible};
pub(crate) use pinned::{device_address, pin};
pub(crate) use span::{Owner, Span, block_len, byte_len, ensure_block_aligns};

pub use borrowed::BorrowedBuffer;
pub use buffer_ref::BufferRef;
pub use device_buffer::DeviceBuffer;
pub use export::ExportedMemory;
pub use guard::{ReadGuard, WriteGuard};
pub use host::RegisteredBuffer;
pub use pinned::{PinnedBuffer, PinnedFlags};
pub use view::{BufferView, BufferViewMut};
