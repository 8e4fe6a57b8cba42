//! Memory that a graphics API lends for the length of a closure.

use std::mem;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUstream};

use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::{Mutex, lock, unlocked};
use crate::engine::context::{Context, Hold};
use crate::engine::order::{Access, Usage};
use crate::engine::resource::{Backing, Reach, Resource};
use crate::engine::stream::Stream;

/// What has been handed out so far. All of it is revoked when the closure ends.
pub(super) struct Lease<'a> {
    stream: &'a Stream,
    lent: Mutex<Vec<Arc<Resource>>>,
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
        let _hold = context.core.hold()?;
        let active = stream.context().enter()?;
        ensure_same_context(context, stream)?;
        stream.refuse_capture(&active, "mapping a graphics resource")?;
        let taken = take(stream.queue().raw())?;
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

    pub(super) fn lend(&self, address: CUdeviceptr, bytes: usize) -> Result<Arc<Resource>> {
        let context = self.stream.context();
        self.track(Resource::device_memory(
            context,
            address,
            bytes,
            Reach::OwnContext,
            Backing::Unowned,
        ))
    }

    fn track(&self, resource: Resource) -> Result<Arc<Resource>> {
        let resource = Arc::new(resource.scoped());
        self.stream
            .submit(&[Usage::new(&resource, Access::Write)], |_| Ok(()))?;
        lock(&self.lent).push(resource.clone());
        Ok(resource)
    }

    /// Not empty, or every context would count as reaching the arrays.
    pub(super) fn lend_arrays(&self) -> Result<Arc<Resource>> {
        self.track(Resource::object(self.stream.context(), Backing::Unowned))
    }

    pub(super) fn context(&self) -> &Context {
        self.stream.context()
    }

    /// Orders the stream after all use, and refuses more.
    fn revoke(&mut self) -> Result<()> {
        let lent = mem::take(unlocked(&mut self.lent));
        let unfinished: Vec<_> = lent.iter().flat_map(|resource| resource.revoke()).collect();
        let active = self.stream.context().enter()?;
        let queue = self.stream.queue();
        let mut elsewhere = unfinished.iter().filter(|used| !used.is_on(queue));
        // SAFETY: the stream is alive.
        let ordered = elsewhere.try_for_each(|used| unsafe { used.block(&active, queue.raw()) });
        // Lent memory cannot be leaked, so work that cannot be ordered is waited for.
        // SAFETY: the context is current.
        ordered.inspect_err(|_| drop(unsafe { call!(cu_ctx_synchronize()) }))
    }
}

pub(super) fn ensure_same_context(context: &Context, stream: &Stream) -> Result<()> {
    context.ensure_same(stream.context(), "the graphics resource and the stream")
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
        let revoked = self.lease.revoke();
        let _active = stream.context().enter()?;
        revoked.and(give_back(stream.queue().raw()))
    }
}

impl<F: FnOnce(CUstream) -> Result<()>> Drop for Term<'_, F> {
    fn drop(&mut self) {
        log_drop_failure("a mapping", self.end());
    }
}
