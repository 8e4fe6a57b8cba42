//! When a green context ends. The driver gives it a retain of the primary context, so a reset must
//! not begin until it is gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_sys::CUgreenCtx;

use super::GreenContext;
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::{Cleanup, Context, Cost, Hold, Pushed};

/// The green contexts of one primary context, to tell the user why a reset is refused.
#[derive(Default)]
struct GreenCounts {
    undestroyed: AtomicUsize,
    /// Those of them that are in the cleanup queue.
    dropped: AtomicUsize,
}

/// What one green context needs until it is destroyed.
struct Lease {
    green_counts: Arc<GreenCounts>,
    /// The green context whose SMs it was split from.
    _origin: Option<GreenContext>,
    _hold: Hold,
}

pub(super) struct Green {
    pub(super) context: Arc<Context>,
    pub(super) raw: Handle<CUgreenCtx>,
    /// `None` only during drop.
    lease: Option<Lease>,
}

impl Green {
    pub(super) fn create(
        context: &Arc<Context>,
        _origin: Option<GreenContext>,
        create: impl FnOnce() -> Result<CUgreenCtx>,
    ) -> Result<Arc<Self>> {
        let (_hold, green_counts) = (context.core.hold()?, context.green_counts()?);
        context
            .before_reset
            .get_or_init(|| Context::end_green_contexts);
        let raw = Handle::non_null(create()?, "green context")?;
        green_counts.undestroyed.fetch_add(1, Ordering::Relaxed);
        let lease = Lease {
            green_counts,
            _origin,
            _hold,
        };
        Ok(Arc::new(Self {
            context: context.clone(),
            raw,
            lease: Some(lease),
        }))
    }
}

impl Drop for Green {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take() else {
            return;
        };
        let (raw, context) = (self.raw, self.context.clone());
        self.context.dispose("a green context", move |active| {
            lease.green_counts.dropped.fetch_add(1, Ordering::Relaxed);
            let cleanup = Cleanup::new(Cost::Synchronizing, move |_| {
                // SAFETY: a cleanup runs once, and the streams are destroyed.
                let destroyed = unsafe { destroy(raw.get()) };
                let green_counts = lease.green_counts.clone();
                drop(lease);
                green_counts.undestroyed.fetch_sub(1, Ordering::Release);
                green_counts.dropped.fetch_sub(1, Ordering::Release);
                destroyed
            });
            context.clean_up_after(active, Vec::new(), cleanup);
            Ok(())
        });
    }
}

/// # Safety
/// `green` is alive, and nothing refers to it.
unsafe fn destroy(green: CUgreenCtx) -> Result<()> {
    // SAFETY: the caller's promise. Destroyed streams may still have work, hence the wait.
    unsafe {
        let pushed = Pushed::new(query!(cu_ctx_from_green_ctx(_, green))?)?;
        call!(cu_ctx_synchronize())?;
        drop(pushed);
        call!(cu_green_ctx_destroy(green))
    }
}

impl Context {
    fn green_counts(&self) -> Result<Arc<GreenCounts>> {
        self.extension(|| Ok(GreenCounts::default()))
    }

    /// Before a reset: destroys the green contexts that were dropped, and refuses if one is left.
    fn end_green_contexts(&self) -> Result<()> {
        let green_counts = self.green_counts()?;
        if green_counts.undestroyed.load(Ordering::Acquire) != 0 {
            // A dropped graph lets go of its green context only after its work.
            self.synchronize()?;
        }
        // Destroying one may drop the one that it was split from.
        while green_counts.dropped.load(Ordering::Acquire) != 0 {
            self.synchronize()?;
        }
        if green_counts.undestroyed.load(Ordering::Acquire) != 0 {
            let reason = "a green context, or a stream, graph or memory that keeps one, is alive";
            return Err(Error::Busy { reason });
        }
        Ok(())
    }
}
