//! Cuts a copy into chunks for the bus, and each chunk into pieces for the threads.

use std::ops::Range;

use super::transfer_threads;

pub(super) const LARGEST_CHUNK: usize = 2 << 20;
/// Each chunk costs the bus and the caller several microseconds, whatever its size.
const SMALLEST_CHUNK: usize = 256 << 10;
/// Neither the first chunk nor the last overlaps with anything, so a copy has at least this many.
const FEWEST_CHUNKS: usize = 8;
const SMALLEST_PIECE: usize = 64 << 10;
const LARGEST_PIECE: usize = 256 << 10;
/// Below this, a copy is over before a worker has woken.
pub(super) const THREADED_FROM: usize = 512 << 10;
const BYTES_FOR_A_THREAD: usize = 128 << 10;
/// From here on there are enough chunks for each thread to have its own.
const COARSE_FROM: usize = 8 << 20;
const SMALLEST_COARSE_CHUNK: usize = 1 << 20;
const PAGE: usize = 4096;

/// How the threads share the host's part of a copy.
#[derive(Clone, Copy)]
pub(crate) enum Grain {
    /// Several work on each chunk, which is then ready sooner.
    Fine,
    /// In a long copy each takes a whole chunk. That suits files, and slots that are read or written
    /// through a core's cache. The cuts fall where this address enters a new huge page, so that two
    /// threads never fault in the same one.
    Coarse { host_address: usize },
    /// Like `Coarse`, but two threads share each of the largest chunks. That suits reads from the
    /// page cache, which are slow enough to keep the bus waiting for a whole chunk.
    CachedReads,
}

impl Grain {
    pub(super) const FOR_FILES: Self = Self::Coarse { host_address: 0 };
}

pub(super) struct Chunks {
    bytes: usize,
    chunk: usize,
    piece: usize,
    /// By how much the first chunk is shorter.
    skew: usize,
    /// How many are worth using, the caller included.
    pub(super) threads: usize,
}

impl Chunks {
    pub(super) fn new(bytes: usize, grain: Grain) -> Self {
        let threads = match bytes < THREADED_FROM {
            true => 1,
            false => transfer_threads().min(bytes / BYTES_FOR_A_THREAD),
        };
        let cut_into = |count: usize, smallest| {
            (bytes / count)
                .next_power_of_two()
                .clamp(smallest, LARGEST_CHUNK)
        };
        let (chunk, piece, skew) = match grain {
            Grain::Coarse { host_address } if bytes >= COARSE_FROM => {
                let chunk = cut_into(2 * threads, SMALLEST_COARSE_CHUNK);
                (chunk, chunk, host_address % chunk / PAGE * PAGE)
            }
            Grain::CachedReads if bytes >= COARSE_FROM => {
                let chunk = cut_into(2 * threads, SMALLEST_COARSE_CHUNK);
                (chunk, SMALLEST_COARSE_CHUNK, 0)
            }
            _ => {
                let chunk = cut_into(FEWEST_CHUNKS, SMALLEST_CHUNK);
                (chunk, (chunk / 4).clamp(SMALLEST_PIECE, LARGEST_PIECE), 0)
            }
        };
        Self {
            bytes,
            chunk,
            piece,
            skew,
            threads,
        }
    }

    pub(super) fn count(&self) -> usize {
        (self.bytes + self.skew).div_ceil(self.chunk)
    }

    pub(super) fn piece_count(&self) -> usize {
        (self.bytes + self.skew).div_ceil(self.piece)
    }

    pub(super) fn piece_bytes(&self) -> usize {
        self.piece
    }

    pub(super) fn chunk(&self, index: usize) -> Range<usize> {
        self.cut(index, self.chunk)
    }

    pub(super) fn piece(&self, index: usize) -> Range<usize> {
        self.cut(index, self.piece)
    }

    pub(super) fn chunk_of(&self, piece: usize) -> usize {
        piece / (self.chunk / self.piece)
    }

    pub(super) fn pieces_in(&self, chunk: usize) -> usize {
        self.chunk(chunk).len().div_ceil(self.piece)
    }

    /// How many chunks give each thread a piece to work on, and one to go on with.
    pub(super) fn enough_for_the_threads(&self) -> usize {
        (2 * self.threads * self.piece).div_ceil(self.chunk)
    }

    fn cut(&self, index: usize, unit: usize) -> Range<usize> {
        let at = |index: usize| (index * unit).saturating_sub(self.skew).min(self.bytes);
        at(index)..at(index + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_their_chunks_which_cover_the_copy_and_fit_a_slot() {
        let coarse = [0, 16, 0x7f00_001f_f010].map(|host_address| Grain::Coarse { host_address });
        for bytes in [1, SMALLEST_CHUNK, (5 << 20) + 1, (1 << 30) - 3] {
            for grain in coarse.into_iter().chain([Grain::Fine, Grain::CachedReads]) {
                let chunks = Chunks::new(bytes, grain);
                let mut covered = 0;
                let mut piece = 0;
                for chunk in 0..chunks.count() {
                    assert_eq!(chunks.chunk(chunk).start, covered);
                    assert!((1..=LARGEST_CHUNK).contains(&chunks.chunk(chunk).len()));
                    for _ in 0..chunks.pieces_in(chunk) {
                        assert_eq!(chunks.chunk_of(piece), chunk);
                        assert_eq!(chunks.piece(piece).start, covered);
                        covered = chunks.piece(piece).end;
                        piece += 1;
                    }
                    assert_eq!(chunks.chunk(chunk).end, covered);
                }
                assert_eq!(covered, bytes);
                assert_eq!(piece, chunks.piece_count());
            }
        }
    }
}
