//! Memory and events that another process can open.
//!
//! One process exports, sends the handle's bytes by any means, and keeps the [`Exported`] until the
//! other has finished. Streams are not ordered between processes: share an event for that.
//!
//! ```
//! # cuda_emulator::install()?;
//! use cuda_driver::ipc::MemoryHandle;
//! use cuda_driver::{AllocOptions, Device};
//!
//! let stream = Device::new(0)?.primary_context()?.shared_stream()?;
//! let mut weights = stream.alloc_with::<f32>(1000, &AllocOptions::exportable())?;
//! stream.fill(&mut weights, 0.5)?;
//!
//! let exported = weights.slice(200..)?.export_ipc()?;
//! let bytes = exported.handle().to_bytes();
//!
//! // In the other process, which goes on with `unsafe { handle.open::<f32>(&stream) }`:
//! let handle = MemoryHandle::from_bytes(&bytes)?;
//! assert_eq!((handle.offset(), handle.len(), handle.element_size()), (800, 800, 4));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(target_os = "linux")]
mod dma_buf;
mod event;
mod exported;
mod handle;
mod memory;
mod shareable;

pub(crate) use memory::allocate;

pub use event::EventHandle;
pub use exported::Exported;
pub use handle::MemoryHandle;
pub use shareable::{HandleType, ShareableHandle};

use crate::{Error, Result, Status};

/// The size of each of the driver's opaque handles.
const RAW_BYTES: usize = 64;

/// The driver's refusals of a handle do not say what is wrong with it.
fn explain_open<T>(opened: Result<T>) -> Result<T> {
    opened.map_err(|error| match error.status() {
        Some(Status::InvalidContext | Status::InvalidHandle | Status::InvalidValue | Status::MapFailed) => {
            Error::invalid(format!(
                "a handle opens only in another process than its own, and only while it is exported: {error}"
            ))
        }
        _ => error,
    })
}
