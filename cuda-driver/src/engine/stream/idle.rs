//! Lets a library's drop unload it at once, when the driver's wait for the context costs nothing.
//!
//! An event recorded for the whole context would tell more, but invalidates other libraries' captures.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use cuda_sys::{CU_STREAM_LEGACY, CUstream, CUstreamCaptureStatus};

use crate::base::call::Handle;
use crate::base::process;
use crate::base::sync::lock;
use crate::engine::context::{Context, Cost, Relaxed};

#[derive(Default)]
struct OwnStreams(Mutex<HashSet<Handle<CUstream>>>);

impl Context {
    /// Notes a stream that we have made, or that it is about to be destroyed or given away.
    pub(crate) fn note_own_stream(&self, stream: CUstream, is_ours: bool) {
        if !process::is_forked()
            && let Ok(streams) = self.extension(|| Ok(OwnStreams::default()))
        {
            let (mut streams, stream) = (lock(&streams.0), Handle::new(stream));
            if is_ours {
                streams.insert(stream);
            } else {
                streams.remove(&stream);
            }
        }
    }

    /// Whether our streams and the legacy one have no work. The context must be active.
    fn seems_idle(&self) -> bool {
        let _relaxed = Relaxed::new();
        let is_idle = |stream| {
            let none = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            let mut status = none;
            // SAFETY: a listed stream is alive while the list is locked.
            unsafe {
                // Querying a stream would invalidate its capture.
                call!(cu_stream_is_capturing(stream, &mut status)).is_ok()
                    && status == none
                    && call!(cu_stream_query(stream)).is_ok()
            }
        };
        let streams = self.extension(|| Ok(OwnStreams::default()));
        streams.is_ok_and(|streams| lock(&streams.0).iter().all(|stream| is_idle(stream.get())))
            && is_idle(CU_STREAM_LEGACY)
    }
}

/// Dropping it runs the releases that wait for the device, if that seems idle.
pub(crate) struct CollectIfIdle(pub(crate) Arc<Context>);

impl Drop for CollectIfIdle {
    fn drop(&mut self) {
        let context = self.0.clone();
        self.0.dispose("a library", move || {
            if context.seems_idle() {
                context.collect(Cost::Synchronizing);
            }
            Ok(())
        });
    }
}
