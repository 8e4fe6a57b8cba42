//! A word that the host and streams use at the same time.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUdeviceptr};

use super::Word;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::{Cleanup, Context, Cost, Relaxed};
use crate::engine::order::Access;
use crate::engine::resource::{Allocation, MemoryKind};
use crate::kernel::{Argument, AsArgument};

/// Registering works on whole pages. A narrow word is the low half of the atomic.
#[repr(align(4096))]
struct Page(AtomicU64);

/// A word in host memory that the host, streams and kernels read and write at any time, as an
/// atomic. A clone is another handle to the same word.
///
/// Unlike a buffer, it orders nothing by itself: that is what lets a later write end an earlier
/// wait. Dropping it ends no wait, and leaves the unpinning to the next [`Context::synchronize`],
/// [`Context::trim`] or pinned allocation after its work.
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
    /// Our own memory, not the driver's, so that the host can end a wait that a reset is behind.
    page: Arc<Page>,
    allocation: Arc<Allocation>,
    word: PhantomData<T>,
}

impl<T: Word> Signal<T> {
    /// A signal that holds `value`, for the streams of every context. It pins a page, which is
    /// slow, so keep it and count upwards.
    #[doc(alias("cuMemHostRegister", "cuMemHostGetDevicePointer"))]
    pub fn new(context: &Arc<Context>, value: T) -> Result<Self> {
        let _active = context.enter()?;
        let _relaxed = Relaxed::new();
        let page = Arc::new(Page(AtomicU64::new(value.into())));
        let host = page.0.as_ptr().cast();
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the page is ours, and the cleanup keeps it until it is unregistered.
        unsafe { call!(cu_mem_host_register(host, size_of::<Page>(), flags)) }?;
        let kept = page.clone();
        let unregister = Cleanup::new(Cost::Synchronizing, move || {
            // SAFETY: a cleanup runs once, after all work on its memory.
            unsafe { call!(cu_mem_host_unregister(kept.0.as_ptr().cast())) }
                .inspect_err(|_| std::mem::forget(kept))
        });
        let mut allocation = Allocation::new(context.clone(), 0, size_of::<T>(), unregister.into());
        // SAFETY: the page is registered, and the other pointer is the output.
        allocation.address = unsafe { query!(cu_mem_host_get_device_pointer(_, host, 0)) }?;
        // SAFETY: the word is initialised, and the cleanup keeps it.
        let allocation = unsafe { allocation.visible_at(MemoryKind::Pinned, host.cast()) };
        Ok(Self {
            page,
            allocation: Arc::new(allocation),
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

    /// Sets the value now, which ends the waits that it satisfies. Otherwise as
    /// [`load`](Self::load).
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
            Ok(&self.page.0)
        }
    }
}

impl<T> Signal<T> {
    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.allocation.context
    }

    /// The word's device address, valid while this signal lives. Access it atomically.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.allocation.address
    }

    pub(super) fn allocation(&self) -> &Arc<Allocation> {
        &self.allocation
    }
}

/// Passes the word's address, which the kernel may read and write with atomics of system scope.
impl<T> AsArgument for &Signal<T> {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        Ok(Argument::word(self.as_raw()).using(&self.allocation, Access::Read))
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
