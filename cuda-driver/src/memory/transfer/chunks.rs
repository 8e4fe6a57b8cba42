//! Cuts one copy into chunks, which threads take in turn.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) const LARGEST_CHUNK: usize = 2 << 20;
/// Each chunk costs the bus several microseconds, whatever its size.
const SMALLEST_CHUNK: usize = 512 << 10;
const PAGE: usize = 4096;

pub(super) struct Chunks {
    bytes: usize,
    chunk: usize,
    /// By how much the first chunk is shorter.
    skew: usize,
    next: AtomicUsize,
}

impl Chunks {
    /// In a long copy, cuts fall where `host_address` enters a new huge page, so that two threads
    /// never fault in the same one.
    pub(super) fn new(bytes: usize, threads: usize, host_address: usize) -> Self {
        // Two chunks for each thread let its copying and the bus overlap.
        let smallest = if bytes < 16 * SMALLEST_CHUNK {
            SMALLEST_CHUNK
        } else {
            2 * SMALLEST_CHUNK
        };
        let chunk = (bytes / (threads * 2))
            .next_power_of_two()
            .clamp(smallest, LARGEST_CHUNK);
        let skew = if chunk == LARGEST_CHUNK {
            host_address % chunk / PAGE * PAGE
        } else {
            0
        };
        Self {
            bytes,
            chunk,
            skew,
            next: AtomicUsize::new(0),
        }
    }

    pub(super) fn count(&self) -> usize {
        (self.bytes + self.skew).div_ceil(self.chunk)
    }

    pub(super) fn take(&self) -> Option<Range<usize>> {
        let index = self.next.fetch_add(1, Ordering::Relaxed);
        let cut = |index: usize| {
            (index * self.chunk)
                .saturating_sub(self.skew)
                .min(self.bytes)
        };
        (index < self.count()).then(|| cut(index)..cut(index + 1))
    }

    /// Makes the other threads stop, after an error.
    pub(super) fn abandon(&self) {
        self.next.fetch_max(self.count(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_cover_the_copy_once_and_fit_a_slot() {
        for bytes in [1, SMALLEST_CHUNK, (5 << 20) + 1, (1 << 30) - 3] {
            for (threads, address) in [(1, 0), (2, 16), (15, 0x7f00_001f_f010)] {
                let (chunks, mut covered) = (Chunks::new(bytes, threads, address), 0);
                while let Some(range) = chunks.take() {
                    assert_eq!(range.start, covered);
                    assert!((1..=LARGEST_CHUNK).contains(&range.len()));
                    covered = range.end;
                }
                assert_eq!(covered, bytes);
            }
        }
    }
}
