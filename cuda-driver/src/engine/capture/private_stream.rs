//! What the operations of a stream do when it is private to a capture.

use std::sync::Arc;

use cuda_sys::{CUevent_record_flags, CUevent_wait_flags, CUstream};

use super::state::{Point, State};
use super::{Capture, driver};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::sync::lock;
use crate::engine::allocator;
use crate::engine::context::Active;
use crate::engine::event::Event;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

pub(crate) const ENDED: Error = Error::InvalidArgument {
    reason: std::borrow::Cow::Borrowed("this stream was private to a capture that has ended"),
};

/// The place of a private stream in its capture.
pub(crate) struct PrivateStream {
    capture: Arc<Capture>,
    pub(crate) index: usize,
    pub(crate) raw: Handle<CUstream>,
}

impl PrivateStream {
    pub(crate) fn new_stream(capture: &Arc<Capture>, index: usize) -> Result<Stream> {
        capture.origin.private_sibling(|raw| Self {
            capture: capture.clone(),
            index,
            raw: Handle::new(raw),
        })
    }

    pub(crate) fn origin(&self) -> &Stream {
        &self.capture.origin
    }

    pub(crate) fn shares_capture_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.capture, &other.capture)
    }

    pub(crate) fn ensure_open(&self) -> Result<()> {
        self.with_state(|_, _| Ok(()))
    }

    /// The capture cannot end, and its other streams wait, during `f`.
    pub(crate) fn with_state<R>(
        &self,
        f: impl FnOnce(&Active<'_>, &mut State) -> Result<R>,
    ) -> Result<R> {
        let active = self.origin().context().enter()?;
        f(&active, lock(&self.capture.state).as_mut().ok_or(ENDED)?)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn submit<R>(
        &self,
        usages: &[Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let (value, _) =
            self.with_state(|active, state| self.submit_to(active, state, usages, enqueue))?;
        Ok(value)
    }

    fn submit_to<R>(
        &self,
        active: &Active<'_>,
        state: &mut State,
        usages: &[Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<(R, Point)> {
        let _holds = state.footprint.admit(usages)?;
        state.order(active, self.index, usages)?;
        let result = enqueue(self.raw.get());
        let noted = state.note(active, self.index, usages);
        Ok((result?, noted?))
    }

    /// Allocates a block that stays with the graph. If `class` is given, a dropped block of that
    /// size may be reused.
    pub(crate) fn allocate(&self, bytes: usize, class: Option<usize>) -> Result<Arc<Resource>> {
        let found = self.with_state(|_, state| {
            let Some(class) = class else { return Ok(None) };
            match (state.dropped_block(self.index, class), &self.capture.arena) {
                (None, Some(arena)) => state.shared_block(&**arena, class),
                (dropped, _) => Ok(dropped),
            }
        })?;
        if let Some(block) = found {
            return Ok(block);
        }
        // The lock is not held here, because a full device could not run the cleanups that make
        // room under it.
        let block = allocator::allocate(self.origin(), bytes)?;
        self.with_state(|_, state| {
            state.add_block(&block);
            Ok(())
        })?;
        Ok(block)
    }

    pub(crate) fn fork(&self) -> Result<Stream> {
        self.add_branch(|index| Self::new_stream(&self.capture, index))
    }

    /// A fork that has the handle of `ordinary`, which is captured from now until the end.
    pub(crate) fn fork_onto(&self, ordinary: &Stream) -> Result<Stream> {
        self.add_branch(|index| {
            Ok(ordinary.private_alias(Self {
                capture: self.capture.clone(),
                index,
                raw: Handle::new(ordinary.as_raw()),
            }))
        })
    }

    fn add_branch(&self, stream: impl FnOnce(usize) -> Result<Stream>) -> Result<Stream> {
        self.with_state(|active, state| {
            let index = state.streams().len();
            let fork = stream(index)?;
            state.catch_up(active, self.index)?;
            // SAFETY: both streams are alive.
            unsafe { driver::link(fork.context(), self.raw.get(), fork.queue().raw()) }?;
            state.add_stream(fork.clone());
            state.join(active, index, self.index)?;
            Ok(fork)
        })
    }

    pub(crate) fn join(&self, other: &Self) -> Result<()> {
        self.with_state(|active, state| state.join(active, self.index, other.index))
    }

    /// Adds a node that records the event. If the event were recorded in the plain way, any
    /// ordinary stream that waited for it would be drawn into the capture.
    pub(crate) fn record(&self, event: &Event) -> Result<()> {
        let (raw, kept) = (event.as_raw(), event.kept());
        let external = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
        // SAFETY: the stream is being captured, and the graph keeps the event alive.
        let enqueue = |stream| unsafe { call!(cu_event_record_with_flags(raw, stream, external)) };
        self.with_state(|active, state| {
            let ((), point) =
                self.submit_to(active, state, &[Usage::new(&kept, Access::Read)], enqueue)?;
            state.events.insert(Handle::new(raw), point);
            Ok(())
        })
    }

    pub(crate) fn wait(&self, event: &Event) -> Result<()> {
        let (raw, kept) = (event.as_raw(), event.kept());
        let external = CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL.0;
        // SAFETY: the stream is being captured, and the graph keeps the event alive.
        let enqueue = |stream| unsafe { call!(cu_stream_wait_event(stream, raw, external)) };
        self.with_state(
            |active, state| match state.events.get(&Handle::new(raw)).cloned() {
                Some(point) => state.follow(active, self.index, &[point]),
                None => self
                    .submit_to(active, state, &[Usage::new(&kept, Access::Read)], enqueue)
                    .map(drop),
            },
        )
    }
}
