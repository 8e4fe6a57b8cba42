//! Which accesses of a kernel's threads are known to come before which.
//!
//! Barriers are exact. Fences are generous, so that a right kernel is never accused: a fence
//! publishes what its warp has done and what its block did before the last barrier, and any later
//! atomic or volatile read learns all that has been published, whichever address it reads.

use std::collections::HashMap;

/// A thread's number in its block, with the block's number above it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ThreadId(u32);

impl ThreadId {
    /// Block numbers repeat after four million blocks, which at worst hides a race.
    pub(crate) fn new(block: u64, thread: u32) -> Self {
        Self((block as u32) << 10 | thread)
    }

    #[inline]
    pub(crate) fn plus(self, lane: usize) -> Self {
        Self(self.0 + lane as u32)
    }

    #[inline]
    pub(crate) fn block(self) -> u32 {
        self.0 >> 10
    }

    pub(crate) fn in_block(self) -> u32 {
        self.0 % 1024
    }

    fn warp(self) -> u32 {
        self.0 / 32
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Warp(u32),
    Block(u32),
}

/// A group's accesses before one time were published at another.
struct Release {
    before: u32,
    at: u32,
}

#[derive(Default)]
pub(crate) struct GridOrder {
    pub(crate) now: u32,
    releases: HashMap<Group, Vec<Release>>,
}

impl GridOrder {
    /// Gives a time that is later than every access so far.
    pub(crate) fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    pub(crate) fn fence(&mut self, warp: &WarpOrder) {
        let at = self.tick();
        let groups = [
            (Group::Warp(warp.first.warp()), at),
            (Group::Block(warp.first.block()), warp.last_barrier),
        ];
        for (group, before) in groups {
            let releases = self.releases.entry(group).or_default();
            if releases.last().is_none_or(|last| last.before < before) {
                releases.push(Release { before, at });
            }
        }
    }

    fn is_published(&self, group: Group, time: u32, by: u32) -> bool {
        let releases = self.releases.get(&group).map_or(&[][..], Vec::as_slice);
        let first = releases.partition_point(|release| release.before <= time);
        releases.get(first).is_some_and(|release| release.at <= by)
    }
}

/// What a warp has synchronized with.
#[derive(Default)]
pub(crate) struct WarpOrder {
    pub(crate) first: ThreadId,
    /// The time of its block's latest barrier, or else of the block's start.
    pub(crate) last_barrier: u32,
    /// The time of the latest atomic or volatile read that it knows of.
    pub(crate) acquired: u32,
    /// Sets of lanes, with the latest time at which they met.
    meetings: Vec<(u32, u32)>,
}

impl WarpOrder {
    pub(crate) fn pass_barrier(&mut self, time: u32, acquired: u32) {
        self.last_barrier = time;
        self.acquired = acquired;
        self.meetings.clear();
    }

    pub(crate) fn meet(&mut self, lanes: u32, time: u32) {
        self.meetings.retain(|(earlier, _)| earlier & !lanes != 0);
        self.meetings.push((lanes, time));
    }

    /// The quick part of [`follows`](Self::follows). Shared memory is private to a block, so its
    /// stamps of other blocks are only left over.
    #[inline]
    pub(crate) fn plainly_follows(
        &self,
        lane: usize,
        by: ThreadId,
        time: u32,
        is_shared: bool,
    ) -> bool {
        by == self.first.plus(lane)
            || time < self.last_barrier && (is_shared || by.block() == self.first.block())
    }

    /// Whether a lane follows another thread's access through its warp or through a fence.
    pub(crate) fn follows(&self, grid: &GridOrder, lane: usize, by: ThreadId, time: u32) -> bool {
        let pair = 1 << lane | 1 << (by.0 % 32);
        let has_met = |&(lanes, at): &(u32, u32)| lanes & pair == pair && time < at;
        let groups = [Group::Warp(by.warp()), Group::Block(by.block())];
        by.warp() == self.first.warp() && self.meetings.iter().any(has_met)
            || time < self.acquired
                && groups
                    .into_iter()
                    .any(|group| grid.is_published(group, time, self.acquired))
    }
}
