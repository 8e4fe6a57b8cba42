//! Waiting for streams and events: by blocking, as a future, or for a limited time.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::watcher::{Point, Watch, pause_after};
use crate::base::call::is_ready;
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::{Context, Cost};
use crate::engine::event::Event;
use crate::engine::stream::Stream;

/// A future that is ready when work on a device has finished. Any executor can run it.
///
/// Its output is what a blocking wait would return, so after a fault it ends with an error.
/// Dropping it does not cancel the work. While any such future is pending, one background thread
/// polls the driver. The interval is a sixteenth of the time waited so far, and at most a
/// millisecond.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{BufferRef, PinnedBuffer, Result, Stream};
///
/// async fn sum(stream: &Stream, data: &BufferRef<f32>, host: &mut PinnedBuffer<f32>) -> Result<f32> {
///     stream.copy(host, data)?;
///     stream.await?;
///     Ok(host.read()?.iter().sum()) // the copy is done, so this does not block
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    context: Arc<Context>,
    state: State,
}

enum State {
    Waiting(Arc<Watch>),
    Failed(Error),
    Over,
}

impl Completion {
    fn new(context: &Arc<Context>, point: Result<Point>) -> Self {
        let state = point.map_or_else(State::Failed, |point| State::Waiting(Watch::new(point)));
        let context = context.clone();
        Self { context, state }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<()>> {
        let watch = match mem::replace(&mut self.state, State::Over) {
            State::Waiting(watch) => watch,
            State::Failed(error) => return Poll::Ready(Err(error)),
            State::Over => {
                return Poll::Ready(Err(Error::invalid("the future has completed already")));
            }
        };
        match process::ensure_callable().and_then(|()| watch.poll(task.waker())) {
            Ok(false) => {
                self.state = State::Waiting(watch);
                Poll::Pending
            }
            outcome => Poll::Ready(outcome.map(|_| release_finished(&self.context))),
        }
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion")
            .field("device", &self.context.device())
            .finish_non_exhaustive()
    }
}

/// A program that only ever awaits must get its dropped resources released too.
fn release_finished(context: &Context) {
    if let Ok(active) = context.enter() {
        context.release_finished(&active);
    }
}

fn wait_for(context: &Context, point: &Point, timeout: Duration) -> Result<()> {
    let start = Instant::now();
    while !point.is_complete()? {
        let waited = start.elapsed();
        let left = timeout.checked_sub(waited).ok_or(Error::TimedOut)?;
        thread::sleep(pause_after(waited).min(left));
    }
    release_finished(context);
    Ok(())
}

/// # Synchronizing
impl Stream {
    /// Blocks the calling thread until all work on this stream has finished.
    ///
    /// # Errors
    /// [`Error::Fault`] if work has faulted on the device, and [`Error::Capturing`] if the stream
    /// is being captured.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let active = self.context().enter_relaxed()?;
        self.refuse_capture(&active, "synchronizing")?;
        // Before the wait, after which the pool can give these blocks to any stream.
        self.context()
            .free_dropped_blocks(&active, Some(self.queue()));
        let queued = self.queue().progress.queued();
        // SAFETY: the stream is alive.
        unsafe { call!(cu_stream_synchronize(self.queue().raw())) }?;
        self.queue().progress.retire(queued);
        self.context().collect(&active, Cost::Quick);
        Ok(())
    }

    /// Returns whether all work on this stream has finished, without waiting.
    ///
    /// # Errors
    /// [`Error::Fault`] if work has faulted on the device, and [`Error::Capturing`] if the stream
    /// is being captured.
    #[doc(alias = "cuStreamQuery")]
    pub fn is_complete(&self) -> Result<bool> {
        let active = self.context().enter_relaxed()?;
        self.refuse_capture(&active, "querying the stream")?;
        let queued = self.queue().progress.queued();
        // SAFETY: the stream is alive.
        let is_complete = is_ready(unsafe { call!(cu_stream_query(self.queue().raw())) })?;
        if is_complete {
            self.queue().progress.retire(queued);
        }
        Ok(is_complete)
    }

    /// Returns a future that is ready when the work that is queued now has finished. Work that is
    /// queued later does not delay it. Awaiting `&stream` does the same.
    ///
    /// The future's errors are those of [`synchronize`](Self::synchronize).
    #[doc(alias("cuEventRecord", "cuEventQuery"))]
    pub fn completion(&self) -> Completion {
        Completion::new(self.context(), self.present_end("awaiting the stream"))
    }

    /// Blocks until the work that is queued now has finished, or `timeout` has passed.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if the time runs out; the work keeps running. Also the errors of
    /// [`synchronize`](Self::synchronize).
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        // A new event needs a moment even on an idle stream, which a short time-out would miss.
        if self.is_complete()? {
            release_finished(self.context());
            return Ok(());
        }
        wait_for(self.context(), &self.present_end("synchronizing")?, timeout)
    }

    fn present_end(&self, what: &'static str) -> Result<Point> {
        let active = self.context().enter()?;
        self.refuse_capture(&active, what)?;
        let queue = self.queue_of_this_call();
        let latest = queue.latest();
        // SAFETY: the stream is alive during a call on it.
        let (_, marker) = unsafe { queue.mark_end(&active, queue.raw()) }?;
        Ok(Point::Marker(marker, latest))
    }
}

/// # Futures and time-outs
impl Event {
    /// Returns a future that is ready once the event is [complete](Self::is_complete). Recording
    /// the event again meanwhile can delay it. Awaiting `&event` does the same.
    #[doc(alias = "cuEventQuery")]
    pub fn completion(&self) -> Completion {
        Completion::new(self.context(), self.point())
    }

    /// Blocks until the event is [complete](Self::is_complete), or `timeout` has passed.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if the time runs out; the work keeps running. Also the errors of
    /// [`synchronize`](Self::synchronize).
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        wait_for(self.context(), &self.point()?, timeout)
    }

    fn point(&self) -> Result<Point> {
        let _active = self.context().enter()?;
        Ok(Point::Event(self.clone()))
    }
}

impl IntoFuture for &Stream {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.completion()
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.completion()
    }
}
