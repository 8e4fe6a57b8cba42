//! Sharing device memory and events with another process.
//!
//! One process exports a buffer or an event, and sends the handle's bytes by any means, such as a
//! socket. The other process opens the handle. The exporter must keep its [`Exported`] value until
//! the other has finished. Streams are not ordered between processes, so share an event for that.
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
mod handle;
mod memory;

pub(crate) use memory::allocate;

pub use crate::shareable::{Exported, HandleType, ShareableHandle};
pub use event::EventHandle;
pub use handle::MemoryHandle;

use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::shareable::RAW_BYTES;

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
