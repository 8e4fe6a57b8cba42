//! One loaded image: what a library, its module, their functions and their globals share.

use std::iter;
use std::sync::{Arc, OnceLock};

use cuda_sys::CUdeviceptr;

use super::signature::Signatures;
use super::static_module::KeptFunctions;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Cleanup, Context, Cost, Finalizer, Lifespan};
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Backing, MemoryKind, Reach, Resource};
use crate::engine::stream::CollectIfIdle;

pub(super) struct Code {
    /// Each launch reads it, which keeps the code loaded without ordering two launches.
    pub(super) resource: Arc<Resource>,
    /// Empty unless the driver cannot tell a kernel's parameters.
    pub(super) signatures: Signatures,

    globals: Link,
    exposing: Mutex<()>,
    /// Present if it is one of many handles to a static module. Each has a resource of its own, so
    /// no global can be tracked.
    pub(super) kept_functions: Option<Arc<KeptFunctions>>,
    /// `None` unless we unload it. Last, so that it drops after all that holds the resource.
    unloading: Option<Unloading>,
}

struct Unloading {
    /// Empty once the user has taken the code over.
    unload: Arc<Mutex<Option<Finalizer>>>,
    _collect: Option<CollectIfIdle>,
}

/// A list that only grows, so that launches walk it without a lock.
type Link = OnceLock<Box<Exposed>>;

struct Exposed {
    global: Arc<Resource>,
    next: Link,
}

impl Code {
    /// `unload` runs once: after the last handle and the last launch, or when the context ends.
    pub(super) fn owned(
        context: &Arc<Context>,
        signatures: Signatures,
        lifespan: Lifespan,
        unload: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let unload = Arc::new(Mutex::new(Some(context.at_end(lifespan, unload))));
        let finalizer = unload.clone();
        // The driver waits for the whole context before it unloads code.
        let cleanup = Cleanup::new(Cost::Synchronizing, move |active| {
            let finalizer = lock(&finalizer).take();
            finalizer.map_or(Ok(()), |unload| unload.release(active))
        });
        // A library holds memory beyond its context, so it is worth looking for a free moment.
        let _collect = (lifespan == Lifespan::Process).then(|| CollectIfIdle(context.clone()));
        Arc::new(Self {
            unloading: Some(Unloading { unload, _collect }),
            ..Self::new(context, signatures, cleanup.into())
        })
    }

    /// Code that somebody else unloads.
    pub(super) fn borrowed(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self::new(context, Signatures::default(), Backing::Unowned))
    }

    /// One of many handles to code that lives as long as the context.
    pub(super) fn of_context(
        context: &Arc<Context>,
        signatures: Signatures,
        functions: Arc<KeptFunctions>,
    ) -> Arc<Self> {
        Arc::new(Self {
            kept_functions: Some(functions),
            ..Self::new(context, signatures, Backing::Unowned)
        })
    }

    fn new(context: &Arc<Context>, signatures: Signatures, backing: Backing) -> Self {
        Self {
            resource: Arc::new(Resource::keep_alive(context, backing)),
            signatures,
            globals: Link::new(),
            exposing: Mutex::default(),
            kept_functions: None,
            unloading: None,
        }
    }

    pub(super) fn disown(&self) {
        if let Some(unloading) = &self.unloading
            && !process::is_forked()
            && let Some(finalizer) = lock(&unloading.unload).take()
        {
            finalizer.withdraw();
        }
    }

    #[inline]
    pub(super) fn context(&self) -> &Arc<Context> {
        self.resource.context()
    }

    /// The globals that the host has looked up. Every launch counts as writing them.
    #[inline]
    pub(super) fn exposed_globals(&self) -> impl Iterator<Item = &Arc<Resource>> {
        iter::successors(self.globals.get(), |exposed| exposed.next.get())
            .map(|exposed| &exposed.global)
    }

    /// The one resource of the global at `address`.
    ///
    /// # Safety
    /// It is a global of this code, of this size. Unless `kind` is `Device`, the host can access it.
    pub(super) unsafe fn expose(
        &self,
        address: CUdeviceptr,
        bytes: usize,
        kind: MemoryKind,
    ) -> Result<Arc<Resource>> {
        if self.kept_functions.is_some() {
            return Err(Error::invalid(
                "the globals of a module from `from_static_ptx` cannot be looked up; load it with `from_ptx`",
            ));
        }
        let find = || {
            let mut globals = self.exposed_globals();
            globals
                .find(|global| (global.address(), global.bytes()) == (address, bytes))
                .cloned()
        };
        let _exposing = lock(&self.exposing);
        if let Some(global) = find() {
            return Ok(global);
        }
        if self.resource.is_used_by_a_graph() {
            let reason = "a graph uses this module, and would not be ordered with a global that it has not seen; look the global up before making the graph";
            return Err(Error::Busy { reason });
        }
        // Launches so far have not counted as writing it.
        let _idle = self.resource.claim(Claimant::Call, Access::Write)?;

        let context = self.context();
        let backing = Cleanup::dropping(self.resource.clone()).into();
        let global = match kind {
            MemoryKind::Device => {
                Resource::device_memory(context, address, bytes, Reach::OwnContext, backing)
            }
            // SAFETY: the caller's promise, and loading has initialised it.
            _ => unsafe {
                Resource::host_visible(context, kind, (address as *mut u8, address), bytes, backing)
            },
        };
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
