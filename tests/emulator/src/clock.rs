//! Vector clocks: which work is known to come before which.

use std::collections::BTreeMap;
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

/// For each queue, how many of its operations lie in the past.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(BTreeMap<QueueId, u64>);

impl Clock {
    pub(crate) fn covers(&self, tick: Tick) -> bool {
        self.0.get(&tick.queue).copied().unwrap_or(0) >= tick.count
    }

    pub(crate) fn include(&mut self, tick: Tick) {
        let count = self.0.entry(tick.queue).or_default();
        *count = tick.count.max(*count);
    }

    pub(crate) fn join(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|(&queue, &count)| self.include(Tick { queue, count }));
    }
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
