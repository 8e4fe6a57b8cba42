//! Sharing memory and semaphores with Vulkan, Direct3D and NvSci.
//!
//! The other API allocates the memory and exports it. You import it as an [`ExternalMemory`], and
//! map buffers or arrays onto that, which work like any others. The two sides take turns on the
//! memory through an [`ExternalSemaphore`]. Both must use the same GPU, so pick the device whose
//! [UUID](crate::Device::uuid) the other API reports.
//!
//! ```no_run
//! # #[cfg(unix)]
//! # fn draw(stream: &cuda_driver::Stream, memory_fd: std::os::fd::BorrowedFd,
//! #     timeline_fd: std::os::fd::BorrowedFd) -> cuda_driver::Result<()> {
//! use cuda_driver::external::*;
//!
//! let (context, flags) = (stream.context(), ExternalMemoryFlags::empty());
//! // SAFETY: Vulkan exported 4 MiB and a timeline semaphore, and leaves the memory alone
//! // from when it signals 1 until it sees 2.
//! let (mut pixels, turn) = unsafe {
//!     let memory = ExternalMemory::import(context, MemoryHandle::OpaqueFd(memory_fd), 4 << 20, flags)?;
//!     let turn = ExternalSemaphore::import(context, SemaphoreHandle::TimelineFd(timeline_fd))?;
//!     (memory.map_buffer::<u32>(0, 1 << 20)?, turn)
//! };
//! stream.wait_semaphores(&[(&turn, SemaphoreValue::Counter(1))])?;
//! stream.fill(&mut pixels, 0xff00_00ff)?;
//! stream.signal_semaphores(&[(&turn, SemaphoreValue::Counter(2))])?;
//! # Ok(()) }
//! ```

mod array;
mod handle;
mod memory;
#[cfg(feature = "nvsci")]
mod nvsci;
mod semaphore;
mod value;

pub(crate) use value::Batch;

pub use handle::{MemoryHandle, NtObject, SemaphoreHandle};
pub use memory::{ExternalMemory, ExternalMemoryFlags};
#[cfg(feature = "nvsci")]
pub use nvsci::{NvSciFence, NvSciSyncUse};
pub use semaphore::ExternalSemaphore;
pub use value::SemaphoreValue;
