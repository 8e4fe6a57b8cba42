//! What ordinary streams must know of our captures in progress.

use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use cuda_sys::CUstream;

use super::footprint::key;
use super::{Capture, Captures};
use crate::base::error::{Error, Result};
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::context::Active;
use crate::engine::order::Access;
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Our captures, each with the thread that runs its closure. Some may have ended.
#[derive(Default)]
pub(super) struct OpenCaptures(Mutex<Vec<(Weak<Capture>, ThreadId)>, { rank::LEAF }>);

impl Captures {
    /// For a capture that this thread begins.
    pub(crate) fn announce(&self, capture: &Arc<Capture>) {
        let mut open = lock(&self.open.0);
        open.retain(|(capture, _)| capture.strong_count() != 0);
        open.push((Arc::downgrade(capture), thread::current().id()));
    }

    fn open(&self) -> impl Iterator<Item = (Arc<Capture>, ThreadId)> {
        let open = lock(&self.open.0).clone().into_iter();
        open.filter_map(|(capture, thread)| Some((capture.upgrade()?, thread)))
    }

    /// The private stream with this handle, and its capture's thread.
    pub(super) fn private_stream(&self, raw: CUstream) -> Option<(Stream, ThreadId)> {
        self.open().find_map(|(capture, thread)| {
            let stream = lock(&capture.state).as_ref()?.stream_with(raw)?;
            Some((stream, thread))
        })
    }
}

impl Stream {
    /// Checks a loan of memory to another library, whose work on an ordinary stream runs at once.
    /// It fails if that work was evidently meant for a capture, whose graph would then lack it.
    pub(crate) fn ensure_no_capture_misses(
        &self,
        active: &Active<'_>,
        lent: &Arc<Resource>,
    ) -> Result<()> {
        let captures = &self.context().captures;
        if !captures.any()
            || self.private().is_some()
            || self.queue().is_in_foreign_capture(active)?
        {
            return Ok(());
        }
        for (capture, thread) in captures.open() {
            let Some(state) = &*lock(&capture.state) else {
                continue;
            };
            let stands_for_it = capture.origin.queue().raw() == self.queue().raw();
            if stands_for_it && thread == thread::current().id() {
                let what = "lending memory on the stream that a capture stands for (lend it on the capture's own stream, or for cudarc use `cuda_tensor::cudarc::capture`)";
                return Err(Error::Capturing { what });
            }
            let entry = state.footprint.get(key(lent));
            if entry.is_some_and(|entry| entry.strongest() == Access::Write) {
                let what = "lending what a capture has written to work outside it (lend it on the capture's own stream, or for cudarc use `cuda_tensor::cudarc::capture`)";
                return Err(Error::Capturing { what });
            }
        }
        Ok(())
    }
}
