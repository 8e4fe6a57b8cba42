//! Events: points in a stream, for waiting and timing.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cuda_sys::{CUevent, CUevent_flags};

use crate::base::call::{Handle, is_ready};
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::resource::{Allocation, Backing};
use crate::engine::stream::Stream;

bitflags::bitflags! {
    /// What an [`Event`] can do besides being waited for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EventFlags: u32 {
        /// It takes the time, for [`Event::elapsed_since`]. Recording is slower.
        const TIMING = 1;
        /// A thread that waits for it sleeps instead of spinning.
        const BLOCKING_SYNC = 2;
        /// Another process can open it. Excludes `TIMING`.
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

/// A point in a stream. Ordering by memory needs none: this is for timing, for waiting on the
/// host, and for dependencies that no buffer expresses. A clone is another handle to the same event.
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
    owned: bool,
    /// Once a graph uses the event, this takes over destroying it.
    kept: OnceLock<Arc<Allocation>>,
}

impl Event {
    /// An event without timing, the cheapest kind. Until it is recorded it counts as complete.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::with_flags(context, EventFlags::empty())
    }

    /// An event with these abilities.
    #[doc(alias("cuEventCreate", "cuEventDestroy"))]
    pub fn with_flags(context: &Arc<Context>, flags: EventFlags) -> Result<Self> {
        if flags.contains(EventFlags::TIMING | EventFlags::INTERPROCESS) {
            return Err(Error::invalid("an interprocess event cannot take the time"));
        }
        let _active = context.enter()?;
        // SAFETY: the context is current, and the new event is ours alone.
        unsafe { Self::from_raw(query!(cu_event_create(_, flags.to_raw()))?, context.clone()) }
    }

    /// Takes over an event, to destroy it on drop.
    ///
    /// # Safety
    /// `raw` is a live event of `context` that nothing else will destroy.
    pub unsafe fn from_raw(raw: CUevent, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, true)
    }

    /// Uses another library's event, and never destroys it.
    ///
    /// # Safety
    /// `raw` is an event of `context` that outlives the result and its clones.
    pub unsafe fn borrow_raw(raw: CUevent, context: Arc<Context>) -> Result<Self> {
        Self::assemble(raw, context, false)
    }

    fn assemble(raw: CUevent, context: Arc<Context>, owned: bool) -> Result<Self> {
        let raw = Handle::non_null(raw, "event")?;
        Ok(Self(Arc::new(Shared {
            context,
            raw,
            owned,
            kept: OnceLock::new(),
        })))
    }

    /// The raw handle, valid while this event lives.
    pub fn as_raw(&self) -> CUevent {
        self.0.raw.get()
    }

    /// Gives the event up without destroying it.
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

    /// The context that it belongs to.
    pub fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    /// Keeps the event alive for a graph.
    pub(crate) fn kept(&self) -> Arc<Allocation> {
        let Shared {
            context,
            raw,
            owned,
            kept,
        } = &*self.0;
        let keep = || {
            let raw = *raw;
            // SAFETY: it runs once, after the last handle, graph and launch.
            let destroy = move || unsafe { call!(cu_event_destroy(raw.get())) };
            let backing = if *owned {
                Cleanup::new(Cost::Quick, destroy).into()
            } else {
                Backing::Unowned
            };
            Arc::new(Allocation::new(context.clone(), 0, 0, backing))
        };
        kept.get_or_init(keep).clone()
    }

    /// Waits for the work before its latest recording.
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let _active = self.context().enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cu_event_synchronize(self.as_raw())) }?;
        self.context().collect(Cost::Quick);
        Ok(())
    }

    /// Whether the work before its latest recording is done, without waiting.
    #[doc(alias = "cuEventQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let _active = self.context().enter()?;
        // SAFETY: the event is alive.
        is_ready(unsafe { call!(cu_event_query(self.as_raw())) })
    }

    /// Waits for both events, and gives the device's time from `start` to this one, or zero if
    /// this one came first.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless both have [`EventFlags::TIMING`], belong to one context
    /// and were recorded.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        if self.context() != start.context() {
            return Err(Error::invalid(
                "the two events belong to different contexts",
            ));
        }
        start.synchronize()?;
        self.synchronize()?;
        let _active = self.context().enter()?;
        // SAFETY: both events are alive, and the only pointer is the output.
        match unsafe { query!(cu_event_elapsed_time(_, start.as_raw(), self.as_raw())) } {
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

impl Stream {
    /// Moves `event` to the present end of this stream. In a capture, each replay does so.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the event belongs to another context.
    #[doc(alias("cuEventRecord", "cuEventRecordWithFlags"))]
    pub fn record(&self, event: &Event) -> Result<()> {
        let _active = event.context().enter()?;
        if event.context() != self.context() {
            return Err(Error::invalid(
                "the event belongs to another context than the stream",
            ));
        }
        if let Some(lane) = &self.timeline().lane {
            return lane.record(event);
        }
        // SAFETY: the event and the stream are alive.
        self.submit(&mut [], |stream| unsafe {
            call!(cu_event_record(event.as_raw(), stream))
        })
    }

    /// Makes later work on this stream wait for the latest recording of `event`, which may belong
    /// to any context. The host does not wait.
    ///
    /// In a capture that has not recorded the event, each replay waits for the latest recording
    /// before its launch.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let _hold = event.context().anchor.hold()?;
        if let Some(lane) = &self.timeline().lane {
            return lane.wait(event);
        }
        self.submit(&mut [], |stream| {
            // SAFETY: the event and the stream are alive.
            unsafe { call!(cu_stream_wait_event(stream, event.as_raw(), 0)) }?;
            self.timeline().notice_foreign_capture()
        })
    }
}

impl Shared {
    /// `None` while a graph uses the event.
    fn disown(&mut self) -> Option<()> {
        if let Some(kept) = self.kept.get_mut() {
            Arc::get_mut(kept)?.backing = Backing::Unowned;
        }
        self.owned = false;
        Some(())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.owned && self.kept.get().is_none() {
            let raw = self.raw;
            // SAFETY: nothing else refers to the event, and the driver lets queued waits finish.
            self.context.dispose("an event", move || unsafe {
                call!(cu_event_destroy(raw.get()))
            });
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
