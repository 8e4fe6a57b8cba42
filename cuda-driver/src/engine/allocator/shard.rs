//! The free lists. Each thread has its own for each stream, so a hit shares nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::base::sync::{lock, unlocked};
use crate::engine::resource::Allocation;
use crate::engine::stream::Timeline;

thread_local! {
    /// By stream id.
    static LOCAL: RefCell<Vec<(u64, Arc<Shard>)>> = const { RefCell::new(Vec::new()) };
}

/// The bytes that a context's free lists may hold. A shard borrows its share once and keeps it,
/// so that hits and frees leave this counter alone.
#[derive(Default)]
pub(super) struct Budget {
    pub(super) limit: AtomicUsize,
    lent: AtomicUsize,
}

impl Budget {
    fn borrow(&self, bytes: usize) -> bool {
        let limit = self.limit.load(Ordering::Relaxed);
        let within = |lent: usize| lent.checked_add(bytes).filter(|&total| total <= limit);
        self.lent
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, within)
            .is_ok()
    }
}

type Blocks = BTreeMap<usize, Vec<Arc<Allocation>>>;

#[derive(Default)]
struct Lists {
    /// By size class.
    blocks: Blocks,
    bytes: usize,
    share: usize,
    /// Its stream was dropped or its device reset.
    closed: bool,
}

/// Only its thread takes blocks from it. The lock is for those who empty it.
#[repr(align(128))]
pub(super) struct Shard {
    stream: u64,
    budget: Arc<Budget>,
    lists: Mutex<Lists>,
}

impl Lists {
    /// The blocks are returned so that they are freed after the lock is released.
    fn empty(&mut self, budget: &Budget) -> Blocks {
        budget
            .lent
            .fetch_sub(mem::take(&mut self.share), Ordering::Relaxed);
        self.bytes = 0;
        mem::take(&mut self.blocks)
    }

    #[inline]
    fn make_room(&mut self, bytes: usize, budget: &Budget) -> bool {
        let missing = (self.bytes + bytes).saturating_sub(self.share);
        let has_room = missing == 0 || budget.borrow(missing);
        if has_room {
            self.share += missing;
        }
        has_room
    }
}

impl Shard {
    #[inline]
    fn pop(&self, class: usize) -> Option<Arc<Allocation>> {
        let mut lists = lock(&self.lists);
        let block = lists.blocks.get_mut(&class)?.pop()?;
        lists.bytes -= class;
        Some(block)
    }

    /// Hands the block back if there is no room, along with any blocks that it displaced.
    #[inline]
    fn push(&self, block: Arc<Allocation>) -> (Option<Arc<Allocation>>, Option<Blocks>) {
        let (mut lists, class) = (lock(&self.lists), block.bytes);
        let mut displaced = None;
        if lists.closed {
            return (Some(block), None);
        }
        if !lists.make_room(class, &self.budget) {
            // Starting afresh keeps sizes that are no longer asked for from filling the budget.
            displaced = (class <= lists.share).then(|| lists.empty(&self.budget));
            if displaced.is_none() || !lists.make_room(class, &self.budget) {
                return (Some(block), displaced);
            }
        }
        lists.bytes += class;
        lists.blocks.entry(class).or_default().push(block);
        (None, displaced)
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        unlocked(&mut self.lists).empty(&self.budget);
    }
}

#[inline]
fn with_local<R>(stream: u64, f: impl FnOnce(&Shard) -> R) -> Option<R> {
    let found = LOCAL.try_with(|shards| {
        let shards = shards.try_borrow().ok()?;
        shards
            .iter()
            .find(|(id, _)| *id == stream)
            .map(|(_, shard)| f(shard))
    });
    found.ok().flatten()
}

/// A block of this class that this thread dropped on this stream.
#[inline]
pub(super) fn take(stream: u64, class: usize) -> Option<Arc<Allocation>> {
    with_local(stream, |shard| shard.pop(class)).flatten()
}

/// Puts a block on this thread's list for `stream`, or hands it back.
#[inline]
pub(super) fn put(stream: u64, block: Arc<Allocation>) -> Option<Arc<Allocation>> {
    let mut block = Some(block);
    match with_local(stream, |shard| block.take().map(|block| shard.push(block))).flatten() {
        Some((refused, _displaced)) => refused,
        None => block,
    }
}

/// All shards of one context.
#[derive(Default)]
pub(crate) struct Shards {
    all: Mutex<Vec<Weak<Shard>>>,
    pub(super) budget: Arc<Budget>,
}

impl Shards {
    /// Gives this thread a shard for the stream. Only threads that allocate get one, so blocks
    /// do not pile up on a thread that only drops them.
    pub(super) fn open_local(&self, timeline: &Timeline) {
        // A thread that is exiting has no lists.
        let _ = LOCAL.try_with(|local| {
            let Ok(mut local) = local.try_borrow_mut() else {
                return;
            };
            local.retain(|(_, shard)| !lock(&shard.lists).closed);
            if local.iter().any(|(id, _)| *id == timeline.id) {
                return;
            }
            let shard = Arc::new(Shard {
                stream: timeline.id,
                budget: self.budget.clone(),
                lists: Mutex::default(),
            });
            let mut all = lock(&self.all);
            all.retain(|shard| shard.strong_count() != 0);
            all.push(Arc::downgrade(&shard));
            local.push((timeline.id, shard));
        });
    }

    fn live(&self) -> Vec<Arc<Shard>> {
        lock(&self.all).iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.live()
            .iter()
            .map(|shard| lock(&shard.lists).bytes)
            .sum()
    }

    /// Frees every cached block.
    pub(super) fn empty_all(&self) {
        self.empty(|_| true, false);
    }

    pub(crate) fn close_all(&self) {
        self.empty(|_| true, true);
    }

    pub(crate) fn close_stream(&self, stream: u64) {
        self.empty(|shard| shard.stream == stream, true);
    }

    fn empty(&self, chosen: impl Fn(&Shard) -> bool, close: bool) {
        for shard in self.live().into_iter().filter(|shard| chosen(shard)) {
            let mut lists = lock(&shard.lists);
            lists.closed |= close;
            let blocks = lists.empty(&self.budget);
            drop(lists);
            drop(blocks);
        }
    }
}
