//! What happens when the last handle of a context drops.

use std::mem;
use std::sync::Arc;

use super::finalizers::Finalizers;
use super::{Cleanup, Context, ContextCore, Lifespan};
use crate::base::call::Ownership;
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::poll_until;
use crate::base::{process, user_code};
use crate::engine::order::{PeerWork, Use};

struct Teardown {
    core: Arc<ContextCore>,
    ownership: Ownership,
    peer_work: PeerWork,
    cleanups: Vec<(Vec<Use>, Cleanup)>,
    finalizers: Finalizers,
}

impl Drop for Context {
    fn drop(&mut self) {
        if process::is_forked() {
            // The owners that the cleanups keep belong to the parent.
            return mem::forget(mem::take(&mut self.cleanups));
        }
        if self.is_reset() {
            return;
        }
        let teardown = Teardown {
            core: self.core.clone(),
            ownership: self.ownership,
            peer_work: mem::take(&mut self.peer_work),
            cleanups: self.cleanups.take_all(),
            finalizers: self.finalizers.clone(),
        };
        user_code::run_drop(move || teardown.run());
    }
}

impl Teardown {
    fn run(mut self) {
        if let Err(error) = self.release_contents() {
            // Completion is unknown, so everything stays.
            mem::forget(self);
            return log_drop_failure("a context", Err(error));
        }
        // Only calls on other contexts that are looking at our events remain, and those are brief.
        poll_until(|| self.core.gate.close().map(|closed| closed.end()).is_some());
        if self.ownership == Ownership::Owned {
            // SAFETY: this runs once, after the last handle and call of the context.
            let destroyed = unsafe { call!(cu_ctx_destroy(self.core.raw.get())) };
            log_drop_failure("a context", destroyed);
        }
    }

    fn release_contents(&mut self) -> Result<()> {
        let active = self.core.enter_relaxed()?;
        self.peer_work.synchronize()?;
        match self.ownership {
            // Its owner may be capturing.
            Ownership::Borrowed => self.core.wait_until_idle(&active.binding)?,
            // SAFETY: the context is current.
            Ownership::Owned => unsafe { call!(cu_ctx_synchronize()) }?,
        }
        // All work on the context's resources is its own or its peers', and so has finished.
        for (_, cleanup) in self.cleanups.drain(..) {
            log_drop_failure("a resource", cleanup.run(&active));
        }
        // The histories of other contexts' memory may still name these.
        for queue in self.core.own_queues() {
            log_drop_failure("a stream", queue.destroy(&active));
        }
        let all = [Lifespan::Context, Lifespan::Process];
        self.finalizers.release(&active.binding, &all);
        self.core.spare_events.destroy(&active)
    }
}
