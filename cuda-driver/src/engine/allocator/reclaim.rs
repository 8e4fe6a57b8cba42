//! What happens when a driver call runs out of memory: every context on the device gives back what
//! it holds idle, and the call is repeated.
//!
//! The first round takes only what needs no wait. The later ones wait for the work on dropped
//! blocks. Meanwhile other threads take nothing new from the driver, so that they cannot fill their
//! caches again faster than we empty them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::shortage::{self, Relief};
use crate::base::sync::{Mutex, MutexGuard, lock, poll_until, rank};
use crate::base::user_code::Postponing;
use crate::device::Device;
use crate::engine::context::{Active, Context};
use crate::engine::order::Use;

/// Each round after the second frees only what was still live in the one before.
const MOST_ROUNDS: usize = 16;
/// How long other threads are held back at most. There must be a limit, because the work that a
/// round waits for may itself wait for one of those threads.
const LONGEST_HOLD: Duration = Duration::from_millis(500);

static CONTEXTS: Mutex<Vec<Weak<Context>>, { rank::LEAF }> = Mutex::new(Vec::new());
/// One gate for each device. Devices that share a gate wait for each other only when both are full.
static GATES: [Gate; 16] = [const { Gate::new() }; _];

struct Gate {
    reclaiming: Mutex<(), { rank::RECLAIM }>,
    is_closed: AtomicBool,
}

struct Closed {
    gate: &'static Gate,
    _reclaiming: MutexGuard<'static, ()>,
}

impl Gate {
    const fn new() -> Self {
        Self {
            reclaiming: Mutex::new(()),
            is_closed: AtomicBool::new(false),
        }
    }

    fn of(device: Option<Device>) -> &'static Self {
        &GATES[device.map_or(0, Device::ordinal) % GATES.len()]
    }

    fn close(&'static self) -> Closed {
        let _reclaiming = lock(&self.reclaiming);
        self.is_closed.store(true, Ordering::Relaxed);
        Closed {
            gate: self,
            _reclaiming,
        }
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        self.gate.is_closed.store(false, Ordering::Relaxed);
    }
}

/// Registers a new context, so that it gives back its idle memory in a shortage.
pub(crate) fn enlist(context: &Arc<Context>) {
    shortage::relieve_with(start);
    let mut contexts = lock(&CONTEXTS);
    contexts.retain(|context| context.strong_count() != 0);
    contexts.push(Arc::downgrade(context));
}

/// Whether we have no other live context, on any device.
pub(crate) fn is_the_only_context(context: &Context) -> bool {
    let all: Vec<_> = lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect();
    all.iter()
        .all(|other| **other == *context || other.is_reset())
}

/// Waits while another thread is reclaiming memory on this device. The allocator calls it before it
/// takes memory from the driver.
pub(super) fn let_it_finish(device: Device) {
    let is_open = || !Gate::of(Some(device)).is_closed.load(Ordering::Relaxed);
    if !is_open() {
        let start = Instant::now();
        poll_until(|| is_open() || start.elapsed() > LONGEST_HOLD);
    }
}

/// The device of the call that failed. A call that creates a context has none.
fn current_device() -> Option<Device> {
    // SAFETY: the only pointers are the outputs, and the device is the driver's own.
    unsafe {
        let _context = query!(cu_ctx_get_current(_))
            .ok()
            .filter(|raw| !raw.is_null())?;
        Device::from_raw(query!(cu_ctx_get_device(_)).ok()?).ok()
    }
}

fn start() -> Relief {
    let device = current_device();
    let all: Vec<_> = lock(&CONTEXTS).iter().filter_map(Weak::upgrade).collect();
    // A context that is being reset is left out, because the failed call may be a part of that
    // reset, on this very thread.
    let takes_part = |context: &Arc<Context>| {
        device.is_none_or(|device| device == context.device()) && !context.core.gate.is_closed()
    };
    let contexts: Vec<_> = all.into_iter().filter(takes_part).collect();
    let (mut rounds, mut closed) = (0..MOST_ROUNDS, None);
    Box::new(move || {
        let for_each = |step: &dyn Fn(&Context, &Active<'_>) -> Result<()>| {
            let shrinks = |context: &&Arc<Context>| context.shrinks_by(step).unwrap_or(false);
            contexts.iter().filter(shrinks).count() != 0
        };
        for round in &mut rounds {
            let mut has_freed = false;
            if round == 1 {
                // Cleanups take the locks of wrappers, so they run only if this thread has none.
                closed = None;
                has_freed = !Postponing::is_in_force() && for_each(&Context::run_all_cleanups);
            }
            closed.get_or_insert_with(|| Gate::of(device).close());
            has_freed |= match round {
                0 => for_each(&Context::give_back_finished),
                _ => for_each(&Context::give_back_all),
            };
            if has_freed || round != 0 {
                return has_freed;
            }
        }
        false
    })
}

impl Context {
    /// Runs `step` if anything is idle, and tells whether that gave memory to the pool or the device.
    fn shrinks_by(&self, step: &dyn Fn(&Self, &Active<'_>) -> Result<()>) -> Result<bool> {
        let active = self.enter_relaxed()?;
        let measure = || -> Result<_> {
            let pool = self.allocator.pool();
            let reserved = pool.map_or(Ok(0), |pool| pool.reserved(&active))?;
            Ok((self.allocator.ledger.exact_totals(), reserved))
        };
        let (before, reserved_before) = measure()?;
        let has_idle = before.held > before.allocated || reserved_before > before.pooled;
        if !has_idle && !self.has_cleanups() {
            return Ok(false);
        }
        log_drop_failure("idle memory", step(self, &active));
        let (after, reserved_after) = measure()?;
        Ok(after.held < before.held || reserved_after < reserved_before)
    }

    /// Gives the driver the idle blocks whose work has finished.
    pub(super) fn give_back_finished(&self, active: &Active<'_>) -> Result<()> {
        self.evict_all(active);
        self.free_backlog(active, None, usize::MAX);
        self.wait_for_frees(active)?;
        self.allocator
            .pool()
            .map_or(Ok(()), |pool| pool.trim(active))
    }

    fn give_back_all(&self, active: &Active<'_>) -> Result<()> {
        self.evict_all(active);
        for (uses, item) in self.allocator.backlog.take_all() {
            // A block whose work cannot be waited for goes back into the backlog too, and is
            // skipped below.
            let _ = uses.iter().try_for_each(Use::synchronize);
            self.allocator.backlog.push(uses, item);
        }
        // Frees that are queued on the user's streams may not have run yet. During a capture this
        // wait fails, and we go on without it.
        let _ = self.wait_for_all_work(active);
        self.give_back_finished(active)
    }

    /// Releases the dropped resources whose release waits for the device, if no capture forbids it.
    pub(super) fn run_all_cleanups(&self, active: &Active<'_>) -> Result<()> {
        self.evict_all(active);
        match self.wait_for_all_work(active) {
            Err(Error::Busy { .. }) => Ok(()),
            waited => waited.and_then(|()| self.release_after_a_wait(active)),
        }
    }
}
