//! Another library's stream for the length of a call, without an event after each operation.

use std::sync::Arc;

use cuda_sys::{CU_STREAM_LEGACY, CUstream};

use super::{Open, Queue, Stream};
use crate::base::call::Ownership;
use crate::base::error::log_drop_failure;
use crate::base::user_code::{self, UserValue};
use crate::engine::context::{Active, Context};

/// # Borrowing a stream for one call
impl Stream {
    /// Uses another library's stream for a short time, such as one call from Python. `owner` keeps
    /// the stream alive, and is dropped with the last clone of the result.
    ///
    /// Unlike a stream from [`from_foreign`](Self::from_foreign), it does not record an event after
    /// each operation. It records at most one, when its last clone drops. So drop it before the
    /// other library starts to capture the stream, because the earlier work can no longer be waited
    /// for during a capture.
    ///
    /// # Safety
    /// `raw` is a stream of `context`, alive until `owner` drops.
    pub unsafe fn lease(
        raw: CUstream,
        context: Arc<Context>,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let raw = if raw.is_null() { CU_STREAM_LEGACY } else { raw };
        let mut queue = Queue::new(&context.core, raw, Ownership::Borrowed, None);
        // The per-thread stream is not leased, because another thread could not record a marker on
        // it later.
        if let Some(queue) = Arc::get_mut(&mut queue).filter(|queue| queue.is_one_stream()) {
            queue.lease();
        }
        Self(Arc::new(Open {
            queue,
            context,
            shards: Default::default(),
            private: None,
            _counted: None,
            owner: Some(Arc::new(UserValue::new(Box::new(owner)))),
        }))
    }
}

impl Open {
    /// Marks the work that other streams may still have to wait for, while the stream is alive.
    pub(super) fn end_lease(&mut self) {
        let is_named_by_no_history = Arc::get_mut(&mut self.queue).is_some();
        if is_named_by_no_history {
            return;
        }
        let queue = self.queue.clone();
        let owner = self.owner.take();
        user_code::run_drop(move || {
            // SAFETY: `with_raw` gives the live handle, in its context.
            let mark = |active: &Active<'_>, raw| unsafe { queue.mark_unfinished(active, raw) };
            let marked = queue.with_raw(mark).map(drop);
            if marked.is_err() {
                queue.progress.lose_track();
            }
            queue.let_go();
            log_drop_failure("a leased stream", marked);
            drop(owner);
        });
    }
}
