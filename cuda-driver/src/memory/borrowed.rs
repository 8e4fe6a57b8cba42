//! Another library's memory for the length of a call.

use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{BufferRef, DeviceBuffer};
use crate::base::error::{Result, log_drop_failure};
use crate::base::{process, user_code};
use crate::engine::capture::Capturer;
use crate::engine::order::{Access, Refusal, Usage, Use};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Memory borrowed from another library, which uses it on one of its own streams. It dereferences
/// to [`BufferRef`].
///
/// Work that you queue on this buffer, on any stream, runs after the work that the owner's stream
/// had when the borrow began. Dropping the buffer makes the owner's stream wait for your work. The
/// owner may therefore free the memory in the order of its stream, as PyTorch and CuPy do, while
/// your work is still queued.
///
/// The memory cannot be exported. A graph or batch that uses it returns an error once the buffer is
/// dropped.
#[derive(Debug)]
pub struct BorrowedBuffer<T> {
    buffer: DeviceBuffer<T>,
    stream: Stream,
}

impl<T: Pod> BorrowedBuffer<T> {
    /// Borrows `len` elements. While `stream` is in another library's capture, streams outside that
    /// capture cannot use them.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a null or misaligned address.
    ///
    /// # Safety
    /// `address` points to `len` elements that the stream's context can address. They stay valid
    /// for all work that is queued on `stream` until the result is dropped. Any other access to
    /// them is ordered on that stream.
    pub unsafe fn new(address: CUdeviceptr, len: usize, stream: &Stream) -> Result<Self> {
        let stream = stream.uncaptured().clone();
        let active = stream.context().enter()?;
        let resource = DeviceBuffer::<T>::describe(address, len, stream.context())?;
        // SAFETY: the extent is the caller's promise, and the alignment was checked.
        let buffer = unsafe { DeviceBuffer::from_resource(resource.scoped(), len) };
        let usage = buffer.span.usage(Access::Write);
        if stream.queue().is_in_foreign_capture(&active)? {
            if let Capturer::Foreign(_) = stream.capturer(&active)? {
                usage.resource.refuse(Some(Refusal::Captured));
            }
            stream.submit_in(&active, &[usage], |_| Ok(()))?;
        } else {
            stream.submit_uncaptured(&active, [usage].into_iter(), |_| Ok(()))?;
        }
        drop(active);
        Ok(Self { buffer, stream })
    }
}

impl<T> std::ops::Deref for BorrowedBuffer<T> {
    type Target = BufferRef<T>;

    #[inline]
    fn deref(&self) -> &BufferRef<T> {
        &self.buffer
    }
}

impl<T> std::ops::DerefMut for BorrowedBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut BufferRef<T> {
        &mut self.buffer
    }
}

impl<T> Drop for BorrowedBuffer<T> {
    fn drop(&mut self) {
        let resource = self.buffer.span.resource();
        let is_shared = resource.is_shared();
        let usage = Usage::new(resource, Access::Write);
        // Usually all our work was on the owner's stream, which then has nothing to wait for.
        if !is_shared
            && process::ensure_callable().is_ok()
            && resource.history().is_in_order(self.stream.queue(), usage)
        {
            return;
        }
        let resource = Arc::clone(resource);
        let stream = self.stream.clone();
        user_code::run_drop(move || {
            log_drop_failure("borrowed memory", give_back(&resource, is_shared, &stream));
        });
    }
}

/// Makes the owner's stream wait for all our work on the memory.
fn give_back(resource: &Arc<Resource>, is_shared: bool, stream: &Stream) -> Result<()> {
    let active = stream.context().enter()?;
    if !is_shared || stream.queue().is_in_foreign_capture(&active)? {
        let ordered = stream.submit_in(&active, &[Usage::new(resource, Access::Write)], |_| Ok(()));
        if is_shared {
            resource.revoke();
        }
        return ordered;
    }
    // The wait comes second, since another thread may launch a graph up to the last moment.
    // SAFETY: the stream is alive during a call on it.
    let block = |work: &Use| unsafe { work.block(&active, stream.queue().raw()) };
    resource.revoke().iter().try_for_each(block)
}
