//! Our work in another library's capture.
//!
//! We see neither the end of that capture nor the launches of its graph. So all that our work uses
//! goes into a [`ForeignCapture`], which the graph owns as a user object. The driver lets go of it
//! once the graph, its instantiations and their launches are gone.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use cuda_sys::{CUevent_wait_flags, CUgraph, CUstream, CUuserObject_flags, Export};

use super::footprint::{Key, key};
use super::{DroppedBlocks, driver};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::base::sync::{Mutex, lock};
use crate::base::user_code;
use crate::engine::allocator;
use crate::engine::context::Active;
use crate::engine::order::{Access, Accesses, Marker, Usage};
use crate::engine::resource::{GraphRef, Resource};
use crate::engine::stream::{Queue, Stream};

/// Whose capture an ordinary stream is in.
pub(crate) enum Capturer {
    /// It is in a capture of ours, in which this private stream has the same handle.
    Ours(Stream),
    Foreign(Arc<ForeignCapture>),
}

/// The foreign captures that we have seen, by the driver's id of each.
#[derive(Default)]
struct Known(Mutex<HashMap<u64, Weak<ForeignCapture>>>);

#[derive(Default)]
pub(crate) struct ForeignCapture {
    state: Mutex<State>,
    dropped: Arc<DroppedBlocks>,
}

#[derive(Default)]
struct State {
    kept: HashMap<Key, Kept>,
    /// The graph names these events, so they must not be recorded again.
    awaited: Vec<Marker>,
    /// The one thread that may use each stream of ours, by its queue's id.
    threads: HashMap<u64, ThreadId>,
    /// Memory comes from here, because on a captured stream the pool would allocate for the graph.
    allocating: Option<Stream>,
}

struct Kept {
    resource: GraphRef,
    /// These replace the resource's history, which captured work does not change.
    accesses: Accesses<Point>,
}

/// The place after a captured operation.
#[derive(Clone)]
struct Point {
    branch: Branch,
    marker: Marker,
}

/// Identifies a stream by its handle, and for the per-thread stream also by the thread. A queue
/// cannot serve for this, because another library's stream gets a new queue each time it is
/// borrowed.
#[derive(Clone, Copy, PartialEq)]
struct Branch(usize, Option<ThreadId>);

impl Branch {
    fn of(queue: &Queue) -> Self {
        let thread = (!queue.is_one_stream()).then(|| thread::current().id());
        Self(queue.raw().addr(), thread)
    }
}

const OTHER_THREAD: Error = Error::Capturing {
    what: "using a stream that another thread has drawn into a capture (give this thread a stream of its own)",
};

impl Stream {
    /// Finds the capture that this ordinary stream is in. It fails on a thread that did not mean to
    /// take part, because that thread's work would become a node instead of running.
    #[cold]
    pub(crate) fn capturer(&self, active: &Active<'_>) -> Result<Capturer> {
        let queue = self.queue();
        if let Some((private, thread)) = self.context().captures.private_stream(queue.raw()) {
            let is_its_thread = thread == thread::current().id();
            return is_its_thread
                .then_some(Capturer::Ours(private))
                .ok_or(OTHER_THREAD);
        }
        let capture = ForeignCapture::of(self, active)?;
        if queue.is_owned() {
            let this_thread = thread::current().id();
            match lock(&capture.state).threads.entry(queue.id) {
                Entry::Occupied(first) if *first.get() == this_thread => {}
                Entry::Vacant(first) if queue.may_be_captured_by_this_thread() => {
                    first.insert(this_thread);
                }
                _ => return Err(OTHER_THREAD),
            }
        }
        Ok(Capturer::Foreign(capture))
    }
}

impl ForeignCapture {
    fn of(stream: &Stream, active: &Active<'_>) -> Result<Arc<Self>> {
        // SAFETY: the stream is alive during a call on it.
        let found = unsafe { driver::graph(active, stream.queue().raw()) }?;
        let (id, graph) = found.ok_or_else(|| {
            let call = Export::cu_stream_get_capture_info.name();
            Error::from_status(call, Status::StreamCaptureInvalidated)
        })?;
        let known = stream.context().extension(|| Ok(Known::default()))?;
        let mut known = lock(&known.0);
        if let Some(capture) = known.get(&id).and_then(Weak::upgrade) {
            return Ok(capture);
        }
        let capture = Arc::new(Self::default());
        // SAFETY: the graph lives at least until its capture ends.
        unsafe { capture.clone().give_to(active, graph) }?;
        known.retain(|_, capture| capture.strong_count() != 0);
        known.insert(id, Arc::downgrade(&capture));
        Ok(capture)
    }

    /// # Safety
    /// `graph` is alive.
    unsafe fn give_to(self: Arc<Self>, _: &Active<'_>, graph: CUgraph) -> Result<()> {
        /// # Safety
        /// `data` is a reference to a capture, which the caller gives up.
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: the driver calls this once, with the pointer below.
            let capture = unsafe { Arc::from_raw(data.cast::<ForeignCapture>()) };
            user_code::run_callback(|| user_code::run_drop(move || drop(capture)));
        }
        let data = Arc::into_raw(self).cast_mut();
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        // SAFETY: the object owns the reference once it exists, and the graph is the caller's promise.
        unsafe {
            let object = query!(cu_user_object_create(
                _,
                data.cast(),
                Some(release),
                1,
                flags
            ))
            .inspect_err(|_| drop(Arc::from_raw(data)))?;
            let retained = call!(cu_graph_retain_user_object(graph, object, 1, 0));
            retained.and(call!(cu_user_object_release(object, 1)))
        }
    }

    /// Captures one operation, after the work outside the capture that `earlier` marks, and after
    /// the captured work of other streams that conflicts with it.
    pub(crate) fn submit<R>(
        &self,
        active: &Active<'_>,
        queue: &Queue,
        usages: &[Usage<'_>],
        earlier: Vec<Marker>,
        enqueue: impl FnOnce(CUstream) -> Result<R>,
    ) -> Result<R> {
        let stream = queue.raw();
        let branch = Branch::of(queue);
        let mut state = lock(&self.state);
        for marker in earlier {
            state.awaited.push(marker.clone());
            // SAFETY: the stream is alive during a call on it.
            unsafe { marker.block(active, stream, CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL) }?;
        }
        for usage in usages {
            let conflicts = state.keep(usage.resource).accesses.conflicts(usage.access);
            for point in conflicts.iter().filter(|point| point.branch != branch) {
                let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
                // SAFETY: as above.
                unsafe { point.marker.block(active, stream, flags) }?;
            }
        }
        let result = enqueue(stream);
        if usages.is_empty() {
            return result;
        }
        // SAFETY: as above.
        let marker = match unsafe { Marker::record(active, stream) } {
            Ok(marker) => marker,
            Err(error) => return result.and(Err(error)),
        };
        let point = Point { branch, marker };
        for usage in usages {
            let accesses = &mut state.keep(usage.resource).accesses;
            accesses.reads.retain(|read| read.branch != branch);
            accesses.push(usage.access, point.clone());
        }
        result
    }

    /// Allocates a block that stays with the graph. If `class` is given, a dropped block of that
    /// size may be reused.
    pub(crate) fn allocate(
        &self,
        stream: &Stream,
        bytes: usize,
        class: Option<usize>,
    ) -> Result<Arc<Resource>> {
        let branch = Branch::of(stream.queue());
        if let Some(block) = class.and_then(|class| self.dropped_block(branch, class)) {
            return Ok(block);
        }
        let allocating = match &mut lock(&self.state).allocating {
            Some(allocating) => allocating.clone(),
            none => none.insert(Stream::create(stream.context())?).clone(),
        };
        // The lock is not held here, because a full device could not run the cleanups that make
        // room under it.
        let block = allocator::allocate(&allocating, bytes)?;
        // The graph then needs no node that waits for the allocation.
        allocating.synchronize()?;
        block.history().scratch_of = Some(Arc::downgrade(&self.dropped));
        lock(&self.state).keep(&block);
        Ok(block)
    }

    /// A block that was allocated and dropped inside, and whose last uses were on this stream.
    fn dropped_block(&self, branch: Branch, class: usize) -> Option<Arc<Resource>> {
        let state = lock(&self.state);
        let block = self.dropped.take(class, |key| {
            let Kept { resource, accesses } = state.kept.get(&key)?;
            let mut uses = accesses.conflicts(Access::Write).iter();
            let is_free = !resource.is_shared()
                && uses.all(|point| point.branch == branch)
                && resource.history().is_scratch();
            is_free.then(|| Arc::clone(resource))
        })?;
        if let Some(entry) = block.block() {
            block.context().allocator.take_from_graphs(entry);
        }
        Some(block)
    }
}

impl State {
    fn keep(&mut self, resource: &Arc<Resource>) -> &mut Kept {
        self.kept.entry(key(resource)).or_insert_with(|| Kept {
            resource: GraphRef::new(resource),
            accesses: Accesses::default(),
        })
    }
}
