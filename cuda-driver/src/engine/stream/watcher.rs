//! The thread that wakes futures.
//!
//! It asks the driver instead of being called back: a host function stalls its stream, is never
//! called after a fault, and cannot follow an event.

use std::sync::{Arc, Condvar, Weak};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result};
use crate::base::process;
use crate::base::sync::{Mutex, lock, wait, wait_at_most};
use crate::base::user_code::contain_panic;
use crate::engine::event::Event;
use crate::engine::order::{Marker, Use};

const SHORTEST_PAUSE: Duration = Duration::from_micros(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// Keeps both the delay and the cost of asking a small part of the wait.
pub(super) fn pause_after(waited: Duration) -> Duration {
    (waited / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

/// What is waited for.
pub(super) enum Point {
    /// The end of a stream, and the last operation before it.
    Marker(Marker, Use),
    Event(Event),
}

impl Point {
    pub(super) fn is_complete(&self) -> Result<bool> {
        process::ensure_callable()?;
        let complete = match self {
            Self::Marker(marker, latest) => marker.is_complete().inspect(|&is_complete| {
                if is_complete {
                    latest.retire();
                }
            }),
            Self::Event(event) => event.is_complete(),
        };
        match complete {
            // The point is older than the reset, which has waited for it.
            Err(Error::DeviceReset) => Ok(true),
            other => other,
        }
    }
}

/// What a future shares with the thread.
pub(super) struct Watch {
    point: Point,
    since: Instant,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Present while the thread has the watch on its list.
    waker: Option<Waker>,
    outcome: Option<Result<()>>,
}

struct Arrivals {
    watches: Vec<Weak<Watch>>,
    has_thread: bool,
}

static ARRIVALS: Mutex<Arrivals> = Mutex::new(Arrivals {
    watches: Vec::new(),
    has_thread: false,
});
static ARRIVED: Condvar = Condvar::new();

impl Watch {
    pub(super) fn new(point: Point) -> Arc<Self> {
        Arc::new(Self {
            point,
            since: Instant::now(),
            progress: Mutex::default(),
        })
    }

    /// Whether the point is reached. If not, `waker` is woken once it is, or cannot be.
    pub(super) fn poll(self: &Arc<Self>, waker: &Waker) -> Result<bool> {
        // Wakers are the user's code, so none is cloned or dropped under the lock.
        let waker = waker.clone();
        let complete = self.point.is_complete();
        let mut progress = lock(&self.progress);
        if let Some(outcome) = progress.outcome.take() {
            return outcome.map(|()| true);
        }
        if complete? {
            return Ok(true);
        }
        let earlier = progress.waker.replace(waker);
        drop(progress);
        if earlier.is_none() && self.hand_to_thread().is_err() {
            // The process may start no more threads, so the executor has to ask again by itself.
            let waker = lock(&self.progress).waker.take();
            waker.into_iter().for_each(Waker::wake);
        }
        Ok(false)
    }

    fn hand_to_thread(self: &Arc<Self>) -> Result<()> {
        let mut arrivals = lock(&ARRIVALS);
        if !arrivals.has_thread {
            let builder = thread::Builder::new().name("cuda-completion".into());
            builder.spawn(watch_for_ever)?;
            arrivals.has_thread = true;
        }
        arrivals.watches.push(Arc::downgrade(self));
        ARRIVED.notify_one();
        Ok(())
    }

    /// Wakes the future, or else says how soon to look again.
    fn look(&self) -> Option<Duration> {
        let outcome = match self.point.is_complete() {
            Ok(false) => return Some(pause_after(self.since.elapsed())),
            outcome => outcome.map(drop),
        };
        let mut progress = lock(&self.progress);
        progress.outcome = Some(outcome);
        let waker = progress.waker.take();
        drop(progress);
        waker?.wake();
        None
    }
}

fn watch_for_ever() {
    let mut watches = Vec::new();
    let mut pause = LONGEST_PAUSE;
    loop {
        let mut arrivals = lock(&ARRIVALS);
        if arrivals.watches.is_empty() {
            arrivals = if watches.is_empty() {
                wait(&ARRIVED, arrivals)
            } else if cfg!(windows) {
                // A timed wait would last a tick of 15 ms there, and a sleep has a finer timer.
                drop(arrivals);
                thread::sleep(pause);
                lock(&ARRIVALS)
            } else {
                wait_at_most(&ARRIVED, arrivals, pause)
            };
        }
        watches.append(&mut arrivals.watches);
        drop(arrivals);
        pause = LONGEST_PAUSE;
        watches.retain(|watch| {
            // One executor's panic must not strand the futures of the others.
            let next = contain_panic("a waker", || watch.upgrade()?.look()).flatten();
            next.inspect(|&next| pause = pause.min(next)).is_some()
        });
    }
}
