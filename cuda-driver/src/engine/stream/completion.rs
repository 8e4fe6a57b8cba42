//! Waiting for streams and events as a future, or for a limited time.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use super::watcher::{Point, Watch, pause_after};
use crate::base::error::{Error, Result};
use crate::base::process;
use crate::engine::context::Context;
use crate::engine::event::Event;
use crate::engine::stream::Stream;

/// The end of work on a device, as a future that any executor can run.
///
/// It gives the error that waiting would, so it also ends after a fault. It may be dropped at any
/// time, which leaves the work alone. While any is pending, one thread asks the driver at intervals
/// of a sixteenth of the time waited so far, and of a millisecond at most.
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

impl Stream {
    /// A future for the work that is queued now. Work that is queued later does not delay it.
    /// Awaiting `&stream` does the same.
    ///
    /// Its errors are those of [`synchronize`](Self::synchronize).
    #[doc(alias("cuEventRecord", "cuEventQuery"))]
    pub fn completion(&self) -> Completion {
        Completion::new(self.context(), self.present_end("awaiting the stream"))
    }

    /// Waits for the work that is queued now, for `timeout` at most.
    ///
    /// # Errors
    /// [`Error::TimedOut`], with the work still running, or as [`synchronize`](Self::synchronize).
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

impl Event {
    /// A future that ends once the event is [complete](Self::is_complete), so recording it again
    /// meanwhile can delay that. Awaiting `&event` does the same.
    #[doc(alias = "cuEventQuery")]
    pub fn completion(&self) -> Completion {
        Completion::new(self.context(), self.point())
    }

    /// Waits until the event is [complete](Self::is_complete), for `timeout` at most.
    ///
    /// # Errors
    /// [`Error::TimedOut`], with the work still running, or as [`synchronize`](Self::synchronize).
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
