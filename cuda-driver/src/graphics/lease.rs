//! Memory that a graphics API lends for the length of a closure.

use std::mem;
use std::sync::{Arc, Mutex};

use cuda_sys::{CUdeviceptr, CUevent_wait_flags, CUstream};

use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::{lock, unlocked};
use crate::engine::context::{Context, Hold};
use crate::engine::order::{Access, Marker, Usage};
use crate::engine::resource::{Allocation, Backing};
use crate::engine::stream::Stream;

/// What has been handed out so far. All of it is revoked when the closure ends.
pub(super) struct Lease<'a> {
    stream: &'a Stream,
    lent: Mutex<Vec<Arc<Allocation>>>,
}

impl Lease<'_> {
    /// Calls `take`, `body` and `give_back` in turn; the last also if `body` fails or panics.
    /// Work on the lent memory, on any stream, comes between what the other two queue on `stream`.
    /// Those two run with `context` current.
    pub(super) fn run<T: Copy, R>(
        context: &Context,
        stream: &Stream,
        take: impl FnOnce(CUstream) -> Result<T>,
        body: impl FnOnce(&Lease<'_>, T) -> Result<R>,
        give_back: impl FnOnce(CUstream, T) -> Result<()>,
    ) -> Result<R> {
        let _hold = context.anchor.hold()?;
        let active = stream.context().enter()?;
        ensure_same_context(context, stream)?;
        stream
            .timeline()
            .refuse_capture("mapping a graphics resource")?;
        let taken = take(stream.timeline().raw())?;
        drop(active);
        let lent = Mutex::default();
        let mut term = Term {
            lease: Lease { stream, lent },
            give_back: Some(move |stream| give_back(stream, taken)),
            _hold,
        };
        let result = body(&term.lease, taken);
        let ended = term.end();
        result.and_then(|value| ended.map(|()| value))
    }

    /// The record of a range of memory, or with an address of 0, of a set of arrays.
    pub(super) fn lend(&self, address: CUdeviceptr, bytes: usize) -> Result<Arc<Allocation>> {
        let context = self.stream.context().clone();
        let mut allocation = Allocation::new(context, address, bytes, Backing::Unowned);
        unlocked(&mut allocation.record).scoped = true;
        let allocation = Arc::new(allocation);
        self.stream
            .submit(&mut [Usage::new(&allocation, Access::Write)], |_| Ok(()))?;
        lock(&self.lent).push(allocation.clone());
        Ok(allocation)
    }

    /// Not empty, or every context would count as reaching the arrays.
    pub(super) fn lend_arrays(&self) -> Result<Arc<Allocation>> {
        self.lend(0, 1)
    }

    pub(super) fn context(&self) -> &Context {
        self.stream.context()
    }

    /// Orders the stream after all use, and refuses more. The context must be active.
    fn revoke(&mut self) -> Result<()> {
        let (stream, flags) = (
            self.stream.timeline().raw(),
            CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT,
        );
        // SAFETY: the stream is alive and its context active.
        let block = |marker: &Marker| unsafe { marker.block(stream, flags) };
        let mut ordered = Ok(());
        for allocation in mem::take(unlocked(&mut self.lent)) {
            let markers = allocation.revoke();
            ordered = ordered.and(markers.and_then(|markers| markers.iter().try_for_each(block)));
        }
        // Lent memory cannot be leaked, so work that cannot be ordered is waited for.
        // SAFETY: the context is current.
        ordered.inspect_err(|_| drop(unsafe { call!(cu_ctx_synchronize()) }))
    }
}

pub(super) fn ensure_same_context(context: &Context, stream: &Stream) -> Result<()> {
    if *context == **stream.context() {
        Ok(())
    } else if context.is_reset() {
        Err(Error::DeviceReset)
    } else {
        Err(Error::invalid(
            "the graphics resource belongs to another context than the stream",
        ))
    }
}

struct Term<'a, F: FnOnce(CUstream) -> Result<()>> {
    lease: Lease<'a>,
    /// `None` once it has ended.
    give_back: Option<F>,
    _hold: Hold,
}

impl<F: FnOnce(CUstream) -> Result<()>> Term<'_, F> {
    fn end(&mut self) -> Result<()> {
        let Some(give_back) = self.give_back.take() else {
            return Ok(());
        };
        process::ensure_callable()?;
        let stream = self.lease.stream;
        let active = stream.context().enter();
        let revoked = self.lease.revoke();
        let _active = active?;
        revoked.and(give_back(stream.timeline().raw()))
    }
}

impl<F: FnOnce(CUstream) -> Result<()>> Drop for Term<'_, F> {
    fn drop(&mut self) {
        log_drop_failure("a mapping", self.end());
    }
}
