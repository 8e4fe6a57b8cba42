//! The threads that do the host's part of large copies. They start on first need, serve all jobs in
//! turn, a piece at a time, and sleep when idle.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};
use std::{hint, mem, thread};

use super::cores;
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, lock, rank, try_lock, wait};
use crate::base::user_code::contain_panic;

/// How long a thread looks for work before it sleeps. Waking it takes about as long.
pub(super) const PATIENCE: Duration = Duration::from_micros(100);

/// Does the piece of this number.
type Work<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

struct Pool {
    jobs: Vec<Arc<Job>>,
    workers: usize,
    /// The workers that sleep, and have not been called.
    sleeping: usize,
    /// The workers that have been called, and are not awake yet.
    called: usize,
}

static POOL: Mutex<Pool, { rank::LEAF }> = Mutex::new(Pool {
    jobs: Vec::new(),
    workers: 0,
    sleeping: 0,
    called: 0,
});
static CALL: Condvar = Condvar::new();
/// Tells a worker that its copy of the list of jobs is out of date.
static JOBS_EVER: AtomicUsize = AtomicUsize::new(0);
/// The workers that are looking for a piece, or have been called to.
static SEARCHING: AtomicUsize = AtomicUsize::new(0);

/// Numbered pieces of work, which are taken in order once they are offered.
pub(super) struct Job {
    /// Valid while a piece is taken and not finished.
    work: *const Work<'static>,
    /// How many may work on it at once, the caller included.
    threads: usize,
    offered: AtomicUsize,
    /// `usize::MAX` once the job is closed.
    taken: AtomicUsize,
    finished: AtomicUsize,
    has_failed: AtomicBool,
    failure: Mutex<Option<Error>, { rank::LEAF }>,
    caller_sleeps: AtomicBool,
    piece_finished: Condvar,
}

// SAFETY: the pointer stands for a shared reference to something that is `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

/// Lets up to `threads` threads do the pieces that `lead` offers, and returns when none is running.
/// Workers may all be busy elsewhere, so `lead` must be ready to [do](Job::do_a_piece) any of them.
pub(super) fn with_job(
    threads: usize,
    work: &Work<'_>,
    lead: impl FnOnce(&Job) -> Result<()>,
) -> Result<()> {
    let open = Open(Arc::new(Job {
        // SAFETY: only the lifetime changes. Closing waits for all pieces, also on unwinding.
        work: unsafe { mem::transmute::<*const Work<'_>, *const Work<'static>>(work) },
        threads,
        offered: AtomicUsize::new(0),
        taken: AtomicUsize::new(0),
        finished: AtomicUsize::new(0),
        has_failed: AtomicBool::new(false),
        failure: Mutex::new(None),
        caller_sleeps: AtomicBool::new(false),
        piece_finished: Condvar::new(),
    }));
    let job = open.0.clone();
    if threads > 1 {
        start(threads - 1);
        lock(&POOL).jobs.push(job.clone());
        JOBS_EVER.fetch_add(1, SeqCst);
    }
    let led = lead(&job);
    drop(open);
    let failure = lock(&job.failure).take();
    failure.map_or(led, Err)
}

/// Does `pieces` pieces on up to `threads` threads.
pub(super) fn share(pieces: usize, threads: usize, work: &Work<'_>) -> Result<()> {
    if threads == 1 {
        return (0..pieces).try_for_each(work);
    }
    with_job(threads, work, |job| {
        job.offer(pieces);
        while job.taken.load(SeqCst) < pieces && !job.has_failed() {
            job.do_a_piece();
        }
        Ok(())
    })
}

struct Open(Arc<Job>);

impl Drop for Open {
    fn drop(&mut self) {
        let job = &self.0;
        let taken = job.taken.swap(usize::MAX, SeqCst);
        if job.threads > 1 {
            lock(&POOL).jobs.retain(|other| !Arc::ptr_eq(other, job));
        }
        let start = Instant::now();
        while job.finished() < taken && start.elapsed() < PATIENCE {
            hint::spin_loop();
        }
        job.sleep_until_finished(taken);
    }
}

impl Job {
    pub(super) fn offer(&self, pieces: usize) {
        let offered = self.offered.fetch_add(pieces, SeqCst) + pieces;
        let unfinished = offered - self.finished();
        let wanted = unfinished.min(self.threads - 1);
        call_workers(wanted.saturating_sub(self.running()));
    }

    pub(super) fn finished(&self) -> usize {
        self.finished.load(SeqCst)
    }

    pub(super) fn running(&self) -> usize {
        let finished = self.finished();
        self.taken.load(SeqCst) - finished
    }

    /// For pieces that will be offered soon.
    pub(super) fn call_workers(&self) {
        call_workers(self.threads - 1);
    }

    /// [`with_job`] returns the error.
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// For the caller. Returns false if no piece is waiting.
    pub(super) fn do_a_piece(&self) -> bool {
        self.take(usize::MAX).map(|piece| self.run(piece)).is_some()
    }

    /// That many pieces must have been taken.
    pub(super) fn sleep_until_finished(&self, pieces: usize) {
        if self.finished() >= pieces {
            return;
        }
        let mut failure = lock(&self.failure);
        self.caller_sleeps.store(true, SeqCst);
        while self.finished() < pieces {
            failure = wait(&self.piece_finished, failure);
        }
        self.caller_sleeps.store(false, SeqCst);
    }

    /// The next piece, if it is offered and fewer than `limit` are running.
    fn next(&self, limit: usize) -> Option<usize> {
        let finished = self.finished();
        let next = self.taken.load(SeqCst);
        let is_free = next < self.offered.load(SeqCst) && next - finished < limit;
        (is_free && !self.has_failed()).then_some(next)
    }

    fn take(&self, limit: usize) -> Option<usize> {
        loop {
            let next = self.next(limit)?;
            if (self.taken.compare_exchange(next, next + 1, SeqCst, SeqCst)).is_ok() {
                return Some(next);
            }
        }
    }

    fn run(&self, piece: usize) {
        // SAFETY: the piece is taken and not finished, so the caller still lends the work.
        let work = || unsafe { (*self.work)(piece) };
        let panicked = || Err(Error::invalid("a part of the copy panicked"));
        if let Err(error) = contain_panic("a part of a copy", work).unwrap_or_else(panicked) {
            lock(&self.failure).get_or_insert(error);
            self.has_failed.store(true, SeqCst);
        }
        self.finished.fetch_add(1, SeqCst);
        if self.caller_sleeps.load(SeqCst) {
            drop(lock(&self.failure));
            self.piece_finished.notify_one();
        }
    }
}

/// Starts workers until there are this many. Copies do without those that the system refuses.
pub(super) fn start(workers: usize) {
    let mut pool = lock(&POOL);
    while pool.workers < workers {
        let builder = thread::Builder::new().name("cuda-transfer".into());
        if builder.spawn(serve).is_err() {
            return;
        }
        pool.workers += 1;
    }
}

/// Wakes workers until this many are searching.
fn call_workers(wanted: usize) {
    let missing = wanted.saturating_sub(SEARCHING.load(SeqCst));
    if missing == 0 {
        return;
    }
    let mut pool = lock(&POOL);
    let called = missing.min(pool.sleeping);
    pool.sleeping -= called;
    pool.called += called;
    SEARCHING.fetch_add(called, SeqCst);
    drop(pool);
    if called != 0 {
        CALL.notify_one();
    }
}

fn serve() {
    cores::use_all();
    SEARCHING.fetch_add(1, SeqCst);
    let mut jobs = Vec::new();
    let mut jobs_known = 0;
    let mut idle_since = Instant::now();
    loop {
        let jobs_ever = JOBS_EVER.load(SeqCst);
        // All searching workers come here at once, and waiting for the lock would put them to sleep.
        if jobs_ever != jobs_known
            && let Some(pool) = try_lock(&POOL)
        {
            jobs.clone_from(&pool.jobs);
            jobs_known = jobs_ever;
        }
        let mut has_worked = false;
        for job in &jobs {
            if let Some(piece) = job.take(job.threads) {
                SEARCHING.fetch_sub(1, SeqCst);
                job.run(piece);
                SEARCHING.fetch_add(1, SeqCst);
                has_worked = true;
            }
        }
        if !has_worked {
            if idle_since.elapsed() < PATIENCE {
                thread::yield_now();
                continue;
            }
            sleep_until_called();
        }
        idle_since = Instant::now();
    }
}

fn sleep_until_called() {
    let mut pool = lock(&POOL);
    SEARCHING.fetch_sub(1, SeqCst);
    // A piece that was offered just now has counted on this worker.
    if pool.jobs.iter().any(|job| job.next(job.threads).is_some()) {
        SEARCHING.fetch_add(1, SeqCst);
        return;
    }
    pool.sleeping += 1;
    while pool.called == 0 {
        pool = wait(&CALL, pool);
    }
    pool.called -= 1;
    let still_asleep = pool.called;
    drop(pool);
    // Workers wake each other, which leaves the caller free to start copying.
    (0..still_asleep.min(2)).for_each(|_| CALL.notify_one());
}
