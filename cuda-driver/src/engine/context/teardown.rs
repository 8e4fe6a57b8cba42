//! What happens when the last handle of a context drops.

use std::sync::Arc;
use std::{mem, thread};

use super::cleanup::Pending;
use super::remains::Remains;
use super::{Anchor, Context, Ownership, Scope};
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::{into_inner, unlocked};
use crate::engine::order::Visits;

struct Teardown {
    anchor: Arc<Anchor>,
    ownership: Ownership,
    visits: Visits,
    cleanups: Vec<Pending>,
    remains: Remains,
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_reset() {
            return;
        }
        let teardown = Teardown {
            anchor: self.anchor.clone(),
            ownership: mem::replace(&mut self.ownership, Ownership::Borrowed),
            visits: mem::take(&mut self.visits),
            cleanups: mem::take(unlocked(&mut self.cleanups.pending)),
            remains: self.remains.clone(),
        };
        process::run_drop(move || teardown.run());
    }
}

impl Teardown {
    fn run(mut self) {
        if let Err(error) = self.release_contents() {
            // Completion is unknown, so everything stays.
            mem::forget(self);
            return log_drop_failure("a context", Err(error));
        }
        // Only calls on other contexts that are looking at our events remain, and those are done.
        let closed = loop {
            match self.anchor.gate.close() {
                Some(closed) => break closed,
                None => thread::yield_now(),
            }
        };
        closed.end();
        if let Ownership::Owned(destroy) = self.ownership {
            let destroy = into_inner(destroy);
            log_drop_failure("a context", destroy());
        }
    }

    fn release_contents(&mut self) -> Result<()> {
        let _active = self.anchor.enter()?;
        self.visits.synchronize()?;
        // SAFETY: the context is current.
        unsafe { call!(cu_ctx_synchronize()) }?;
        self.cleanups.drain(..).for_each(Pending::run_when_ready);
        self.remains.release(&[Scope::Context, Scope::Process]);
        self.anchor.spare_events.destroy()
    }
}
