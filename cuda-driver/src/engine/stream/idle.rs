//! Unloads a dropped library at once if the context seems idle, because the driver's wait for the
//! context then costs nothing.
//!
//! An event recorded for the whole context would tell more, but invalidates other libraries' captures.

use std::sync::Arc;

use cuda_sys::{CU_STREAM_LEGACY, CUstreamCaptureStatus};

use crate::engine::context::{Active, Context, Cost};

/// Whether our streams and the legacy one have no work.
fn seems_idle(active: &Active<'_>) -> bool {
    let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut status = none;
    let queues = active.core().own_queues();
    queues.iter().all(|queue| queue.is_idle().unwrap_or(false))
        // Querying the legacy stream would invalidate the capture of one that it orders.
        // SAFETY: it lives as long as the context.
        && unsafe {
            call!(cu_stream_is_capturing(CU_STREAM_LEGACY, &mut status)).is_ok()
                && status == none
                && call!(cu_stream_query(CU_STREAM_LEGACY)).is_ok()
        }
}

/// Dropping it runs the releases that wait for the device, if that seems idle.
pub(crate) struct CollectIfIdle(pub(crate) Arc<Context>);

impl Drop for CollectIfIdle {
    fn drop(&mut self) {
        let context = self.0.clone();
        self.0.dispose("a library", move |active| {
            if seems_idle(active) {
                context.collect(active, Cost::Synchronizing);
            }
            Ok(())
        });
    }
}
