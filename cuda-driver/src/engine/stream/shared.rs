//! The one stream of each context that independent code can agree on.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use super::{Open, Stream};
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::Context;

#[derive(Default)]
pub(crate) struct SharedStream(Mutex<Slot>);

#[derive(Default)]
struct Slot {
    stream: Weak<Open>,
    /// A stream owns its context, so only a context that a reset ends may own its stream.
    _kept: Option<Stream>,
}

impl SharedStream {
    pub(crate) fn clear(&self) {
        let slot = std::mem::take(&mut *lock(&self.0));
        drop(slot);
    }
}

impl Context {
    pub(crate) fn find_or_create_shared_stream(self: &Arc<Self>) -> Result<Stream> {
        let _active = self.enter()?;
        let mut slot = lock(&self.shared_stream.0);
        if let Some(open) = slot.stream.upgrade() {
            return Ok(Stream(open));
        }
        let stream = Stream::create(self)?;
        stream.queue().is_shared.store(true, Ordering::Relaxed);
        *slot = Slot {
            stream: Arc::downgrade(&stream.0),
            _kept: self.is_primary().then(|| stream.clone()),
        };
        Ok(stream)
    }
}
