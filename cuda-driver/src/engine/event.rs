//! Events: points in a stream, for waiting and timing.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cuda_sys::{CUevent, CUevent_flags};

use crate::base::call::{Handle, Ownership, is_ready};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::sync::{Mutex, lock, rank, try_lock};
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::resource::{Backing, Resource};
use crate::engine::stream::{Queue, Stream};

bitflags::bitflags! {
    /// What an [`Event`] can do besides being waited for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EventFlags: u32 {
        /// The event notes the time, for [`Event::elapsed_since`]. This makes recording it slower.
        const TIMING = 1;
        /// A thread that waits for it sleeps instead of spinning.
        const BLOCKING_SYNC = 2;
        /// Another process can open the event. It cannot be combined with `TIMING`.
        const INTERPROCESS = 4;
    }
}

impl EventFlags {
    fn to_raw(self) -> u32 {
        let bit = |set: bool, flag: CUevent_flags| if set { flag.0 } else { 0 };
        bit(
            !self.contains(Self::TIMING),
            CUevent_flags::CU_EVENT_DISABLE_TIMING,
        ) | bit(
            self.contains(Self::BLOCKING_SYNC),
            CUevent_flags::CU_EVENT_BLOCKING_SYNC,
        ) | bit(
            self.contains(Self::INTERPROCESS),
            CUevent_flags::CU_EVENT_INTERPROCESS,
        )
    }
}

/// A marker for a point in a stream's work.
///
/// [`Stream::record`] places the event after the work that is queued so far, and the event is
/// complete once that work has finished. The host can then wait for it, and so can [another
/// stream](Stream::wait).
///
/// You need no events to order work on buffers, because streams do that by themselves. Use them for
/// timing, for waiting on the host, and for dependencies that no buffer expresses. A clone is
/// another handle to the same event.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{Device, Event, EventFlags};
///
/// let context = Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
/// let start = Event::with_flags(&context, EventFlags::TIMING)?;
/// let end = Event::with_flags(&context, EventFlags::TIMING)?;
///
/// stream.record(&start)?;
/// let _zeros = stream.alloc_zeroed::<f32>(1 << 20)?;
/// stream.record(&end)?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Event(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    raw: Handle<CUevent>,
    ownership: Ownership,
    /// Once a graph uses the event, this takes over destroying it.
    kept: OnceLock<Arc<Resource>>,
    /// Something other than [`Stream::record`] may record it, so its place is unknown.
    is_exposed: AtomicBool,
    /// Locked while it is recorded.
    place: Mutex<Place, { rank::IN_SUBMISSION }>,
}

/// The latest recording, so that a wait for the event can retire the work before it.
#[derive(Clone, Default)]
struct Place {
    queue: Weak<Queue>,
    operation: u64,
    recordings: u64,
}

/// # Creating, waiting and timing
impl Event {
    /// Creates an event without timing, which is the cheapest kind. It counts as complete until it
    /// is first recorded.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::with_flags(context, EventFlags::empty())
    }

    /// Creates an event with flags, such as [`EventFlags::TIMING`].
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for `TIMING` together with `INTERPROCESS`.
    #[doc(alias("cuEventCreate", "cuEventDestroy"))]
    pub fn with_flags(context: &Arc<Context>, flags: EventFlags) -> Result<Self> {
        if flags.contains(EventFlags::TIMING | EventFlags::INTERPROCESS) {
            return Err(Error::invalid("an interprocess event cannot take the time"));
        }
        let _active = context.enter()?;
        // SAFETY: the context is current, and the new event is ours alone.
        let raw = unsafe { query!(cu_event_create(_, flags.to_raw())) }?;
        let event = Self::assemble(raw, context.clone(), Ownership::Owned)?;
        let is_exposed = flags.contains(EventFlags::INTERPROCESS);
        event.0.is_exposed.store(is_exposed, Ordering::SeqCst);
        Ok(event)
    }

    fn assemble(raw: CUevent, context: Arc<Context>, ownership: Ownership) -> Result<Self> {
        let raw = Handle::non_null(raw, "event")?;
        Ok(Self(Arc::new(Shared {
            context,
            raw,
            ownership,
            kept: OnceLock::new(),
            is_exposed: AtomicBool::new(true),
            place: Mutex::default(),
        })))
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// Keeps the event alive for a graph.
    pub(crate) fn kept(&self) -> Arc<Resource> {
        let keep = || {
            let raw = self.0.raw;
            // SAFETY: it runs once, after the last handle, graph and launch.
            let destroy = Cleanup::new(Cost::Quick, move |_| unsafe {
                call!(cu_event_destroy(raw.get()))
            });
            let backing = match self.0.ownership {
                Ownership::Owned => destroy.into(),
                Ownership::Borrowed => Backing::Unowned,
            };
            Arc::new(Resource::keep_alive(self.context(), backing))
        };
        self.0.kept.get_or_init(keep).clone()
    }

    /// Blocks until the event is complete, that is, until the work that was queued before it was
    /// last recorded has finished.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let active = self.context().enter_relaxed()?;
        // SAFETY: the event is alive.
        self.ask(|raw| unsafe { call!(cu_event_synchronize(raw)) })?;
        self.context().release_finished(&active);
        Ok(())
    }

    /// Returns whether the work that was queued before the event was last recorded has finished,
    /// without waiting.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the event is alive.
        is_ready(self.ask(|raw| unsafe { call!(cu_event_query(raw)) }))
    }

    /// If `call` finds the event complete, retires the operations before it.
    fn ask(&self, call: impl FnOnce(CUevent) -> Result<()>) -> Result<()> {
        // A thread that holds the lock is moving the event, and may be blocked in the driver.
        let place = || try_lock(&self.0.place).map(|place| place.clone());
        let before = place();
        call(self.0.raw.get())?;
        if let (Some(before), Some(after)) = (before, place())
            && before.recordings == after.recordings
            && !self.0.is_exposed.load(Ordering::SeqCst)
            && let Some(queue) = before.queue.upgrade()
        {
            queue.progress.retire(before.operation);
        }
        Ok(())
    }

    /// Waits for both events, and returns the time that passed on the device from `start` to this
    /// event. The result is zero if this event came first.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless both have [`EventFlags::TIMING`], belong to one context
    /// and were recorded.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.context()
            .ensure_same(start.context(), "the two events")?;
        start.synchronize()?;
        self.synchronize()?;
        let _active = self.context().enter()?;
        // SAFETY: both events are alive, and the only pointer is the output.
        match unsafe {
            query!(cu_event_elapsed_time(
                _,
                start.0.raw.get(),
                self.0.raw.get()
            ))
        } {
            Ok(ms) => Ok(Duration::try_from_secs_f64(f64::from(ms) / 1e3).unwrap_or_default()),
            Err(error) if error.status() == Some(crate::base::status::Status::InvalidHandle) => {
                Err(Error::invalid(
                    "timing needs two recorded events with `EventFlags::TIMING`",
                ))
            }
            Err(error) => Err(error),
        }
    }
}

/// # Raw handles
impl Event {
    /// The raw handle, valid while this event lives.
    pub fn as_raw(&self) -> CUevent {
        self.0.is_exposed.store(true, Ordering::SeqCst);
        self.0.raw.get()
    }

    /// Takes ownership of a raw event, and destroys it on drop.
    ///
    /// # Safety
    /// `raw` is a live event of `context` that nothing else will destroy.
    pub unsafe fn from_raw(raw: CUevent, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, Ownership::Owned)
    }

    /// Uses another library's event, and never destroys it.
    ///
    /// # Safety
    /// `raw` is an event of `context` that outlives the result and its clones.
    pub unsafe fn borrow_raw(raw: CUevent, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, Ownership::Borrowed)
    }

    /// Gives up ownership and returns the raw handle, without destroying the event.
    ///
    /// # Errors
    /// [`Error::Busy`] while it has a clone, or a graph uses it.
    pub fn into_raw(mut self) -> Result<CUevent, Recoverable<Self>> {
        match Arc::get_mut(&mut self.0).and_then(Shared::disown) {
            Some(()) => Ok(self.as_raw()),
            None => {
                let reason = "other handles or graphs still refer to the event";
                Err(Recoverable::new(Error::Busy { reason }, self))
            }
        }
    }
}

/// # Synchronizing with events
impl Stream {
    /// Records `event` after the work that is now queued on this stream. In a capture, each launch
    /// of the graph records it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the event belongs to another context.
    #[doc(alias("cuEventRecord", "cuEventRecordWithFlags"))]
    pub fn record(&self, event: &Event) -> Result<()> {
        self.context()
            .ensure_same(event.context(), "the event and the stream")?;
        if let Some(private) = self.private() {
            return private.record(event);
        }
        let (active, queue) = (self.context().enter()?, self.queue());
        // An event that another library captures does not follow the stream's real work.
        let is_known = queue.is_one_stream() && !queue.is_in_foreign_capture(&active)?;
        self.submit_in(&active, &[], |stream| {
            let mut place = lock(&event.0.place);
            place.recordings += 1;
            place.queue = Weak::new();
            place.operation = queue.progress.queued();
            // SAFETY: the event and the stream are alive.
            unsafe { call!(cu_event_record(event.0.raw.get(), stream)) }?;
            if is_known {
                place.queue = Arc::downgrade(queue);
            }
            Ok(())
        })
    }

    /// Makes later work on this stream wait for `event`, as it was last recorded. The event may
    /// belong to any context, and the host does not wait.
    ///
    /// In a capture that has not recorded the event itself, each launch of the graph waits for the
    /// event as it was last recorded before that launch.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _hold = event.context().core.hold()?;
        if let Some(private) = self.private() {
            return private.wait(event);
        }
        let active = self.context().enter()?;
        self.submit_in(&active, &[], |stream| {
            // SAFETY: the event and the stream are alive.
            unsafe { call!(cu_stream_wait_event(stream, event.0.raw.get(), 0)) }?;
            self.queue().notice_foreign_capture(&active)
        })
    }
}

impl Shared {
    /// `None` while a graph uses the event.
    fn disown(&mut self) -> Option<()> {
        if let Some(kept) = self.kept.get_mut() {
            Arc::get_mut(kept)?.take_backing();
        }
        self.ownership = Ownership::Borrowed;
        Some(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned && self.kept.get().is_none() {
            let raw = self.raw;
            // SAFETY: nothing else refers to the event, and the driver lets queued waits finish.
            self.context.dispose("an event", move |_| unsafe {
                call!(cu_event_destroy(raw.get()))
            });
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("device", &self.context().device())
            .field("raw", &self.0.raw.get())
            .finish_non_exhaustive()
    }
}
