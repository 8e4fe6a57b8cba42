//! Lending pointers to other libraries.

use cuda_sys::CUdeviceptr;

use super::BufferRef;
use crate::base::error::{Result, log_drop_failure};
use crate::engine::order::Access;
use crate::engine::stream::Stream;

impl<T> BufferRef<T> {
    /// Lends the address to code that queues reads of it on `stream`, such as a cuBLAS call.
    ///
    /// During `f` the stream's context is current, and the stream is ordered after earlier writes.
    /// What `f` queued counts as a read, even if it panics. Scopes nest. Meanwhile, launching a
    /// graph or a batch that writes the memory returns [`Error::Busy`](crate::Error::Busy).
    ///
    /// # Errors
    /// [`Error::Unreachable`](crate::Error::Unreachable), or [`Error::Busy`](crate::Error::Busy)
    /// under a conflicting host guard. [`Error::Capturing`](crate::Error::Capturing) if the work
    /// would be missing from a [capture](Stream::capture): the stream is the one that this thread's
    /// capture stands for, or it is outside a capture that has written the memory.
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.lend(stream, Access::Read, f)
    }

    /// As [`with_ptr`](Self::with_ptr), for code that also writes.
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
