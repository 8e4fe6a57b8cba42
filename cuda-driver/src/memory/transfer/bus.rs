//! Keeps a large copy from starving other streams' copies in the same direction.
//!
//! A copy engine stays with one stream for as long as that has a copy queued. So a large copy lets
//! its stream run empty after each burst of chunks. Each pause costs about 10 µs, so the bursts are
//! short only while other copies are about.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Bounds the wait of copies that do not pass through here, such as those of pinned buffers.
const LONG_BURST: usize = 64 << 20;
const SHORT_BURST: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Up,
    Down,
}

/// Counts a context's copies and chunks each way, so that a copy can notice others.
#[derive(Default)]
pub(super) struct Traffic([AtomicUsize; 2]);

impl Traffic {
    /// Comes before a copy is queued. Gives the count before it.
    #[inline]
    pub(super) fn note(&self, way: Way) -> usize {
        self.0[way as usize].fetch_add(1, Ordering::Relaxed)
    }
}

/// The bursts of one large copy.
pub(super) struct Bursts<'a> {
    traffic: &'a Traffic,
    way: Way,
    /// What the count will be at the next chunk, if no other copy comes between.
    expected: usize,
    /// The bytes queued since the stream was empty.
    burst: usize,
    /// The bytes queued since another copy was noticed.
    alone_for: usize,
}

impl<'a> Bursts<'a> {
    pub(super) fn new(traffic: &'a Traffic, way: Way) -> Self {
        Self {
            traffic,
            way,
            expected: traffic.note(way).wrapping_add(1),
            burst: 0,
            alone_for: LONG_BURST,
        }
    }

    /// Comes before a chunk is queued.
    pub(super) fn add(&mut self, bytes: usize, stream_is_empty: bool) {
        let count = self.traffic.note(self.way);
        self.alone_for = match count == self.expected {
            true => self.alone_for + bytes,
            false => 0,
        };
        self.expected = count.wrapping_add(1);
        self.burst = bytes + if stream_is_empty { 0 } else { self.burst };
    }

    /// Whether the stream must run empty before the next chunk.
    pub(super) fn is_over(&self) -> bool {
        let is_alone = self.alone_for >= LONG_BURST;
        self.burst >= if is_alone { LONG_BURST } else { SHORT_BURST }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNK: usize = 2 << 20;

    fn next_burst(bursts: &mut Bursts<'_>) -> usize {
        bursts.add(CHUNK, true);
        while !bursts.is_over() {
            bursts.add(CHUNK, false);
        }
        bursts.burst
    }

    #[test]
    fn bursts_are_short_for_a_while_after_another_copy_the_same_way() {
        let traffic = Traffic::default();
        let mut bursts = Bursts::new(&traffic, Way::Up);
        traffic.note(Way::Down);
        assert_eq!(next_burst(&mut bursts), LONG_BURST);
        traffic.note(Way::Up);
        for _ in 0..LONG_BURST / SHORT_BURST {
            assert_eq!(next_burst(&mut bursts), SHORT_BURST);
        }
        assert_eq!(next_burst(&mut bursts), LONG_BURST);
    }
}
