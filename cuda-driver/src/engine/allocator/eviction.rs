//! Which idle blocks go back to the pool, and how much the pool keeps.
//!
//! The lists keep everything while they serve every request, so a steady working set makes no
//! driver call however large it is. Only a miss shows that the sizes have changed. Blocks then
//! leave oldest first, because the pool can split and join them and the lists cannot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::shard::{Evicted, Shard};
use super::{Allocator, CACHE_IS_OFF};
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::lock;
use crate::engine::context::{Active, Context, Cost};
use crate::engine::order::{Access, Counted};
use crate::engine::resource::Backing;
use crate::engine::stream::Queue;

const MIB: usize = 1 << 20;
/// After a miss, a shard keeps its idle blocks if they amount to at most 1/16 of its swing, which
/// is the size of one step's temporaries.
const TOLERATED_SHARE: usize = 16;
/// Otherwise the shard evicts down to this many bytes, so that small blocks can stay. It keeps no
/// more, because each kept block splits the pool's space, and a thorough eviction leaves the next
/// misses nothing to do.
const LEAST_KEPT: usize = 8 * MIB;
/// Other shards give up blocks once the held bytes exceed the recent peak by 1/16 of that peak plus
/// `LEAST_SURPLUS`.
const SURPLUS_SHARE: usize = 16;
const LEAST_SURPLUS: usize = 32 * MIB;
/// A call frees this many blocks at most, beyond those that make room for its own request.
const BLOCKS_PER_CALL: usize = 256;
/// How many other streams one call asks the driver about, to see whether their work has finished. A
/// request may ask about one more for each `BYTES_PER_QUESTION`, since growing the pool by that
/// much costs more than asking.
const QUESTIONS: usize = 2;
const BYTES_PER_QUESTION: usize = MIB;
/// A block that stays idle for a whole period goes to the pool, where the driver can give it to
/// other libraries. The recent peaks lose `1 / FADING` in each period.
const PERIOD: Duration = Duration::from_secs(2);
const FADING: usize = 32;
/// The pool's threshold moves in steps of this, to save driver calls.
const THRESHOLD_STEP: usize = 64 * MIB;
/// Each request to the pool costs 0.07 µs for every stream that it searches for finished frees.
const MOST_SEARCHED_STREAMS: u64 = 100;

pub(super) struct Policy {
    /// The user's limit on idle bytes, or `usize::MAX`. The free lists and the pool get half each.
    limit: AtomicUsize,
    start: Instant,
    period: AtomicU64,
    may_have_stale_blocks: AtomicBool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            limit: AtomicUsize::new(if *CACHE_IS_OFF { 0 } else { usize::MAX }),
            start: Instant::now(),
            period: AtomicU64::new(0),
            may_have_stale_blocks: AtomicBool::new(false),
        }
    }
}

impl Policy {
    pub(super) fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Ordering::Relaxed)).filter(|&limit| limit != usize::MAX)
    }

    pub(super) fn set_limit(&self, bytes: usize) {
        self.limit.store(bytes, Ordering::Relaxed);
    }

    fn starts_a_period(&self) -> bool {
        let period = self.start.elapsed().as_secs() / PERIOD.as_secs();
        self.period.load(Ordering::Relaxed) < period
            && self.period.fetch_max(period, Ordering::Relaxed) < period
    }
}

impl Allocator {
    /// How many bytes the pool may keep, including the blocks in use. By default that is 1.5 times
    /// what it has recently handed out, which covers the space that it loses between blocks.
    pub(super) fn pool_threshold(&self) -> usize {
        let totals = self.ledger.totals(0);
        match self.policy.limit() {
            Some(limit) => totals.pooled / THRESHOLD_STEP * THRESHOLD_STEP + limit / 2,
            None => (totals.recent_pooled / 2 * 3 / THRESHOLD_STEP + 2) * THRESHOLD_STEP,
        }
    }

    pub(super) fn follow_demand(&self, active: &Active<'_>) {
        if let Some(pool) = self.pool() {
            log_drop_failure("idle memory", pool.keep(active, self.pool_threshold()));
            let has_few_streams = Counted::open() <= MOST_SEARCHED_STREAMS;
            log_drop_failure("idle memory", pool.search_streams(active, has_few_streams));
        }
    }

    /// How many idle bytes the shards together hold in excess, if `more` is about to be allocated.
    fn surplus(&self, more: usize) -> usize {
        if let Some(limit) = self.policy.limit() {
            let totals = self.ledger.exact_totals();
            return (totals.held.saturating_sub(totals.allocated)).saturating_sub(limit / 2);
        }
        let totals = self.ledger.totals(more);
        let peak = totals.recent_peak.max(totals.allocated + more);
        (totals.held + more).saturating_sub(peak + peak / SURPLUS_SHARE + LEAST_SURPLUS)
    }

    /// Empties the free lists and the backlog after a reset, which has already freed their blocks.
    pub(crate) fn forget_blocks(&self) {
        for shard in self.ledger.next_stocked(usize::MAX) {
            shard.close();
        }
        drop(self.backlog.take_all());
    }
}

impl Context {
    /// Evicts and frees idle blocks before `bytes` are taken from the driver. `on` is the queue of
    /// the request, or `None` if another library is capturing it.
    pub(super) fn make_room(
        &self,
        active: &Active<'_>,
        on: Option<&Queue>,
        home: Option<&Shard>,
        bytes: usize,
    ) {
        if let Some(home) = home {
            // Without a pool, more is tolerated: a free waits for the device, and there is no pool
            // space for kept blocks to split.
            let has_pool = self.allocator.pool().is_some();
            // A miss on an idle stream comes at the start of a step, and suggests that the whole
            // step has other sizes than the last one.
            let starts_a_step = on.is_some_and(|queue| queue.progress.is_known_to_be_idle());
            let evicted = home.evict(|lists, _, evicted| {
                let tolerated = match has_pool {
                    false => lists.swing,
                    true if starts_a_step || evicted.bytes != 0 => 0,
                    true => lists.swing / TOLERATED_SHARE,
                };
                lists.idle > tolerated.max(LEAST_KEPT)
                    && (evicted.bytes < bytes || evicted.blocks.len() < BLOCKS_PER_CALL)
            });
            self.free_evicted(active, on, evicted);
        }
        let questions = QUESTIONS + bytes / BYTES_PER_QUESTION;
        self.free_backlog(active, on, questions);
        if self.evict_surplus(active, on, home, bytes, questions) {
            self.free_backlog(active, on, questions);
        }
    }

    /// Returns whether anything was evicted.
    fn evict_surplus(
        &self,
        active: &Active<'_>,
        on: Option<&Queue>,
        home: Option<&Shard>,
        bytes: usize,
        most_shards: usize,
    ) -> bool {
        let surplus = self.allocator.surplus(bytes);
        if surplus == 0 {
            return false;
        }
        let is_limited = self.allocator.policy.limit().is_some();
        let (mut freed, mut blocks) = (0, 0);
        for shard in self.allocator.ledger.next_stocked(most_shards) {
            if !is_limited && home.is_some_and(|home| home.id == shard.id) {
                continue;
            }
            let evicted = shard.evict(|_, _, evicted| {
                let freed = freed + evicted.bytes;
                let is_cheap = blocks + evicted.blocks.len() < BLOCKS_PER_CALL;
                freed < surplus && (is_limited || is_cheap || freed < bytes)
            });
            freed += evicted.bytes;
            blocks += evicted.blocks.len();
            self.allocator.ledger.forget_if_empty(&shard);
            self.free_evicted(active, on, evicted);
        }
        freed != 0
    }

    /// Returns whether anything was evicted.
    fn evict_stale(&self, active: &Active<'_>, on: Option<&Queue>) -> bool {
        let Allocator { policy, ledger, .. } = &self.allocator;
        if policy.starts_a_period() {
            for shard in ledger.next_stocked(usize::MAX) {
                lock(&shard.lists).age();
            }
            ledger.lower_peaks(|totals| {
                totals.recent_peak -= totals.recent_peak / FADING;
                totals.recent_pooled -= totals.recent_pooled / FADING;
            });
            self.allocator.follow_demand(active);
        } else if !policy.may_have_stale_blocks.load(Ordering::Relaxed) {
            return false;
        }
        let mut left = BLOCKS_PER_CALL;
        for shard in ledger.next_stocked(usize::MAX) {
            let evicted = shard.evict(|lists, age, evicted| {
                age < lists.stale_before && evicted.blocks.len() < left
            });
            left -= evicted.blocks.len();
            ledger.forget_if_empty(&shard);
            self.free_evicted(active, on, evicted);
            if left == 0 {
                break;
            }
        }
        policy
            .may_have_stale_blocks
            .store(left == 0, Ordering::Relaxed);
        left != BLOCKS_PER_CALL
    }

    pub(super) fn evict_all(&self, active: &Active<'_>) {
        for shard in self.allocator.ledger.next_stocked(usize::MAX) {
            let evicted = shard.evict(|_, _, _| true);
            lock(&shard.lists).forget_swing();
            self.allocator.ledger.forget_if_empty(&shard);
            self.free_evicted(active, None, evicted);
        }
    }

    fn free_evicted(&self, active: &Active<'_>, on: Option<&Queue>, evicted: Evicted) {
        // A block without a pool is released by its drop.
        for mut block in evicted.blocks.into_iter().filter_map(Arc::into_inner) {
            if block.is_pooled()
                && let Backing::Pool(pooled) = block.take_backing()
            {
                let unfinished = block.history_mut().unfinished(Access::Write);
                let freed = self.free_or_file(active, on, unfinished, block.address(), pooled);
                log_drop_failure("memory", freed);
            }
        }
    }

    /// For calls that wait: frees the dropped blocks that are ready, and the idle ones that are
    /// stale or over the limit. `on` is the call's queue, which is not being captured. Returns
    /// whether anything was freed.
    pub(crate) fn free_dropped_blocks(&self, active: &Active<'_>, on: Option<&Queue>) -> bool {
        self.free_dropped_with(active, on, 2 * QUESTIONS)
    }

    pub(super) fn free_dropped_with(
        &self,
        active: &Active<'_>,
        on: Option<&Queue>,
        patience: usize,
    ) -> bool {
        if self.allocator.source.get().is_none() {
            return false;
        }
        let _relaxed = active.relax();
        self.yield_to_pressure(active);
        let is_limited = self.allocator.policy.limit().is_some();
        let has_freed = self.evict_stale(active, on)
            | (is_limited && self.evict_surplus(active, on, None, 0, usize::MAX))
            | self.free_backlog(active, on, patience);
        if has_freed {
            self.allocator.follow_demand(active);
        }
        has_freed
    }

    /// Releases what is ready after a wait for an event, because a program may wait in no other
    /// way.
    pub(crate) fn release_finished(&self, active: &Active<'_>) {
        self.free_dropped_blocks(active, None);
        self.collect(active, Cost::Quick);
    }

    /// Frees all dropped blocks, after a wait for the whole context.
    pub(crate) fn free_all_dropped_blocks(&self, active: &Active<'_>) -> Result<()> {
        if self.free_dropped_with(active, None, usize::MAX) {
            self.wait_for_frees(active)?;
        }
        Ok(())
    }

    /// Waits for the freeing stream, because the pool can reuse or release only the blocks whose
    /// frees the host has seen finish.
    pub(super) fn wait_for_frees(&self, active: &Active<'_>) -> Result<()> {
        if self.allocator.pool().is_none() {
            return Ok(());
        }
        let _relaxed = active.relax();
        // SAFETY: the stream lives as long as the context.
        let wait = |stream| unsafe { call!(cu_stream_synchronize(stream)) };
        self.freeing_stream(active).and_then(wait)
    }
}
