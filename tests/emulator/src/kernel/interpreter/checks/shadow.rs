//! What a kernel has done to each byte of a stretch of memory.

use std::iter;
use std::ops::Range;

use super::order::{GridOrder, ThreadId, WarpOrder};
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

pub(crate) enum Finding {
    Race(Access, Stamp),
    Unwritten,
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

    #[inline]
    fn put(list: &mut Vec<Stamp>, cell_shift: u32, cell: usize, stamp: Stamp) {
        if list.is_empty() {
            list.resize(PAGE as usize >> cell_shift, Stamp::default());
        }
        list[cell] = stamp;
    }

    #[inline]
    fn read(
        &mut self,
        by: &Visitor<'_>,
        lane: usize,
        cell: usize,
        stamp: Stamp,
    ) -> Option<Finding> {
        let first = self.reads[0].get(cell);
        let keeps_first = first.is_some_and(|first| !by.plainly_follows(lane, first));
        Self::put(
            &mut self.reads[usize::from(keeps_first)],
            self.cell_shift,
            cell,
            stamp,
        );
        let write = self.writes.get(cell)?;
        let races =
            !matches!(write.manner, Manner::Swap | Manner::Repeated) && by.races(lane, write);
        races.then_some(Finding::Race(Access::Write, *write))
    }

    #[inline]
    fn write(
        &mut self,
        by: &Visitor<'_>,
        lane: usize,
        cell: usize,
        stamp: Stamp,
        changed: bool,
    ) -> Option<Finding> {
        let mut finding = None;
        if let Some(write) = self.writes.get_mut(cell)
            && by.races(lane, write)
        {
            if !changed {
                write.manner = Manner::Repeated;
                return None;
            }
            finding = Some(Finding::Race(Access::Write, *write));
        }
        Self::put(&mut self.writes, self.cell_shift, cell, stamp);
        for reads in &self.reads {
            if let Some(read) = reads.get(cell)
                && by.manner != Manner::Swap
                && by.races(lane, read)
            {
                finding = finding.or(Some(Finding::Race(Access::Read, *read)));
            }
        }
        finding
    }
}

pub(crate) struct Page {
    /// A bit for each byte.
    read: [u64; WORDS],
    written: [u64; WORDS],
    stamps: Stamps,
}

/// The word and the bits of an aligned access of at most 32 bytes.
#[inline]
fn bits_of(address: u64, bytes: usize) -> (usize, u64) {
    (
        (address % PAGE / 64) as usize,
        ((1 << bytes) - 1) << (address % 64),
    )
}

impl Page {
    #[inline]
    pub(crate) fn is_written(&self, address: u64, bytes: usize) -> bool {
        let (word, bits) = bits_of(address, bytes);
        self.written[word] & bits == bits
    }

    #[inline]
    pub(crate) fn mark(&mut self, address: u64, bytes: usize, access: Access) {
        let (word, bits) = bits_of(address, bytes);
        match access {
            Access::Read => self.read[word] |= bits,
            Access::Write => self.written[word] |= bits,
        }
    }

    /// Stamps an access, and finds an earlier one that it races with.
    #[inline]
    pub(crate) fn visit(
        &mut self,
        by: &Visitor<'_>,
        lane: usize,
        range: Range<u64>,
        access: Access,
        changed: bool,
    ) -> Option<Finding> {
        let stamps = &mut self.stamps;
        let bytes = (range.end - range.start) as usize;
        if bytes >> stamps.cell_shift == 0 {
            stamps.narrow(bytes.ilog2());
        }
        let stamp = Stamp {
            thread: by.warp.first.plus(lane),
            time: by.grid.now,
            instruction: by.instruction,
            manner: by.manner,
        };
        let first = (range.start % PAGE) as usize >> stamps.cell_shift;
        let mut finding = None;
        for cell in first..first + (bytes >> stamps.cell_shift) {
            let found = match access {
                Access::Read => stamps.read(by, lane, cell, stamp),
                Access::Write => stamps.write(by, lane, cell, stamp, changed),
            };
            if found.is_some() {
                finding = found;
            }
        }
        finding
    }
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

    #[inline]
    pub(crate) fn page(&mut self, address: u64) -> &mut Page {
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
