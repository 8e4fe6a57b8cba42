//! Vector clocks: which work is known to come before which.

use std::iter::zip;
use std::sync::Arc;

/// One queue of work. It outlives its stream's handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct QueueId(pub(crate) usize);

/// The `count`th operation of a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tick {
    pub(crate) queue: QueueId,
    pub(crate) count: u64,
}

const QUEUES_PER_PAGE: usize = 128;

/// For each queue, how many of its operations lie in the past.
///
/// Every capture and graph launch adds queues, most of which never move again. So clocks share
/// their pages, and a join looks only into those that differ.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(Vec<Arc<Vec<u64>>>);

impl QueueId {
    fn page_and_slot(self) -> (usize, usize) {
        (self.0 / QUEUES_PER_PAGE, self.0 % QUEUES_PER_PAGE)
    }
}

impl Clock {
    pub(crate) fn covers(&self, tick: Tick) -> bool {
        let (page, slot) = tick.queue.page_and_slot();
        let count = self.0.get(page).and_then(|page| page.get(slot));
        count.copied().unwrap_or(0) >= tick.count
    }

    pub(crate) fn include(&mut self, tick: Tick) {
        if !self.covers(tick) {
            let (page, slot) = tick.queue.page_and_slot();
            lengthen(&mut self.0, page + 1);
            let page = Arc::make_mut(&mut self.0[page]);
            lengthen(page, slot + 1);
            page[slot] = tick.count;
        }
    }

    pub(crate) fn join(&mut self, other: &Self) {
        let is_within = |a: &[u64], b: &[u64]| a.len() <= b.len() && zip(a, b).all(|(a, b)| a <= b);
        lengthen(&mut self.0, other.0.len());
        for (ours, theirs) in zip(&mut self.0, &other.0) {
            if Arc::ptr_eq(ours, theirs) {
                continue;
            }
            if is_within(ours, theirs) {
                *ours = theirs.clone();
            } else if !is_within(theirs, ours) {
                let ours = Arc::make_mut(ours);
                lengthen(ours, theirs.len());
                zip(ours, &**theirs).for_each(|(ours, theirs)| *ours = *theirs.max(ours));
            }
        }
    }
}

fn lengthen<T: Default>(list: &mut Vec<T>, len: usize) {
    list.resize_with(len.max(list.len()), T::default);
}

/// A place in a queue, with all that comes before it.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub(crate) tick: Tick,
    /// The past on other queues.
    pub(crate) past: Arc<Clock>,
}

impl Point {
    pub(crate) fn follows(&self, earlier: Tick) -> bool {
        (earlier.queue == self.tick.queue && earlier.count <= self.tick.count)
            || self.past.covers(earlier)
    }

    pub(crate) fn add_to(&self, clock: &mut Arc<Clock>) {
        let clock = Arc::make_mut(clock);
        clock.join(&self.past);
        clock.include(self.tick);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_takes_the_later_count_of_each_queue_and_leaves_clones_alone() {
        let tick = |(queue, count)| Tick {
            queue: QueueId(queue),
            count,
        };
        let clock = |ticks: &[(usize, u64)]| {
            let mut clock = Clock::default();
            ticks.iter().for_each(|&at| clock.include(tick(at)));
            clock
        };
        let before = clock(&[(0, 5), (1, 1), (130, 2), (300, 9)]);
        let mut joined = before.clone();
        joined.join(&clock(&[
            (0, 2),
            (1, 4),
            (7, 1),
            (130, 3),
            (300, 1),
            (900, 6),
        ]));
        for (queue, count) in [
            (0, 5),
            (1, 4),
            (7, 1),
            (130, 3),
            (300, 9),
            (600, 0),
            (900, 6),
        ] {
            assert!(joined.covers(tick((queue, count))), "{queue}");
            assert!(!joined.covers(tick((queue, count + 1))), "{queue}");
        }
        assert!(!before.covers(tick((1, 2))));
    }
}
