//! Small copies, through one pinned slot each. An upload then needs no synchronize.
//!
//! An event between two copies costs the device more than a small copy does. So a stream packs
//! upload after upload into its slot, which is free again once the last of them is known to have
//! run. An event is recorded only when the stream needs a further slot.

use std::sync::Arc;
use std::{iter, slice};

use super::bus::Way;
use super::large::pinned_start;
use super::slots::{Refusal, Slot, is_within_share, pin_for};
use super::streaming::prepare_for_copy;
use super::{DOWNLOAD, Staging, UPLOAD};
use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Active, Context, Lifespan};
use crate::engine::order::{Access, Marker, Use};
use crate::engine::stream::{Queue, Stream, drain};
use crate::memory::Span;

const SLOT_BYTES: usize = 256 << 10;
const SLOTS: usize = 16;
pub(super) const PINNED_BYTES: usize = SLOTS * SLOT_BYTES;
const PACKING: usize = 256;

/// The point after which a slot's uploads have run.
enum End {
    /// Later uploads of the same stream may join them.
    Operation(Use),
    /// For a stream that has closed, or whose operations have no numbers.
    Marker(Marker),
}

/// A slot whose first `used` bytes the queued uploads of one stream may still be reading.
struct Packed {
    slot: Slot,
    used: usize,
    queue_id: u64,
    /// `None` while nothing is used.
    end: Option<End>,
}

/// The slots that no call is using.
#[derive(Default)]
struct Slots {
    is_pinned: bool,
    refusal: Refusal,
    /// Oldest first.
    packed: Vec<Packed>,
    /// The latest is reused first, because it is still in the processor's cache.
    idle: Vec<Slot>,
}

/// No driver call that may block for a stream is made under its lock.
#[derive(Default)]
pub(super) struct SmallSlots(Arc<Mutex<Slots>>);

impl Packed {
    fn has_room(&self, bytes: usize) -> bool {
        bytes <= SLOT_BYTES - self.used
    }

    fn unused(&mut self, bytes: usize) -> &mut [u8] {
        assert!(self.has_room(bytes));
        // SAFETY: the range lies in the slot, which is initialised, and no queued copy uses it.
        unsafe { slice::from_raw_parts_mut(self.slot.get().add(self.used), bytes) }
    }

    fn operation(&self) -> Option<&Use> {
        match &self.end {
            Some(End::Operation(operation)) => Some(operation),
            _ => None,
        }
    }

    /// Asks the driver if need be. While another library captures the stream, the answer may be no.
    fn has_run(&self) -> bool {
        match &self.end {
            Some(End::Operation(operation)) => operation.has_finished().unwrap_or(false),
            Some(End::Marker(marker)) => marker.is_complete().unwrap_or(false),
            None => true,
        }
    }
}

impl Slots {
    fn free_where(&mut self, mut is_free: impl FnMut(&Packed) -> bool) {
        let free = self.packed.extract_if(.., |packed| is_free(packed));
        self.idle.extend(free.map(|packed| packed.slot));
    }

    fn free_retired(&mut self) {
        self.free_where(|packed| packed.operation().is_some_and(Use::is_retired));
    }

    /// The driver is asked about one unfinished slot of each stream at most.
    fn free_finished(&mut self) {
        let mut behind = Vec::new();
        self.free_where(|packed| {
            let has_run = !behind.contains(&packed.queue_id) && packed.has_run();
            if !has_run && packed.operation().is_some() {
                behind.push(packed.queue_id);
            }
            has_run
        });
    }

    fn held_by(&self, queue: &Queue) -> usize {
        let is_held = |packed: &&Packed| packed.queue_id == queue.id;
        self.packed.iter().filter(is_held).count()
    }
}

impl SmallSlots {
    pub(super) fn preload(&self, context: &Context, active: &Active<'_>) {
        self.pin(&mut lock(&self.0), context, active);
    }

    #[cold]
    fn pin(&self, slots: &mut Slots, context: &Context, active: &Active<'_>) {
        if slots.is_pinned {
            return;
        }
        let Some(block) = pin_for(context, active, PINNED_BYTES) else {
            slots.refusal = Refusal::now();
            return;
        };
        let slot = |index| Slot::new(block.get().wrapping_add(index * SLOT_BYTES));
        slots.idle = (0..SLOTS).map(slot).collect();
        slots.is_pinned = true;
        // The markers must be given up before the context destroys its events.
        let shared = self.0.clone();
        context.at_end(Lifespan::Context, move || {
            lock(&shared).packed.clear();
            Ok(())
        });
    }

    /// A slot with room for `bytes`, unless the stream has had its share.
    fn take(&self, stream: &Stream, active: &Active<'_>, bytes: usize) -> Option<Packed> {
        let queue = stream.queue();
        let mut slots = lock(&self.0);
        slots.free_retired();
        let is_own = |packed: &Packed| packed.queue_id == queue.id && packed.operation().is_some();
        let latest = slots.packed.iter().rposition(is_own);
        if let Some(index) = latest.filter(|&index| slots.packed[index].has_room(bytes)) {
            return Some(slots.packed.remove(index));
        }
        if !slots.is_pinned && !slots.refusal.is_recent() {
            self.pin(&mut slots, stream.context(), active);
        }
        if slots.idle.len() <= SLOTS / 2 {
            slots.free_finished();
        }
        if !is_within_share(slots.held_by(queue), slots.idle.len()) {
            return None;
        }
        let slot = slots.idle.pop()?;
        drop(slots);
        if latest.is_some() && queue.is_owned() {
            // Without this the full slot comes free only later, so a failure does no harm.
            // SAFETY: the stream is alive during a call on it, and its context is active.
            drop(unsafe { queue.mark_end(active, queue.raw()) });
        }
        Some(Packed {
            slot,
            used: 0,
            queue_id: queue.id,
            end: None,
        })
    }

    fn put_back(&self, packed: Packed) {
        let mut slots = lock(&self.0);
        match packed.end {
            Some(_) => slots.packed.push(packed),
            None => slots.idle.push(packed.slot),
        }
    }

    /// Keeps the slots of a stream that is closing from keeping it alive. If it cannot be marked,
    /// they do keep it, until its work is known to have finished.
    pub(super) fn let_go_of(&self, queue: &Queue) {
        let mut slots = lock(&self.0);
        slots.free_retired();
        if slots.held_by(queue) == 0 {
            return;
        }
        drop(slots);
        // SAFETY: `with_raw` gives the live handle, in its context.
        let marked = queue.with_raw(|active, raw| unsafe { queue.mark_end(active, raw) });
        if let Ok(Some((_, marker))) = marked {
            let mut slots = lock(&self.0);
            for packed in slots
                .packed
                .iter_mut()
                .filter(|packed| packed.queue_id == queue.id)
            {
                packed.end = Some(End::Marker(marker.clone()));
            }
        }
    }
}

impl Stream {
    /// Runs `copy` in the context, with a slot that has room for the span, or else gives `None`.
    #[inline]
    fn with_slot<T>(
        &self,
        way: Way,
        span: &Span<T>,
        copy: impl FnOnce(&Active<'_>, &mut Packed) -> Result<()>,
    ) -> Result<Option<()>> {
        if !(1..=SLOT_BYTES).contains(&span.bytes()) || pinned_start(span).is_some() {
            return Ok(None);
        }
        let Staging {
            small: slots,
            traffic,
            ..
        } = Staging::of(self.context());
        let active = self.context().enter()?;
        self.refuse_capture(&active, if way == Way::Up { UPLOAD } else { DOWNLOAD })?;
        traffic.note(way);
        let Some(mut packed) = slots.take(self, &active, span.bytes()) else {
            return Ok(None);
        };
        let result = copy(&active, &mut packed);
        slots.put_back(packed);
        result.map(Some)
    }

    /// The point after what has been queued, or `None` if that has run.
    fn end_of_uploads(&self, active: &Active<'_>) -> Option<End> {
        let queue = self.queue();
        if queue.is_one_stream() {
            return Some(End::Operation(queue.latest()));
        }
        // SAFETY: the stream is alive during a call on it. Without an event, only waiting now makes
        // the slot safe.
        unsafe {
            let marker = Marker::record(active, queue.raw());
            let marker = marker.inspect_err(|_| drop(drain(active, queue.raw())));
            marker.ok().map(End::Marker)
        }
    }

    /// Queues an upload of what `produce` writes, or gives `None` if it needs the other path.
    pub(super) fn upload_small<T>(
        &self,
        dst: &Span<T>,
        produce: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        let bytes = dst.bytes();
        self.with_slot(Way::Up, dst, |active, packed| {
            let staged = packed.unused(bytes);
            produce(staged)?;
            let from = staged.as_ptr().cast();
            let usages = iter::once(dst.usage(Access::Write));
            let queued = self.submit_uncaptured(active, usages, |stream| {
                // SAFETY: both sides are this long, and the staged bytes will count as used.
                unsafe { call!(cu_memcpy_htod_async(dst.address(), from, bytes, stream)) }
            });
            // A stream that has not been waited for since its last upload will likely make another.
            let is_in_a_series = packed.used != 0;
            packed.used += bytes.next_multiple_of(PACKING);
            packed.end = self.end_of_uploads(active);
            if is_in_a_series && packed.has_room(bytes) {
                prepare_for_copy(packed.unused(bytes));
            }
            queued
        })
    }

    /// Downloads and hands the bytes to `consume`, or gives `None` if it needs the other path.
    pub(super) fn download_small<T>(
        &self,
        src: &Span<T>,
        consume: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<Option<()>> {
        let bytes = src.bytes();
        self.with_slot(Way::Down, src, |_, packed| {
            let into = packed.unused(bytes).as_mut_ptr().cast();
            self.submit_and_wait(DOWNLOAD, &[src.usage(Access::Read)], |stream| {
                // SAFETY: both sides are this long, and the copy is over when the call returns.
                unsafe { call!(cu_memcpy_dtoh_async(into, src.address(), bytes, stream)) }
            })?;
            // The stream has been waited for, so its uploads are over too.
            packed.end = None;
            consume(packed.unused(bytes))
        })
    }
}
