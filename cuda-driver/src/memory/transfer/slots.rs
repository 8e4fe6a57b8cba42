//! Pinned staging memory, and how copies share it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::bus::Way;
use super::chunks::LARGEST_CHUNK;
use crate::base::call::Handle;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::context::{Active, Context, Lifespan};
use crate::memory::pin;

const LARGE_SLOTS: usize = 30;
pub(super) const PINNED_BYTES: usize = LARGE_SLOTS * LARGEST_CHUNK;
/// A refusal to pin is slow, so copies do without for this long before one asks again.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(1);

/// The start of initialised staging memory that only its holder uses.
pub(super) type Slot = Handle<*mut u8>;

/// Whether whoever holds `held` slots may take another. Alone it gets two thirds of them, several
/// that are busy end up with equal shares, and each that stalls leaves a third of the rest.
pub(super) fn is_within_share(held: usize, free: usize) -> bool {
    held < 2 * free
}

/// Remembers that the system has refused to pin memory.
#[derive(Default)]
pub(super) struct Refusal(Option<Instant>);

impl Refusal {
    pub(super) fn now() -> Self {
        Self(Some(Instant::now()))
    }

    pub(super) fn is_recent(&self) -> bool {
        self.0.is_some_and(|time| time.elapsed() < AFTER_A_REFUSAL)
    }
}

/// Memory that lives as long as the context. Whatever makes this fail, the driver's own copy either
/// works or reports it.
pub(super) fn pin_for(context: &Context, active: &Active<'_>, bytes: usize) -> Option<Slot> {
    let block = pin(active, bytes).ok()?;
    // SAFETY: the block is new, and is freed once, when no copy can use it any more.
    unsafe {
        block.get().write_bytes(0, bytes);
        context.at_end(Lifespan::Context, move || {
            call!(cu_mem_free_host(block.get().cast()))
        });
    }
    Some(block)
}

#[derive(Default)]
struct Stock {
    /// Oldest first. An upload takes the latest, which is still in the processor's cache. A download
    /// takes the oldest, since the device is slow to write lines that a core holds.
    idle: VecDeque<Slot>,
    /// With those that are being pinned.
    pinned: usize,
    refusal: Refusal,
}

/// The slots that each hold one chunk of a large copy.
#[derive(Default)]
pub(super) struct LargeSlots(Mutex<Stock, { rank::LEAF }>);

impl LargeSlots {
    /// For a copy of that many chunks, which holds `held` slots already. It never waits for another copy.
    pub(super) fn take(
        &self,
        context: &Context,
        active: &Active<'_>,
        held: usize,
        way: Way,
        chunks: usize,
    ) -> Option<Slot> {
        let mut stock = lock(&self.0);
        let unpinned = match stock.refusal.is_recent() {
            true => 0,
            false => LARGE_SLOTS - stock.pinned,
        };
        if !is_within_share(held, stock.idle.len() + unpinned) {
            return None;
        }
        let are_enough = unpinned == 0 || stock.pinned >= chunks;
        let idle = match way {
            Way::Up => stock.idle.pop_back(),
            Way::Down => stock.idle.pop_front_if(|_| are_enough),
        };
        if idle.is_some() {
            return idle;
        }
        drop(stock);
        let pinned = self.pin_another(context, active);
        pinned.or_else(|| lock(&self.0).idle.pop_front())
    }

    /// No copy may be using it.
    pub(super) fn put_back(&self, slot: Slot) {
        lock(&self.0).idle.push_back(slot);
    }

    pub(super) fn preload(&self, context: &Context, active: &Active<'_>) {
        while let Some(slot) = self.pin_another(context, active) {
            self.put_back(slot);
        }
    }

    fn pin_another(&self, context: &Context, active: &Active<'_>) -> Option<Slot> {
        let mut stock = lock(&self.0);
        if stock.pinned == LARGE_SLOTS {
            return None;
        }
        stock.pinned += 1;
        drop(stock);
        let slot = pin_for(context, active, LARGEST_CHUNK);
        if slot.is_none() {
            let mut stock = lock(&self.0);
            stock.pinned -= 1;
            stock.refusal = Refusal::now();
        }
        slot
    }
}
