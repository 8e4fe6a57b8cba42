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
    /// What `f` queued counts as a read, even if it panics. Scopes nest. No other thread may launch
    /// a graph that writes the memory meanwhile.
    ///
    /// # Errors
    /// [`Error::Unreachable`](crate::Error::Unreachable), or [`Error::Busy`](crate::Error::Busy)
    /// under a conflicting host guard.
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
        let _scope = self.span.resource().open_scope(access)?;
        let _active = stream.context().enter()?;
        self.span.resource().ensure_reachable(stream.context())?;
        // `f` is the user's code, so it runs between two submissions and not inside one.
        let note = || stream.submit(&[self.span.usage(access)], |_| Ok(()));
        note()?;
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
