//! Small copies, through one pinned slot each. An upload then needs no synchronize.
//!
//! An event between two copies costs the device more than a small copy does. So a stream of ours
//! keeps its slot open, packs upload after upload into it, and marks it only when it is full.

use std::collections::VecDeque;
use std::slice;
use std::sync::{Arc, Weak};

use super::host::{DOWNLOAD, UPLOAD};
use super::slot::Slot;
use super::streaming::prepare_for_copy;
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::engine::resource::MemoryKind;
use crate::engine::stream::{Queue, Stream};
use crate::memory::Span;

const SLOT_BYTES: usize = 256 << 10;
const SLOTS: usize = 16;
pub(super) const PINNED_BYTES: usize = SLOTS * SLOT_BYTES;
const PACKING: usize = 256;

/// A slot whose first `used` bytes the stream's queued uploads may still be reading.
struct OpenSlot {
    slot: Slot,
    used: usize,
    /// Alive while the slot is in the ring: a stream that closes takes its slots out.
    stream: Weak<Queue>,
}

/// The slots that no call is using.
#[derive(Default)]
struct Slots {
    created: bool,
    open: Vec<OpenSlot>,
    /// Oldest event first.
    marked: VecDeque<Slot>,
    /// The latest is reused first, because it is still in the processor's cache.
    idle: Vec<Slot>,
}

/// Its methods need its context active.
#[derive(Default)]
pub(super) struct Ring(Mutex<Slots>);

impl OpenSlot {
    fn belongs_to(&self, stream: &Arc<Queue>) -> bool {
        self.stream.as_ptr() == Arc::as_ptr(stream)
    }

    fn has_room(&self, bytes: usize) -> bool {
        bytes <= SLOT_BYTES - self.used
    }

    fn unused(&mut self, bytes: usize) -> &mut [u8] {
        assert!(self.has_room(bytes));
        // SAFETY: the range lies in the slot, which is initialised, and no queued copy uses it.
        unsafe { slice::from_raw_parts_mut(self.slot.start().add(self.used), bytes) }
    }
}

impl Slots {
    fn take(
        &mut self,
        context: &Context,
        stream: &Arc<Queue>,
        bytes: usize,
    ) -> Result<Option<OpenSlot>> {
        let suits = |open: &OpenSlot| open.belongs_to(stream) && open.has_room(bytes);
        if let Some(index) = self.open.iter().position(suits) {
            return Ok(Some(self.open.swap_remove(index)));
        }
        if !self.created {
            self.idle = Slot::create_many(context, SLOTS, SLOT_BYTES)?;
            self.created = true;
        }
        // So that slots with little room left, or of streams gone quiet, come round again.
        if self.open.len() >= SLOTS / 2 {
            self.mark_where(|_| true);
        }
        if self.idle.is_empty() {
            self.collect_idle()?;
        }
        Ok(self.idle.pop().map(|slot| OpenSlot {
            slot,
            used: 0,
            stream: Arc::downgrade(stream),
        }))
    }

    fn put_back(&mut self, open: OpenSlot, keep_open: bool) {
        if open.used == 0 {
            self.idle.push(open.slot);
        } else if keep_open {
            self.open.push(open);
        } else {
            // Asked now, while the device is busy, and not on the way to the next copy.
            let _ = self.collect_idle();
            self.mark(open);
        }
    }

    fn collect_idle(&mut self) -> Result<()> {
        while self.marked.front_mut().map_or(Ok(false), Slot::is_idle)? {
            self.idle.extend(self.marked.pop_front());
        }
        Ok(())
    }

    /// A slot that cannot be marked is never used again, since its copies may be pending.
    fn mark(&mut self, mut open: OpenSlot) {
        let Some(stream) = open.stream.upgrade() else {
            return;
        };
        // SAFETY: an owned stream lives as long as its timeline, and any other is only marked
        // during the call that used it. It is not being captured.
        let mut mark = || unsafe { open.slot.mark(stream.raw()) };
        if matches!(
            stream
                .core
                .enter()
                .and_then(|active| stream.is_in_foreign_capture(&active)),
            Ok(false)
        ) && mark().is_ok()
        {
            self.marked.push_back(open.slot);
        }
    }

    fn mark_where(&mut self, chosen: impl Fn(&OpenSlot) -> bool) {
        let slots: Vec<_> = self.open.extract_if(.., |open| chosen(open)).collect();
        slots.into_iter().for_each(|open| self.mark(open));
    }
}

impl Context {
    /// For a stream that is closing: its slots stop depending on it.
    pub(crate) fn release_staging_of(&self, stream: &Arc<Queue>) {
        let active = self.enter();
        let mut slots = lock(&self.staging().small.0);
        match active {
            Ok(_) => slots.mark_where(|open| open.belongs_to(stream)),
            Err(_) => slots.open.retain(|open| !open.belongs_to(stream)),
        }
    }
}

impl Stream {
    /// Runs `copy` in the context, with a slot that has room for `bytes`, or else gives `None`.
    fn with_slot(
        &self,
        what: &'static str,
        bytes: usize,
        copy: impl FnOnce(&mut OpenSlot) -> Result<()>,
    ) -> Result<Option<()>> {
        if !(1..=SLOT_BYTES).contains(&bytes) {
            return Ok(None);
        }
        let (queue, ring) = (self.queue(), &self.context().staging().small);
        let active = self.context().enter_relaxed()?;
        self.refuse_capture(&active, what)?;
        let Some(mut open) = lock(&ring.0).take(self.context(), queue, bytes)? else {
            return Ok(None);
        };
        let result = copy(&mut open);
        // The next copy is likely to be as long, and an event after a copy delays nothing.
        let keep_open = queue.is_owned() && open.has_room(bytes);
        lock(&ring.0).put_back(open, keep_open);
        result.map(Some)
    }

    /// Queues an upload of what `produce` writes, or gives `None` if it needs a larger path.
    pub(super) fn upload_small<T>(
        &self,
        dst: &Span<T>,
        produce: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        // The driver waits in a copy from host to host, which a submission must not.
        if dst.resource().kind() == MemoryKind::Pinned {
            return Ok(None);
        }
        let bytes = dst.bytes();
        self.with_slot(UPLOAD, bytes, |open| {
            let staged = open.unused(bytes);
            produce(staged)?;
            let from = staged.as_ptr().cast();
            open.used += bytes.next_multiple_of(PACKING);
            self.submit(&[dst.usage(Access::Write)], |stream| {
                // SAFETY: both sides are this long, and the staged bytes now count as used.
                unsafe { call!(cu_memcpy_htod_async(dst.address(), from, bytes, stream)) }
            })?;
            if open.has_room(bytes) {
                prepare_for_copy(open.unused(bytes));
            }
            Ok(())
        })
    }

    /// Downloads and hands the bytes to `consume`, or gives `None` if it needs a larger path.
    pub(super) fn download_small<T>(
        &self,
        src: &Span<T>,
        consume: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        let bytes = src.bytes();
        self.with_slot(DOWNLOAD, bytes, |open| {
            let into = open.unused(bytes).as_mut_ptr().cast();
            self.submit_and_wait(DOWNLOAD, &[src.usage(Access::Read)], |stream| {
                // SAFETY: both sides are this long, and the copy is over when the call returns.
                unsafe { call!(cu_memcpy_dtoh_async(into, src.address(), bytes, stream)) }
            })?;
            consume(open.unused(bytes))?;
            // The stream has been waited for, so its uploads are over too.
            open.used = 0;
            Ok(())
        })
    }
}
