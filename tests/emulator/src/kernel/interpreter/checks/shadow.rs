//! What a kernel has done to each byte of a stretch of memory.

use std::iter;
use std::ops::Range;

use super::order::{GridOrder, ThreadId, WarpOrder};
use crate::kernel::interpreter::code::{WARP_SIZE, each_lane, lanes_of};
use crate::memory::Access;

const PAGE: u64 = 4096;
const WORDS: usize = PAGE as usize / 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Manner {
    /// No access has been made.
    #[default]
    Never,
    Plain,
    /// Atomic or volatile.
    Strong,
    /// A compare-and-swap, whose loop by custom starts with a plain read.
    Swap,
    /// A write that another thread repeated with the same value, so either may read it back.
    Repeated,
}

impl Manner {
    #[inline]
    fn is_strong(self) -> bool {
        matches!(self, Self::Strong | Self::Swap)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp {
    pub(crate) thread: ThreadId,
    time: u32,
    pub(crate) instruction: u32,
    manner: Manner,
}

/// A lane, and the earlier access that it races with.
pub(crate) struct Race {
    pub(crate) lane: usize,
    pub(crate) access: Access,
    pub(crate) stamp: Stamp,
}

/// The aligned accesses of some lanes, each of at most 32 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Footprint<'a> {
    pub(crate) lanes: u32,
    pub(crate) addresses: &'a [u64; WARP_SIZE],
    pub(crate) bytes: usize,
}

impl Footprint<'_> {
    /// Gives each run of lanes that lie in the same 64 bytes: their start, and a bit for each byte.
    #[inline(always)]
    fn each_word(self, mut visit: impl FnMut(u64, u64)) {
        let Some(first) = lanes_of(self.lanes).next() else {
            return;
        };
        let access = (1u64 << self.bytes) - 1;
        let mut word = self.addresses[first] & !63;
        let mut bits = 0;
        each_lane(self.lanes, |lane| {
            let address = self.addresses[lane];
            if address & !63 != word {
                visit(word, bits);
                word = address & !63;
                bits = 0;
            }
            bits |= access << (address % 64);
        });
        visit(word, bits);
    }
}

/// An instruction of a warp that is using memory.
pub(crate) struct Visitor<'a> {
    pub(crate) grid: &'a GridOrder,
    pub(crate) warp: &'a WarpOrder,
    pub(crate) instruction: u32,
    pub(crate) manner: Manner,
    pub(crate) is_shared: bool,
}

impl Visitor<'_> {
    #[inline]
    fn stamp(&self, lane: usize) -> Stamp {
        Stamp {
            thread: self.warp.first.plus(lane),
            time: self.grid.now,
            instruction: self.instruction,
            manner: self.manner,
        }
    }

    #[inline]
    fn plainly_follows(&self, lane: usize, earlier: &Stamp) -> bool {
        earlier.manner == Manner::Never
            || self
                .warp
                .plainly_follows(lane, earlier.thread, earlier.time, self.is_shared)
    }

    #[inline]
    fn races(&self, lane: usize, earlier: &Stamp) -> bool {
        !self.plainly_follows(lane, earlier) && !self.is_excused(lane, earlier)
    }

    fn is_excused(&self, lane: usize, earlier: &Stamp) -> bool {
        // A strong access needs no fence to be seen by a later strong read.
        earlier.manner.is_strong() && (self.manner.is_strong() || earlier.time < self.warp.acquired)
            || self
                .warp
                .follows(self.grid, lane, earlier.thread, earlier.time)
    }
}

/// The stamps of a page. A cell is as wide as the narrowest access so far, and each list is made
/// on first use, so that a page of vector loads costs little.
struct Stamps {
    cell_shift: u32,
    writes: Vec<Stamp>,
    /// Two reads are kept, so that a thread which reads and then writes cannot hide another's read.
    reads: [Vec<Stamp>; 2],
}

impl Stamps {
    const NONE: Self = Self {
        cell_shift: PAGE.ilog2(),
        writes: Vec::new(),
        reads: [Vec::new(), Vec::new()],
    };

    #[cold]
    fn narrow(&mut self, cell_shift: u32) {
        let parts = 1 << (self.cell_shift - cell_shift);
        for list in self.reads.iter_mut().chain([&mut self.writes]) {
            *list = list
                .iter()
                .flat_map(|&stamp| iter::repeat_n(stamp, parts))
                .collect();
        }
        self.cell_shift = cell_shift;
    }

    /// The cells of an access.
    #[inline(always)]
    fn cells(&mut self, address: u64, bytes: usize) -> Range<usize> {
        if bytes >> self.cell_shift == 0 {
            self.narrow(bytes.ilog2());
        }
        let first = (address % PAGE) as usize >> self.cell_shift;
        first..first + (bytes >> self.cell_shift)
    }

    #[inline(always)]
    fn put(list: &mut Vec<Stamp>, cell_shift: u32, cell: usize, stamp: Stamp) {
        if list.is_empty() {
            list.resize(PAGE as usize >> cell_shift, Stamp::default());
        }
        list[cell] = stamp;
    }

    #[inline(always)]
    fn read(&mut self, by: &Visitor<'_>, lane: usize, cell: usize, race: &mut Option<Race>) {
        let first = self.reads[0].get(cell);
        let keeps_first = first.is_some_and(|first| !by.plainly_follows(lane, first));
        let list = &mut self.reads[usize::from(keeps_first)];
        Self::put(list, self.cell_shift, cell, by.stamp(lane));
        if let Some(write) = self.writes.get(cell)
            && by.races(lane, write)
            && !matches!(write.manner, Manner::Swap | Manner::Repeated)
        {
            race.get_or_insert(Race {
                lane,
                access: Access::Write,
                stamp: *write,
            });
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        by: &Visitor<'_>,
        lane: usize,
        cell: usize,
        has_changed: bool,
        race: &mut Option<Race>,
    ) {
        if let Some(write) = self.writes.get_mut(cell)
            && by.races(lane, write)
        {
            if !has_changed {
                write.manner = Manner::Repeated;
                return;
            }
            race.get_or_insert(Race {
                lane,
                access: Access::Write,
                stamp: *write,
            });
        }
        Self::put(&mut self.writes, self.cell_shift, cell, by.stamp(lane));
        for reads in &self.reads {
            if let Some(read) = reads.get(cell)
                && by.manner != Manner::Swap
                && by.races(lane, read)
            {
                race.get_or_insert(Race {
                    lane,
                    access: Access::Read,
                    stamp: *read,
                });
            }
        }
    }
}

struct Page {
    /// A bit for each byte.
    read: [u64; WORDS],
    written: [u64; WORDS],
    stamps: Stamps,
}

/// The index of an address's bits in its page.
#[inline]
fn word_of(address: u64) -> usize {
    (address % PAGE / 64) as usize
}

/// Pages are made when they are first touched.
pub(crate) struct Shadow {
    first_page: u64,
    /// For each page, its place in `pages` plus one, or zero.
    places: Vec<u32>,
    pages: Vec<(u64, Box<Page>)>,
    /// The pages before this place have had their stamps forgotten at least once.
    forgotten: usize,
}

impl Shadow {
    pub(crate) fn new(range: &Range<u64>) -> Self {
        let first_page = range.start / PAGE;
        Self {
            first_page,
            places: vec![0; (range.end.div_ceil(PAGE) - first_page) as usize],
            pages: Vec::new(),
            forgotten: 0,
        }
    }

    /// The first lane that uses a byte which nothing has written.
    pub(crate) fn first_unwritten(&mut self, footprint: Footprint<'_>) -> Option<usize> {
        if self.is_written(footprint) {
            return None;
        }
        for lane in lanes_of(footprint.lanes) {
            let lanes = 1 << lane;
            if !self.is_written(Footprint { lanes, ..footprint }) {
                return Some(lane);
            }
        }
        None
    }

    fn is_written(&mut self, footprint: Footprint<'_>) -> bool {
        let mut missing = 0;
        footprint.each_word(|word, bits| missing |= bits & !self.page(word).written[word_of(word)]);
        missing == 0
    }

    pub(crate) fn mark(&mut self, footprint: Footprint<'_>, access: Access) {
        footprint.each_word(|word, bits| match access {
            Access::Read => self.page(word).read[word_of(word)] |= bits,
            Access::Write => self.page(word).written[word_of(word)] |= bits,
        });
    }

    /// Stamps reads, and finds a write that one of them races with.
    pub(crate) fn read(&mut self, by: &Visitor<'_>, footprint: Footprint<'_>) -> Option<Race> {
        let mut race = None;
        let mut previous = [u64::MAX; 2];
        for lane in lanes_of(footprint.lanes) {
            let address = footprint.addresses[lane];
            // A cell keeps only two readers, and at least one of two is not its writer.
            if previous[0] == address && previous[1] == address {
                continue;
            }
            previous = [previous[1], address];
            let stamps = &mut self.page(address).stamps;
            for cell in stamps.cells(address, footprint.bytes) {
                stamps.read(by, lane, cell, &mut race);
            }
        }
        race
    }

    /// Stamps writes, and finds an access that one of them races with. For each lane, `changed`
    /// has a bit for each byte that it has changed.
    pub(crate) fn write(
        &mut self,
        by: &Visitor<'_>,
        footprint: Footprint<'_>,
        changed: &[u32; WARP_SIZE],
    ) -> Option<Race> {
        let mut race = None;
        for lane in lanes_of(footprint.lanes) {
            let address = footprint.addresses[lane];
            let stamps = &mut self.page(address).stamps;
            let mut changed = u64::from(changed[lane]);
            for cell in stamps.cells(address, footprint.bytes) {
                let cell_bytes = 1 << stamps.cell_shift;
                stamps.write(
                    by,
                    lane,
                    cell,
                    changed.trailing_zeros() < cell_bytes,
                    &mut race,
                );
                changed >>= cell_bytes;
            }
        }
        race
    }

    #[inline(always)]
    fn page(&mut self, address: u64) -> &mut Page {
        let index = (address / PAGE - self.first_page) as usize;
        if self.places[index] == 0 {
            self.add_page(index);
        }
        &mut self.pages[self.places[index] as usize - 1].1
    }

    #[cold]
    fn add_page(&mut self, index: usize) {
        let page = Page {
            read: [0; WORDS],
            written: [0; WORDS],
            stamps: Stamps::NONE,
        };
        self.pages
            .push(((self.first_page + index as u64) * PAGE, Box::new(page)));
        self.places[index] = self.pages.len() as u32;
    }

    pub(crate) fn mark_unwritten(&mut self) {
        for (_, page) in &mut self.pages {
            page.written = [0; WORDS];
        }
    }

    /// Bounds the memory that stamps take, by dropping those of the oldest pages beyond `kept`.
    pub(crate) fn forget_all_but(&mut self, kept: usize) {
        while self.forgotten + kept < self.pages.len() {
            self.pages[self.forgotten].1.stamps = Stamps::NONE;
            self.forgotten += 1;
        }
    }

    /// The bytes that were written, or else those that were only read, in order and merged.
    pub(crate) fn ranges(&self, access: Access) -> Vec<Range<u64>> {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_unstable_by_key(|(start, _)| *start);
        let mut ranges = Vec::<Range<u64>>::new();
        for (page_start, page) in pages {
            for word in 0..WORDS {
                let mut bits = match access {
                    Access::Read => page.read[word] & !page.written[word],
                    Access::Write => page.written[word],
                };
                while bits != 0 {
                    let skipped = bits.trailing_zeros();
                    let len = (bits >> skipped).trailing_ones();
                    bits &= u64::MAX.unbounded_shl(skipped + len);
                    let start = page_start + 64 * word as u64 + u64::from(skipped);
                    match ranges.last_mut() {
                        Some(last) if last.end == start => last.end += u64::from(len),
                        _ => ranges.push(start..start + u64::from(len)),
                    }
                }
            }
        }
        ranges
    }
}
