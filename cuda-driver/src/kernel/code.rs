//! One loaded image: what a library, its module, their functions and their globals share.

use std::iter;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use cuda_sys::{CUdeviceptr, CUstream};

use super::signature::Signatures;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::context::{Cleanup, Context, Cost, Remnant, Scope};
use crate::engine::order::{Access, Claimant, Usage};
use crate::engine::resource::{Allocation, Backing, MemoryKind};
use crate::engine::stream::{CollectIfIdle, Stream};

const REMEMBERED_STREAMS: usize = 32;

pub(super) struct Code {
    /// Each launch reads it, which keeps the code loaded without ordering two launches.
    pub(super) allocation: Arc<Allocation>,
    /// Empty unless the driver cannot tell a kernel's parameters.
    pub(super) signatures: Signatures,
    /// The ids of streams whose read is in the allocation's record, and not marked.
    readers: [AtomicU64; REMEMBERED_STREAMS],
    /// Exposing a global marks those reads, so `readers` no longer holds.
    readers_marked: AtomicBool,
    globals: Link,
    exposing: Mutex<()>,
    /// Last, so that it drops after all that holds the allocation.
    ownership: Ownership,
}

enum Ownership {
    Ours {
        /// Empty once the user has taken the code over.
        unload: Arc<Mutex<Option<Remnant>>>,
        _collect: Option<CollectIfIdle>,
    },
    Borrowed,
    Context,
}

/// A list that only grows, so that launches walk it without a lock.
type Link = OnceLock<Box<Exposed>>;

struct Exposed {
    global: Arc<Allocation>,
    next: Link,
}

impl Code {
    /// `unload` runs once: after the last handle and the last launch, or when the context ends.
    /// The context must be active.
    pub(super) fn owned(
        context: &Arc<Context>,
        signatures: Signatures,
        scope: Scope,
        unload: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let unload = Arc::new(Mutex::new(Some(context.at_end(scope, unload))));
        let remnant = unload.clone();
        // The driver waits for the whole context before it unloads code.
        let cleanup = Cleanup::new(Cost::Synchronizing, move || {
            let remnant = lock(&remnant).take();
            remnant.map_or(Ok(()), Remnant::release)
        });
        // A library holds memory beyond its context, so it is worth looking for a free moment.
        let _collect = (scope == Scope::Process).then(|| CollectIfIdle(context.clone()));
        Self::new(
            context,
            signatures,
            Ownership::Ours { unload, _collect },
            cleanup.into(),
        )
    }

    /// Code that somebody else unloads.
    pub(super) fn borrowed(context: &Arc<Context>) -> Arc<Self> {
        Self::new(
            context,
            Signatures::default(),
            Ownership::Borrowed,
            Backing::Unowned,
        )
    }

    /// One of many handles to code that lives as long as the context.
    pub(super) fn of_context(context: &Arc<Context>, signatures: Signatures) -> Arc<Self> {
        Self::new(context, signatures, Ownership::Context, Backing::Unowned)
    }

    fn new(
        context: &Arc<Context>,
        signatures: Signatures,
        ownership: Ownership,
        backing: Backing,
    ) -> Arc<Self> {
        Arc::new(Self {
            allocation: Arc::new(Allocation::new(context.clone(), 0, 0, backing)),
            signatures,
            ownership,
            readers: [const { AtomicU64::new(u64::MAX) }; _],
            readers_marked: AtomicBool::new(false),
            globals: Link::new(),
            exposing: Mutex::default(),
        })
    }

    pub(super) fn disown(&self) {
        if let Ownership::Ours { unload, .. } = &self.ownership
            && !process::is_forked()
        {
            let remnant = lock(unload).take();
            drop(remnant.and_then(Remnant::withdraw));
        }
    }

    #[inline]
    pub(super) fn context(&self) -> &Arc<Context> {
        &self.allocation.context
    }

    /// As [`Stream::submit`], for usages of which the first is this code's.
    ///
    /// An unmarked read covers all of its stream's later work too, so a stream needs to note only
    /// its first launch. Threads that launch from one module then share no lock.
    #[inline]
    pub(super) fn submit(
        &self,
        stream: &Stream,
        usages: &mut [Usage<'_>],
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        let timeline = stream.timeline();
        let reader = &self.readers[timeline.id as usize % REMEMBERED_STREAMS];
        let is_marked = || self.readers_marked.load(Ordering::SeqCst);
        let is_lazy = timeline.is_owned() && !timeline.exposed.load(Ordering::Relaxed);
        let is_noted = is_lazy && !is_marked();
        if is_noted && reader.load(Ordering::Acquire) != timeline.id {
            // By itself, or it would share the mark that host-visible memory gets at once.
            note_alone(stream, &mut usages[..1])?;
            reader.store(timeline.id, Ordering::Release);
        }
        stream.submit(&mut usages[usize::from(is_noted)..], enqueue)?;
        if is_noted && is_marked() {
            // Another thread's mark may have come before the launch.
            return note_alone(stream, &mut usages[..1]);
        }
        Ok(())
    }

    /// The globals that the host has looked up. Every launch counts as writing them.
    #[inline]
    pub(super) fn exposed_globals(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        iter::successors(self.globals.get(), |exposed| exposed.next.get())
            .map(|exposed| &exposed.global)
    }

    /// The one allocation of the global at `address`.
    ///
    /// # Safety
    /// It is a global of this code, of this size. Unless `kind` is `Device`, the host can access it.
    pub(super) unsafe fn expose(
        &self,
        address: CUdeviceptr,
        bytes: usize,
        kind: MemoryKind,
    ) -> Result<Arc<Allocation>> {
        if matches!(self.ownership, Ownership::Context) {
            return Err(Error::invalid(
                "the globals of a module from `from_static_ptx` cannot be looked up; load it with `from_ptx`",
            ));
        }
        let find = || {
            let mut globals = self.exposed_globals();
            globals
                .find(|global| (global.address, global.bytes) == (address, bytes))
                .cloned()
        };
        let _exposing = lock(&self.exposing);
        if let Some(global) = find() {
            return Ok(global);
        }
        // Besides this, each global holds the allocation once. Any other holder is a graph.
        if Arc::strong_count(&self.allocation) > 1 + self.exposed_globals().count() {
            let reason = "a graph uses this module, and would not be ordered with a global that it has not seen; look the global up before making the graph";
            return Err(Error::Busy { reason });
        }
        // Launches so far have not counted as writing it.
        self.readers_marked.store(true, Ordering::SeqCst);
        let _idle = self.allocation.claim(Claimant::Transfer, Access::Write)?;

        let code = self.allocation.clone();
        let release = Cleanup::new(Cost::Quick, move || {
            drop(code);
            Ok(())
        });
        let mut global = Allocation::new(self.context().clone(), address, bytes, release.into());
        if kind != MemoryKind::Device {
            // SAFETY: the caller's promise, and loading has initialised it.
            global = unsafe { global.visible_at(kind, address as *mut u8) };
        }
        let mut end = &self.globals;
        while let Some(exposed) = end.get() {
            end = &exposed.next;
        }
        let (global, next) = (Arc::new(global), Link::new());
        Ok(end
            .get_or_init(|| Box::new(Exposed { global, next }))
            .global
            .clone())
    }
}

#[cold]
fn note_alone(stream: &Stream, usages: &mut [Usage<'_>]) -> Result<()> {
    stream.submit(usages, |_| Ok(()))
}
