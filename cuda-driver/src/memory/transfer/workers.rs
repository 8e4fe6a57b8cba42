//! The threads that help with large copies. They start on first need, and sleep when idle.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar};
use std::{mem, thread};

use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, lock, wait};

/// Each needs a lane, and this many lanes fill the pinned memory that staging may hold.
pub(super) const MOST_THREADS: usize = 15;

/// Zero until it is set or first read.
static THREADS: AtomicUsize = AtomicUsize::new(0);
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    tickets: VecDeque::new(),
    workers: 0,
});
static TICKET_ADDED: Condvar = Condvar::new();

/// How many threads move one large copy, the caller included: 15 or the number of cores, whichever
/// is less, unless [set](set_transfer_threads).
pub fn transfer_threads() -> usize {
    if THREADS.load(Ordering::Relaxed) == 0 {
        let default = thread::available_parallelism()
            .map_or(1, NonZero::get)
            .min(MOST_THREADS);
        let _ = THREADS.compare_exchange(0, default, Ordering::Relaxed, Ordering::Relaxed);
    }
    THREADS.load(Ordering::Relaxed)
}

/// Sets [`transfer_threads`] for the process. With 1, no thread is started, and the driver copies
/// slices by itself.
///
/// # Errors
/// [`Error::InvalidArgument`] unless `threads` is from 1 to 15.
pub fn set_transfer_threads(threads: usize) -> Result<()> {
    if !(1..=MOST_THREADS).contains(&threads) {
        return Err(Error::invalid(format!(
            "a transfer can use 1 to {MOST_THREADS} threads, not {threads}"
        )));
    }
    THREADS.store(threads, Ordering::Relaxed);
    Ok(())
}

struct Queue {
    /// Each invites one worker to a job.
    tickets: VecDeque<Arc<Job>>,
    workers: usize,
}

struct Job {
    /// Really borrowed: its caller does not return while `running` is above zero.
    help: &'static (dyn Fn() + Sync),
    running: Mutex<usize>,
    finished: Condvar,
}

/// Runs `own_part` here, and `help` on up to `helpers` workers. Returns when all have ended.
/// Workers that are not free in time are not waited for, so `own_part` must be able to do it all.
pub(super) fn run_with_helpers(helpers: usize, help: &(dyn Fn() + Sync), own_part: impl FnOnce()) {
    if helpers == 0 {
        return own_part();
    }
    let job = Invitation(Arc::new(Job {
        // SAFETY: dropping the invitation, also on unwinding, waits until no worker can call it.
        help: unsafe { mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(help) },
        running: Mutex::new(0),
        finished: Condvar::new(),
    }));
    let mut queue = lock(&QUEUE);
    queue.tickets.extend((0..helpers).map(|_| job.0.clone()));
    while queue.workers < helpers
        && thread::Builder::new()
            .name("cuda-transfer".into())
            .spawn(work)
            .is_ok()
    {
        queue.workers += 1;
    }
    drop(queue);
    TICKET_ADDED.notify_one();
    own_part();
}

struct Invitation(Arc<Job>);

impl Drop for Invitation {
    fn drop(&mut self) {
        lock(&QUEUE)
            .tickets
            .retain(|ticket| !Arc::ptr_eq(ticket, &self.0));
        let mut running = lock(&self.0.running);
        while *running != 0 {
            running = wait(&self.0.finished, running);
        }
    }
}

fn work() {
    let mut queue = lock(&QUEUE);
    loop {
        let Some(job) = queue.tickets.pop_front() else {
            queue = wait(&TICKET_ADDED, queue);
            continue;
        };
        // Counted before the queue is unlocked, so that the caller sees a ticket or a runner.
        *lock(&job.running) += 1;
        let waiting = queue.tickets.len();
        drop(queue);
        // Workers wake each other, which leaves the caller free to start copying.
        (0..waiting.min(2)).for_each(|_| TICKET_ADDED.notify_one());
        (job.help)();
        *lock(&job.running) -= 1;
        job.finished.notify_one();
        queue = lock(&QUEUE);
    }
}
