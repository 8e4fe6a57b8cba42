//! Small copies, through one pinned slot each. An upload then needs no synchronize.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::slot::Slot;
use crate::memory::Span;
use crate::order::Access;
use crate::sync::lock;
use crate::{Context, Result, Stream};

pub(super) const SLOT_BYTES: usize = 64 << 10;
const SLOTS: usize = 64;
pub(super) const PINNED_BYTES: usize = SLOTS * SLOT_BYTES;

/// The slots that nobody holds, oldest copy first. `None` before the first use.
#[derive(Default)]
pub(super) struct Ring(Mutex<Option<VecDeque<Slot>>>);

impl Ring {
    /// Runs `f` with an idle slot, or gives `None` if there is none.
    fn with_slot(
        &self,
        context: &Context,
        f: impl FnOnce(&mut Slot) -> Result<()>,
    ) -> Result<Option<()>> {
        let mut ring = lock(&self.0);
        let slots = match &mut *ring {
            Some(slots) => slots,
            none => none.insert(Slot::create_many(context, SLOTS, SLOT_BYTES)?.into()),
        };
        let Some(mut slot) = slots.pop_front() else {
            return Ok(None);
        };
        drop(ring);
        let result = slot
            .is_idle()
            .and_then(|idle| idle.then(|| f(&mut slot)).transpose());
        let mut ring = lock(&self.0);
        let slots = ring.get_or_insert_default();
        // Asked now, while the device is busy with this copy, and not on the way to the next.
        // A failure shows again then.
        let _ = slots.front_mut().map(Slot::is_idle);
        slots.push_back(slot);
        result
    }
}

impl Stream {
    /// Queues an upload of what `produce` writes, or gives `None` if it needs a larger path.
    pub(super) fn upload_small<T>(
        &self,
        dst: &Span<T>,
        produce: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        let (context, bytes) = (self.context(), dst.bytes());
        if !(1..=SLOT_BYTES).contains(&bytes) {
            return Ok(None);
        }
        let _active = context.enter()?;
        self.timeline().refuse_capture(super::host::UPLOAD)?;
        context.staging.small.with_slot(context, |slot| {
            produce(slot.bytes(bytes)?)?;
            // SAFETY: the span fits the slot, and the submission orders it.
            let enqueue = |stream| unsafe { slot.upload(dst.address(), bytes, stream) };
            self.submit(&mut [dst.usage(Access::Write)], enqueue)
        })
    }

    /// Downloads and hands the bytes to `consume`, or gives `None` if it needs a larger path.
    pub(super) fn download_small<T>(
        &self,
        src: &Span<T>,
        consume: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        let (context, bytes) = (self.context(), src.bytes());
        if !(1..=SLOT_BYTES).contains(&bytes) {
            return Ok(None);
        }
        let _active = context.enter()?;
        context.staging.small.with_slot(context, |slot| {
            let staged = slot.bytes(bytes)?;
            let into = staged.as_mut_ptr().cast();
            // SAFETY: the span fits the slot, and the copy is over when the call returns.
            let copy =
                |stream| unsafe { call!(cu_memcpy_dtoh_async(into, src.address(), bytes, stream)) };
            self.submit_and_wait(super::host::DOWNLOAD, &mut [src.usage(Access::Read)], copy)?;
            consume(staged)
        })
    }
}
