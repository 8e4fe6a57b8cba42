//! The free lists. A stream has one set of them, a shard, for each thread, so that allocating from
//! the cache touches nothing that other threads use.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use super::ledger::Ledger;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::resource::Resource;

/// With more threads than this, some share a shard, which is correct but slower.
const SHARDS: usize = 32;

/// A stream's shards, each made by the first request of its thread.
#[derive(Default)]
pub(crate) struct Shards([OnceLock<Arc<Shard>>; SHARDS]);

/// Holds blocks whose unfinished work is all on its stream, which can therefore use them at once.
#[repr(align(128))]
pub(super) struct Shard {
    pub(super) id: u64,
    queue: u64,
    ledger: Arc<Ledger>,
    pub(super) lists: Mutex<Lists, { rank::LISTS }>,
}

/// Oldest first. Each block has the value of `drops` at its own drop.
type List = VecDeque<(u64, Arc<Resource>)>;

#[derive(Default)]
pub(super) struct Lists {
    /// In ascending order of size class.
    classes: Vec<(usize, List)>,
    pub(super) idle: usize,
    /// The part of `idle` that the ledger still counts as allocated. Reusing such a block needs no
    /// change in the ledger, so a steady loop never locks it, and its peak is still exact.
    pub(super) unreported: usize,
    /// Whether the ledger has this shard on its lists of those with unreported and idle bytes.
    pub(super) is_known: bool,
    pub(super) is_closed: bool,
    /// By how much the thread's live bytes on the stream lie below their last high.
    fall: usize,
    /// The largest recent `fall`, which is the size of the temporaries without the weights.
    pub(super) swing: usize,
    drops: u64,
    drops_at_last_aging: u64,
    /// The blocks that were dropped before this have been idle for a whole period.
    pub(super) stale_before: u64,
}

#[inline]
fn index_of_this_thread() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static INDEX: Cell<usize> = const { Cell::new(SHARDS) };
    }
    if INDEX.get() == SHARDS {
        INDEX.set(NEXT.fetch_add(1, Ordering::Relaxed) % SHARDS);
    }
    INDEX.get()
}

impl Shards {
    #[inline]
    pub(super) fn of_this_thread(&self) -> Option<&Arc<Shard>> {
        self.0[index_of_this_thread()].get()
    }

    pub(super) fn open(&self, queue: u64, ledger: &Arc<Ledger>) -> &Arc<Shard> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        self.0[index_of_this_thread()].get_or_init(|| {
            Arc::new(Shard {
                id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
                queue,
                ledger: ledger.clone(),
                lists: Mutex::default(),
            })
        })
    }

    /// For a stream whose last handle drops. Its blocks are released like any dropped resource.
    pub(crate) fn close(self) {
        for shard in self.0.iter().filter_map(OnceLock::get) {
            shard.close();
        }
    }
}

impl Shard {
    #[inline]
    pub(super) fn queue(&self) -> u64 {
        self.queue
    }

    /// The latest block of the class, whose memory is likeliest to be in the device's cache.
    #[inline]
    pub(super) fn take(&self, class: usize) -> Option<Arc<Resource>> {
        let mut lists = lock(&self.lists);
        lists.fall = lists.fall.saturating_sub(class);
        let index = lists.find(class).ok()?;
        let (_, block) = lists.classes[index].1.pop_back()?;
        lists.idle -= class;
        let reported = class.saturating_sub(lists.unreported);
        lists.unreported -= class - reported;
        drop(lists);
        if reported != 0 {
            self.ledger.count_again(reported);
        }
        Some(block)
    }

    /// Hands the block back if the stream has closed.
    #[inline]
    pub(super) fn put(self: &Arc<Self>, block: Arc<Resource>) -> Option<Arc<Resource>> {
        let mut guard = lock(&self.lists);
        let lists = &mut *guard;
        if lists.is_closed {
            return Some(block);
        }
        let class = block.bytes();
        lists.idle += class;
        lists.unreported += class;
        lists.fall += class;
        lists.swing = lists.swing.max(lists.fall);
        let index = lists
            .find(class)
            .unwrap_or_else(|index| lists.add_class(index, class));
        lists.classes[index].1.push_back((lists.drops, block));
        lists.drops += 1;
        let is_known = mem::replace(&mut lists.is_known, true);
        drop(guard);
        if !is_known {
            self.ledger.get_to_know(self);
        }
        None
    }

    /// Takes out the oldest blocks while `goes` accepts them, given the lists, the block's age and
    /// what was taken so far.
    pub(super) fn evict(&self, mut goes: impl FnMut(&Lists, u64, &Evicted) -> bool) -> Evicted {
        let mut evicted = Evicted::default();
        let mut lists = lock(&self.lists);
        while let Some((age, index)) = lists.oldest()
            && goes(&lists, age, &evicted)
            && let Some((_, block)) = lists.classes[index].1.pop_front()
        {
            lists.idle -= block.bytes();
            evicted.bytes += block.bytes();
            evicted.blocks.push(block);
        }
        if !evicted.blocks.is_empty() {
            lists.classes.retain(|(_, list)| !list.is_empty());
            let unreported = mem::take(&mut lists.unreported);
            drop(lists);
            self.ledger.note_evicted(&evicted.blocks, unreported);
        }
        evicted
    }

    pub(super) fn close(&self) {
        lock(&self.lists).is_closed = true;
        let evicted = self.evict(|_, _, _| true);
        self.ledger.forget_if_empty(self);
        drop(evicted);
    }
}

#[derive(Default)]
pub(super) struct Evicted {
    pub(super) blocks: Vec<Arc<Resource>>,
    pub(super) bytes: usize,
}

impl Lists {
    #[inline]
    fn find(&self, class: usize) -> Result<usize, usize> {
        self.classes
            .binary_search_by_key(&class, |(class, _)| *class)
    }

    #[cold]
    fn add_class(&mut self, index: usize, class: usize) -> usize {
        self.classes.insert(index, (class, List::new()));
        index
    }

    /// The age of the oldest block, and the index of its class. Classes are few, since each has at least one block.
    fn oldest(&self) -> Option<(u64, usize)> {
        let fronts = self.classes.iter().enumerate();
        fronts
            .filter_map(|(index, (_, list))| Some((list.front()?.0, index)))
            .min()
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.classes
            .iter()
            .flat_map(|(_, list)| list)
            .map(|(_, block)| block)
    }

    /// Starts a new period, and lets the memory of a large swing fade.
    pub(super) fn age(&mut self) {
        self.stale_before = mem::replace(&mut self.drops_at_last_aging, self.drops);
        self.fall = self.fall.min(self.idle);
        self.swing = self.fall.max(self.swing / 2);
    }

    pub(super) fn forget_swing(&mut self) {
        (self.fall, self.swing) = (0, 0);
    }
}
