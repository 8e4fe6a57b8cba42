//! Chooses the tile of `staged.cu`, and lays it out in shared memory.

use crate::kernels::problem::Problem;
use crate::kernels::tuning::{SECTOR, STAGED_WORDS, THREADS, WALK_RANK, WIDEST};
use crate::kernels::walk::Cut;

/// The words that a block can load.
const MOST_WORDS: usize = THREADS * STAGED_WORDS;

/// Four blocks of this size share a multiprocessor, and leave it some cache.
const MOST_SHARED_BYTES: usize = 40 << 10;

/// A tile of fewer elements leaves threads idle.
const SMALLEST_TILE: usize = 2048;

/// The bytes of a source's run to try, before the destination's gets the rest of the tile.
const READ_RUNS: [usize; 4] = [64, 128, 256, 512];

/// What a tile costs, and the ends of a run, as bytes that could have moved instead.
const TILE_OVERHEAD: usize = 8192;
const READ_OVERHEAD: usize = 96;
const WRITE_OVERHEAD: usize = 48;

/// As [`WRITE_OVERHEAD`], if the ends lie within sectors and no halo makes up for that.
const SPLIT_SECTOR_OVERHEAD: usize = 448;

/// A run of the destination with this many elements has work for all threads, and joins no further axis.
const LONG_RUN: usize = 2048;

/// The bytes of a bank of shared memory.
const BANK: usize = 4;

pub(super) struct Tile<'a> {
    pub(super) piece: &'a Problem,
    /// The piece's axes in the source's order.
    pub(super) reading: Vec<usize>,
    /// Along each of the piece's axes, and 1 beyond them.
    pub(super) extents: [usize; WALK_RANK],
    /// The positions that neighbours share, along the last axis of the destination's run.
    pub(super) halo: usize,
    pub(super) source: Source,
}

/// A tile's part of the source, as runs that are loaded whole. All in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Source {
    /// Whether an axis lies within a run.
    pub(super) in_run: [bool; WALK_RANK],
    /// A run's length, and where the tile's first element lies in it.
    pub(super) span: usize,
    pub(super) origin: usize,
    /// The most aligned words that a run touches.
    pub(super) words: usize,
    runs: usize,
    /// In shared memory.
    pub(super) strides: [isize; WALK_RANK],
    pub(super) shared_bytes: usize,
}

impl<'a> Tile<'a> {
    /// The cheapest of at most about `most` elements, if any has runs of a sector to write.
    pub(super) fn best(piece: &'a Problem, most: usize) -> Option<Self> {
        let mut tile = Self {
            piece,
            reading: piece.source_order(),
            extents: [1; WALK_RANK],
            halo: 0,
            source: Source::default(),
        };
        let capacity = most.clamp(SMALLEST_TILE, MOST_WORDS * WIDEST / piece.src_size);
        let candidates = READ_RUNS.into_iter().filter_map(|run| {
            tile.fit(run / piece.src_size, capacity);
            let is_useful = tile.written_run().1 * piece.dst_size >= SECTOR;
            is_useful.then(|| (tile.cost(), tile.extents, tile.halo, tile.source))
        });
        (_, tile.extents, tile.halo, tile.source) = candidates.min_by_key(|&(cost, ..)| cost)?;
        Some(tile)
    }

    /// Becomes the largest tile that a block can hold, with about `run` elements in a source's run.
    fn fit(&mut self, run: usize, mut capacity: usize) {
        loop {
            self.extents.fill(1);
            self.grow(true, run, capacity);
            self.grow(false, usize::MAX, capacity);
            self.grow(true, usize::MAX, capacity);
            self.add_halo();
            self.source = self.lay_out();
            let Source {
                words,
                runs,
                shared_bytes,
                ..
            } = self.source;
            if words * runs <= MOST_WORDS && shared_bytes <= MOST_SHARED_BYTES {
                return;
            }
            let volume = self.volume();
            capacity = (volume * MOST_WORDS / (words * runs))
                .min(volume * MOST_SHARED_BYTES / shared_bytes)
                .min(volume * 31 / 32)
                .max(1);
        }
    }

    /// Lengthens the run of one side to about `goal` elements, as far as there is room.
    fn grow(&mut self, reads: bool, goal: usize, capacity: usize) {
        let mut run = 1;
        for index in 0..self.piece.dims.len() {
            let axis = if reads { self.reading[index] } else { index };
            let (dim, extent) = (self.piece.dims[axis], self.extents[axis]);
            let most = (capacity / (self.volume() / extent)).min(goal.div_ceil(run));
            let stride = if reads { dim.src } else { dim.dst };
            let round = SECTOR >> (stride.unsigned_abs() | SECTOR).trailing_zeros();
            self.extents[axis] = extent.max(even_part(dim.len, most, round));
            if self.extents[axis] < dim.len {
                return;
            }
            run *= dim.len;
        }
    }

    /// Lets tiles overlap by a sector, if the destination's runs are cut within sectors.
    fn add_halo(&mut self) {
        let (rank, len) = self.written_run();
        let (dim, extent) = (self.piece.dims[rank - 1], self.extents[rank - 1]);
        self.halo = 0;
        let halo = (SECTOR - self.piece.dst_size).div_ceil(dim.dst as usize);
        let is_long = len * self.piece.dst_size >= 4 * SECTOR && extent >= 4 * halo;
        if extent < dim.len && is_long && self.written_alignment(false) < SECTOR {
            self.halo = halo;
            self.extents[rank - 1] = halo + even_part(dim.len - halo, extent - halo, 1);
        }
    }

    fn lay_out(&self) -> Source {
        let (dims, size) = (&self.piece.dims, self.piece.src_size);
        let mut source = Source {
            span: size,
            runs: 1,
            ..Source::default()
        };
        let mut is_open = true;
        for &axis in &self.reading {
            let (stride, extent) = (dims[axis].src, self.extents[axis]);
            // With such a stride, the elements that a warp picks would lie in the same few banks.
            let collides = axis == 0 && source.span >= WIDEST && stride % (4 * BANK) as isize == 0;
            is_open &= extent == 1 || !collides && stride.unsigned_abs() < source.span + WIDEST;
            if is_open || stride == 0 || extent == 1 {
                let reach = (extent - 1) * stride.unsigned_abs();
                source.in_run[axis] = true;
                source.strides[axis] = stride;
                source.span += reach;
                source.origin += if stride < 0 { reach } else { 0 };
            }
        }

        let first = self.piece.src - source.origin as u64;
        let mut bits = first as usize | WIDEST;
        for (axis, dim) in dims.iter().enumerate() {
            let cut = self.cut(axis);
            let positions = match (source.in_run[axis], cut.last_start()) {
                (false, _) => 1,
                (true, 0) => 0,
                (true, last) => last | cut.pitch,
            };
            bits |= positions * dim.src.unsigned_abs();
        }
        // The bytes that the first and the last word may hold beyond the run.
        let slack = WIDEST - (1 << bits.trailing_zeros());
        source.words = (slack + source.span).div_ceil(WIDEST);

        let unit = size.max(BANK);
        let mut filled = slack + source.span.next_multiple_of(WIDEST - slack) + slack;
        for axis in (0..dims.len()).filter(|&axis| !source.in_run[axis]) {
            // An odd number of banks from run to run spreads a warp's accesses over all of them.
            let rest = dims[axis].src.rem_euclid(BANK as isize) as usize;
            let stride = match rest {
                0 => (filled.div_ceil(unit) | 1) * unit,
                _ => filled.saturating_sub(rest).next_multiple_of(BANK) + rest,
            };
            source.strides[axis] = stride as isize;
            source.runs *= self.extents[axis];
            filled += stride * (self.extents[axis] - 1);
        }
        source.shared_bytes = WIDEST + BANK + filled;
        source
    }

    /// An estimate of the whole piece's time.
    fn cost(&self) -> usize {
        let (piece, volume) = (self.piece, self.volume());
        let mut read_run = 1;
        for &axis in &self.reading {
            read_run *= self.extents[axis];
            if self.extents[axis] < piece.dims[axis].len {
                break;
            }
        }
        let written_run = self.written_run().1;
        let is_aligned = self.written_alignment(false) == SECTOR
            && (written_run * piece.dst_size).is_multiple_of(SECTOR);
        let write_overhead = if is_aligned || self.halo != 0 {
            WRITE_OVERHEAD
        } else {
            SPLIT_SECTOR_OVERHEAD
        };
        let ends = volume / read_run * READ_OVERHEAD + volume / written_run * write_overhead;
        let tiles: usize = (0..piece.dims.len())
            .map(|axis| self.cut(axis).tiles())
            .product();
        tiles * (TILE_OVERHEAD + volume * (piece.src_size + piece.dst_size) + ends)
    }

    pub(super) fn volume(&self) -> usize {
        self.extents.iter().product()
    }

    /// The leading axes that make up a run of the destination, and its elements.
    pub(super) fn written_run(&self) -> (usize, usize) {
        let (mut rank, mut len) = (1, self.extents[0]);
        while let Some(dim) = self.piece.dims.get(rank)
            && dim.dst as usize == len * self.piece.dst_size
            && self.extents[rank - 1] == self.piece.dims[rank - 1].len
            && self.extents[rank] > 1
            && len < LONG_RUN
        {
            (rank, len) = (rank + 1, len * self.extents[rank]);
        }
        (rank, len)
    }

    /// What the starts of the destination's runs are aligned to, with or without the last tile's.
    pub(super) fn written_alignment(&self, with_last: bool) -> usize {
        let (rank, _) = self.written_run();
        let strides = self.piece.dims[rank..].iter().map(|dim| dim.dst as usize);
        let mut bits = strides.fold(self.piece.dst as usize | SECTOR, |bits, stride| {
            bits | stride
        });
        let cut = self.cut(rank - 1);
        if cut.tiles() > 1 {
            bits |=
                (cut.pitch | (cut.last_start() * usize::from(with_last))) * cut.dim.dst as usize;
        }
        1 << bits.trailing_zeros()
    }

    fn cut(&self, axis: usize) -> Cut {
        let extent = self.extents[axis];
        let overlaps = self.halo != 0 && axis + 1 == self.written_run().0;
        Cut {
            dim: self.piece.dims[axis],
            extent,
            pitch: if overlaps { extent - self.halo } else { extent },
        }
    }

    /// The axes in the order in which their tiles are visited. Neighbours share sectors, so they must
    /// follow while the cache still has them: first the destination's, then the source's.
    pub(super) fn visits(&self) -> impl Iterator<Item = Cut> {
        let first = (0..self.piece.dims.len()).find(|&axis| self.cut(axis).tiles() > 1);
        let rest: Vec<usize> = self
            .reading
            .iter()
            .copied()
            .filter(|&axis| Some(axis) != first)
            .collect();
        first.into_iter().chain(rest).map(|axis| self.cut(axis))
    }
}

/// An extent of at most `most` whose tiles cover `len` with little overlap. It is a multiple of
/// `round`, which keeps runs aligned, unless that wastes much.
fn even_part(len: usize, most: usize, round: usize) -> usize {
    if len <= most {
        return len;
    }
    let round = if most >= 2 * round { round } else { 1 };
    let parts = len.div_ceil(most / round * round);
    len.div_ceil(parts).next_multiple_of(round)
}
