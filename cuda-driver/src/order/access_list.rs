//! The usages of work that is submitted again and again.

use std::mem;
use std::sync::Arc;

use cuda_sys::CUstream;

use super::{Access, Usage};
use crate::memory::Allocation;
use crate::{Result, Stream};

pub(crate) struct AccessList {
    accesses: Vec<(Arc<Allocation>, Access)>,
    room: Room,
}

/// Capacity for the usages, so that a submission does not allocate.
struct Room(Vec<Usage<'static>>);

// SAFETY: the vector is empty outside `submit`, which keeps it on one thread.
unsafe impl Send for Room {}

impl AccessList {
    pub(crate) fn new(accesses: Vec<(Arc<Allocation>, Access)>) -> Self {
        let room = Room(Vec::with_capacity(accesses.len()));
        Self { accesses, room }
    }

    /// As [`Stream::submit`].
    pub(crate) fn submit(
        &mut self,
        stream: &Stream,
        enqueue: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<()> {
        let mut usages: Vec<Usage<'_>> = mem::take(&mut self.room.0);
        usages.extend(
            self.accesses
                .iter()
                .map(|(allocation, access)| Usage::new(allocation, *access)),
        );
        let result = stream.submit(&mut usages, enqueue);
        usages.clear();
        // SAFETY: the types differ only in a lifetime, and no value of it is left.
        self.room.0 = unsafe { mem::transmute::<Vec<Usage<'_>>, Vec<Usage<'static>>>(usages) };
        result
    }
}
