//! Lending pointers to other libraries.

use cuda_sys::CUdeviceptr;

use super::BufferRef;
use crate::base::error::{Result, log_drop_failure};
use crate::engine::order::Access;
use crate::engine::stream::Stream;

/// # Lending the address to another library
impl<T> BufferRef<T> {
    /// Calls `f` with the buffer's address, so that it can queue work on `stream` that reads the
    /// buffer, such as a cuBLAS call.
    ///
    /// While `f` runs, the stream's context is current, and the stream waits for earlier writes to
    /// the buffer. Whatever `f` queues on the stream counts as a read of the buffer, even if `f`
    /// panics. Calls may nest, to lend several buffers. Until `f` returns, launching a graph or a
    /// batch that writes the memory returns [`Error::Busy`](crate::Error::Busy).
    ///
    /// # Errors
    /// - [`Error::Unreachable`](crate::Error::Unreachable) if the stream's device cannot address
    ///   the memory.
    /// - [`Error::Busy`](crate::Error::Busy) if the host holds a conflicting
    ///   [`ReadGuard`](crate::ReadGuard) or [`WriteGuard`](crate::WriteGuard).
    /// - [`Error::Capturing`](crate::Error::Capturing) if the work would be missing from a
    ///   [capture](Stream::capture). That is so if this thread called `capture` on `stream` (use
    ///   the closure's stream instead), or if `stream` is outside a capture that has written the
    ///   memory.
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.lend(stream, Access::Read, f)
    }

    /// Calls `f` with the buffer's address, so that it can queue work on `stream` that reads and
    /// writes the buffer. It works like [`with_ptr`](Self::with_ptr), but the stream also waits for
    /// earlier reads, and the work counts as a write.
    pub fn with_ptr_mut<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        self.lend(stream, Access::Write, f)
    }

    fn lend<R>(
        &self,
        stream: &Stream,
        access: Access,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        let resource = self.span.resource();
        let _scope = resource.lend(access)?;
        let active = stream.context().enter()?;
        resource.ensure_reachable(stream.context())?;
        stream.ensure_no_capture_misses(&active, resource)?;
        // `f` is the user's code, so it runs between two submissions and not inside one.
        let submit = || stream.submit(&[self.span.usage(access)], |_| Ok(()));
        submit()?;
        let note = || submit().inspect_err(|_| resource.history().has_untracked_work = true);
        let mut on_unwind = OnUnwind(Some(&note));
        let value = f(self.as_raw());
        on_unwind.0 = None;
        note().map(|()| value)
    }
}

struct OnUnwind<'a>(Option<&'a dyn Fn() -> Result<()>>);

impl Drop for OnUnwind<'_> {
    fn drop(&mut self) {
        if let Some(note) = self.0 {
            log_drop_failure("a pointer scope", note());
        }
    }
}
