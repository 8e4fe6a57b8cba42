//! The list of a context's device memory, and its totals.

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::sync::Arc;

use cuda_sys::CUdeviceptr;

use super::LiveBlock;
use super::shard::Shard;
use crate::base::process;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::resource::Resource;
use crate::engine::stream::WeakStream;

#[derive(Default)]
pub(super) struct Ledger(Mutex<Book, { rank::LEDGER }>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BlockId(usize);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// The block has an owner, or is on a free list. The ledger is not told which of the two.
    Live,
    /// Only graphs keep it.
    InGraph,
    /// It waits to be freed.
    Dropped,
}

struct Entry {
    address: CUdeviceptr,
    bytes: usize,
    stream: WeakStream,
    state: State,
    /// It is from our pool, whose memory survives a reset unless it is freed from this list.
    is_pooled: bool,
}

/// All figures are bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    /// The memory that has an owner or a graph. It also includes the drops that the shards have not
    /// yet reported, so it may be too high.
    pub(super) allocated: usize,
    pub(super) in_graphs: usize,
    /// All entries, and those of them that are pooled.
    pub(super) held: usize,
    pub(super) pooled: usize,
    /// The highest `allocated` since the user last reset the peak.
    pub(super) peak: usize,
    /// The recent peaks of `allocated` and `pooled`. They fade over time, and decide how much the
    /// cache keeps.
    pub(super) recent_peak: usize,
    pub(super) recent_pooled: usize,
}

#[derive(Default)]
struct Book {
    entries: Vec<Option<Entry>>,
    vacant: Vec<usize>,
    totals: Totals,
    /// The shards that may have unreported drops, and those that may have idle blocks.
    unreporting: BTreeMap<u64, Arc<Shard>>,
    stocked: BTreeMap<u64, Arc<Shard>>,
    /// The shard at which the next round through `stocked` continues.
    next_shard: u64,
}

impl Book {
    /// Makes `allocated` exact.
    fn collect_reports(&mut self) {
        for shard in mem::take(&mut self.unreporting).into_values() {
            let mut lists = lock(&shard.lists);
            self.totals.allocated -= mem::take(&mut lists.unreported);
            lists.is_known = false;
        }
    }

    /// Adds to `allocated`, and updates the peaks. The recent peak never exceeds the user's peak,
    /// so checking against it keeps both exact.
    fn count(&mut self, bytes: usize) {
        self.totals.allocated += bytes;
        if self.totals.allocated > self.totals.recent_peak {
            self.collect_reports();
            let totals = &mut self.totals;
            totals.recent_peak = totals.recent_peak.max(totals.allocated);
            totals.peak = totals.peak.max(totals.allocated);
        }
    }

    fn set_state(&mut self, id: BlockId, state: State) {
        // The entry may be gone, because a reset removes entries while old handles still exist.
        let Some(entry) = self.entries.get_mut(id.0).and_then(Option::as_mut) else {
            return;
        };
        let before = mem::replace(&mut entry.state, state);
        let bytes_if = |condition: bool| if condition { entry.bytes } else { 0 };
        self.totals.in_graphs += bytes_if(state == State::InGraph);
        self.totals.in_graphs -= bytes_if(before == State::InGraph);
        self.totals.allocated -= bytes_if(before != State::Dropped && state == State::Dropped);
    }
}

impl Ledger {
    pub(super) fn add(
        &self,
        address: CUdeviceptr,
        bytes: usize,
        stream: WeakStream,
        is_pooled: bool,
    ) -> BlockId {
        let mut book = lock(&self.0);
        let index = book.vacant.pop().unwrap_or_else(|| {
            book.entries.push(None);
            book.entries.len() - 1
        });
        book.entries[index] = Some(Entry {
            address,
            bytes,
            stream,
            state: State::Live,
            is_pooled,
        });
        book.count(bytes);
        let totals = &mut book.totals;
        totals.held += bytes;
        totals.pooled += if is_pooled { bytes } else { 0 };
        totals.recent_pooled = totals.recent_pooled.max(totals.pooled);
        BlockId(index)
    }

    pub(super) fn remove(&self, id: BlockId) {
        let mut book = lock(&self.0);
        book.set_state(id, State::Dropped);
        if let Some(entry) = book.entries.get_mut(id.0).and_then(Option::take) {
            book.vacant.push(id.0);
            book.totals.held -= entry.bytes;
            book.totals.pooled -= if entry.is_pooled { entry.bytes } else { 0 };
        }
    }

    pub(super) fn set_state(&self, id: BlockId, state: State) {
        lock(&self.0).set_state(id, state);
    }

    /// The addresses of all blocks from our pool, which must be freed when the context ends.
    pub(super) fn pooled_addresses(&self) -> Vec<CUdeviceptr> {
        let book = lock(&self.0);
        let pooled = book
            .entries
            .iter()
            .flatten()
            .filter(|entry| entry.is_pooled);
        pooled.map(|entry| entry.address).collect()
    }

    /// Counts a block as allocated again, when it leaves a free list after its drop was reported.
    #[inline(never)]
    pub(super) fn count_again(&self, bytes: usize) {
        lock(&self.0).count(bytes);
    }

    #[inline(never)]
    pub(super) fn get_to_know(&self, shard: &Arc<Shard>) {
        let mut book = lock(&self.0);
        if !lock(&shard.lists).is_closed {
            book.unreporting.insert(shard.id, shard.clone());
            book.stocked
                .entry(shard.id)
                .or_insert_with(|| shard.clone());
        }
    }

    pub(super) fn forget_if_empty(&self, shard: &Shard) {
        let mut book = lock(&self.0);
        let mut lists = lock(&shard.lists);
        if lists.idle == 0 {
            lists.is_known = false;
            book.unreporting.remove(&shard.id);
            book.stocked.remove(&shard.id);
        }
    }

    pub(super) fn note_evicted(&self, blocks: &[Arc<Resource>], unreported: usize) {
        let mut book = lock(&self.0);
        book.totals.allocated -= unreported;
        for block in blocks.iter().filter_map(|block| block.block()) {
            if let Some(entry) = &mut book.entries[block.id.0] {
                entry.state = State::Dropped;
            }
        }
    }

    /// Up to `most` shards that may have idle blocks, starting after those of the last call.
    pub(super) fn next_stocked(&self, most: usize) -> Vec<Arc<Shard>> {
        let mut book = lock(&self.0);
        let (stocked, next) = (&book.stocked, book.next_shard);
        let round = stocked.range(next..).chain(stocked.range(..next));
        let shards: Vec<_> = round.take(most).map(|(_, shard)| shard.clone()).collect();
        book.next_shard = shards.last().map_or(next, |last| last.id + 1);
        shards
    }

    /// The totals. `allocated` is exact if adding `more` to it could make a new peak, and may
    /// otherwise be too high.
    pub(super) fn totals(&self, more: usize) -> Totals {
        let mut book = lock(&self.0);
        if book.totals.allocated.saturating_add(more) > book.totals.recent_peak {
            book.collect_reports();
        }
        book.totals
    }

    pub(super) fn exact_totals(&self) -> Totals {
        self.totals(usize::MAX)
    }

    /// Lowers the peaks with `lower`, but not below the current values.
    pub(super) fn lower_peaks(&self, lower: impl FnOnce(&mut Totals)) {
        let mut book = lock(&self.0);
        book.collect_reports();
        let totals = &mut book.totals;
        lower(totals);
        totals.peak = totals.peak.max(totals.allocated);
        totals.recent_peak = totals.recent_peak.clamp(totals.allocated, totals.peak);
        totals.recent_pooled = totals.recent_pooled.max(totals.pooled);
    }

    pub(super) fn live_blocks(&self) -> Vec<LiveBlock> {
        let book = lock(&self.0);
        let mut listed = HashSet::new();
        for shard in book.stocked.values() {
            let lists = lock(&shard.lists);
            listed.extend(lists.blocks().filter_map(|block| Some(block.block()?.id)));
        }
        let entries = book.entries.iter().enumerate();
        let unlisted = entries.filter(|&(index, _)| !listed.contains(&BlockId(index)));
        let live = unlisted.filter_map(|(_, entry)| entry.as_ref());
        live.filter(|entry| entry.state != State::Dropped && entry.bytes != 0)
            .map(|entry| LiveBlock {
                address: entry.address,
                bytes: entry.bytes,
                stream: entry.stream.upgrade(),
                is_held_by_graphs: entry.state == State::InGraph,
            })
            .collect()
    }
}

/// Keeps an entry in the ledger until it drops.
pub(crate) struct Accounted {
    ledger: Arc<Ledger>,
    id: BlockId,
}

impl Accounted {
    pub(super) fn new(ledger: &Arc<Ledger>, id: BlockId) -> Self {
        let ledger = ledger.clone();
        Self { ledger, id }
    }

    /// For memory that graphs use and no buffer owns.
    pub(crate) fn leave_to_graphs(&self) {
        self.ledger.set_state(self.id, State::InGraph);
    }
}

impl Drop for Accounted {
    fn drop(&mut self) {
        if !process::is_forked() {
            self.ledger.remove(self.id);
        }
    }
}
