//! A word that the host and streams use at the same time.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::CUdeviceptr;

use super::Word;
use super::cell::Cell;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::engine::resource::{MemoryKind, Resource};
use crate::kernel::{Argument, AsArgument};

/// A word in host memory that the host, streams and kernels read and write at any time, as an
/// atomic. A clone is another handle to the same word.
///
/// Unlike a buffer, it does not order the streams that use it, which is what lets a later write end
/// an earlier wait. Dropping it does not end any wait. Its memory is reused for another signal once
/// the work on it has finished.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::stream_ops::{Condition, Signal};
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = cuda_driver::Stream::new(&context)?;
/// let mut buffer = stream.alloc::<u8>(4)?;
/// let go = Signal::new(&context, 0u32)?;
///
/// stream.wait_signal(&go, Condition::AtLeast(1))?;
/// stream.fill(&mut buffer, 9)?; // queued ahead of time
/// assert!(!stream.is_complete()?);
///
/// go.store(1)?;
/// assert_eq!(stream.to_vec(&buffer)?, [9; 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Signal<T> {
    cell: Cell,
    resource: Arc<Resource>,
    word: PhantomData<T>,
}

impl<T: Word> Signal<T> {
    /// Creates a signal that holds `value`. Streams of every context can use it.
    #[doc(alias("cuMemHostRegister", "cuMemHostGetDevicePointer"))]
    pub fn new(context: &Arc<Context>, value: T) -> Result<Self> {
        let active = context.enter_relaxed()?;
        let (cell, give_back) = Cell::take(&active, context)?;
        cell.word().store(value.into(), Ordering::Release);
        let place = (cell.word().as_ptr().cast(), cell.address);
        // SAFETY: the word is initialised, and the cleanup keeps it.
        let resource = unsafe {
            Resource::host_visible(
                context,
                MemoryKind::Pinned,
                place,
                size_of::<T>(),
                give_back.into(),
            )
        };
        Ok(Self {
            cell,
            resource: Arc::new(resource),
            word: PhantomData,
        })
    }

    /// The present value. It neither waits nor calls the driver, so a host callback may use it.
    ///
    /// # Errors
    /// [`Error::DeviceReset`] or [`Error::Forked`].
    pub fn load(&self) -> Result<T> {
        let bytes = self.atomic()?.load(Ordering::Acquire).to_le_bytes();
        Ok(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]))
    }

    /// Sets the value now, which ends the waits that it satisfies. Like [`load`](Self::load), it
    /// does not call the driver, and has the same errors.
    pub fn store(&self, value: T) -> Result<()> {
        self.atomic()?.store(value.into(), Ordering::Release);
        Ok(())
    }

    fn atomic(&self) -> Result<&AtomicU64> {
        if process::is_forked() {
            // The driver may keep registered pages out of a child.
            Err(Error::Forked)
        } else if self.context().is_reset() {
            Err(Error::DeviceReset)
        } else {
            Ok(self.cell.word())
        }
    }
}

impl<T> Signal<T> {
    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        self.resource.context()
    }

    /// The word's device address, valid while this signal lives. Access it atomically.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.resource.address()
    }

    pub(super) fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }
}

/// Passes the word's address, which the kernel may read and write with atomics of system scope.
impl<T> AsArgument for &Signal<T> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::word(self.as_raw()).using(&self.resource, Access::Read))
    }
}

impl<T: Word> fmt::Debug for Signal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal")
            .field("value", &self.load().ok())
            .field("device", &self.context().device())
            .finish()
    }
}
