//! Chooses a tile of several axes that both sides can access in long runs.

use std::iter;

use cuda_driver::attribute::MULTIPROCESSOR_COUNT;

use super::launch::{Kernel, Queue, TILES};
use super::problem::Problem;
use super::walk::{Axis, THREADS, Walk, parameter};
use crate::{MAX_RANK, Result};

/// What the two ends of a run of reads cost, as bytes that could have moved instead.
const READ_OVERHEAD: f64 = 24.0;

/// What suits the kernel for one size of word.
struct Tuning {
    /// The tiles that a block moves at once, as in `tiles.cu`.
    group: usize,
    /// A block sets itself up once for all its tiles, so there are few. Two fit a multiprocessor.
    blocks_per_multiprocessor: usize,
    /// As [`READ_OVERHEAD`]. Writing part of a sector costs far more than reading it.
    write_overhead: f64,
}

impl Tuning {
    fn of(piece: &Problem) -> Self {
        let (group, blocks_per_multiprocessor, write_overhead) = match piece.dst_size {
            1 => (3, 2, 96.0),
            2 => (2, 2, 256.0),
            _ => (1, 24, 96.0),
        };
        Self {
            group,
            blocks_per_multiprocessor,
            write_overhead,
        }
    }
}

parameter! {
    /// As in `tiles.cu`.
    struct Tiling {
        loads: Walk,
        stores: Walk,
        tiles: Walk,
        extent: [u32; MAX_RANK],
        last_start: [u32; MAX_RANK],
    }
}

pub(super) fn launch(queue: &Queue<'_>, piece: &Problem) -> Result<()> {
    let (reading, writing) = (piece.source_order(), Vec::from_iter(0..piece.dims.len()));
    // How far the source's run may go before the destination's gets the rest of the tile.
    let candidates = [8, 16, 24, 32, 48, 64, 96, 128, 256].map(|first_run| {
        let mut tile = Tile::smallest(piece);
        tile.grow(&reading, first_run);
        tile.grow(&writing, usize::MAX);
        tile.grow(&reading, usize::MAX);
        (tile.merit(&reading, &writing), tile)
    });
    let best = candidates.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    let tiling = best
        .map_or(Tile::smallest(piece), |(_, tile)| tile)
        .tiling(&reading);

    let multiprocessors = queue.stream.device().attribute(MULTIPROCESSOR_COUNT)? as usize;
    let tuning = Tuning::of(piece);
    let groups = (tiling.tiles.count as usize).div_ceil(tuning.group);
    let blocks = groups.min(multiprocessors * tuning.blocks_per_multiprocessor);
    let kernel = Kernel::new(TILES, format_args!("tiles_{}", piece.dst_size));
    // SAFETY: every tile lies within the piece, and within the kernel's capacity.
    unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, tiling)) }
}

struct Tile<'a> {
    piece: &'a Problem,
    /// Along each of the piece's axes, and 1 beyond them.
    extents: [usize; MAX_RANK],
}

impl<'a> Tile<'a> {
    fn smallest(piece: &'a Problem) -> Self {
        let extents = [1; MAX_RANK];
        Self { piece, extents }
    }

    fn capacity(&self) -> usize {
        THREADS * if self.piece.dst_size == 8 { 8 } else { 16 }
    }

    fn volume(&self) -> usize {
        self.extents.iter().product()
    }

    /// Lengthens the run along `order` to about `goal` words, as far as there is room.
    fn grow(&mut self, order: &[usize], goal: usize) {
        let mut run = 1;
        for &axis in order {
            let (len, extent) = (self.piece.dims[axis].len, self.extents[axis]);
            let room = self.capacity() / (self.volume() / extent);
            self.extents[axis] = extent.max(even_part(len, room.min(goal.div_ceil(run))));
            if self.extents[axis] < len {
                return;
            }
            run *= len;
        }
    }

    /// An estimate of the share of memory's speed that it reaches.
    fn merit(&self, reading: &[usize], writing: &[usize]) -> f64 {
        let run_share = |order: &[usize], overhead: f64| {
            let whole = |&&axis: &&usize| self.extents[axis] == self.piece.dims[axis].len;
            let spanned = order
                .iter()
                .take(order.iter().take_while(whole).count() + 1);
            let words: usize = spanned.map(|&axis| self.extents[axis]).product();
            let bytes = (words * self.piece.dst_size) as f64;
            bytes / (bytes + overhead)
        };
        let tiles =
            iter::zip(&self.piece.dims, self.extents).map(|(dim, extent)| dim.len.div_ceil(extent));
        let slots = tiles.product::<usize>() * self.capacity();
        self.piece.count() as f64 / slots as f64
            * run_share(reading, READ_OVERHEAD)
            * run_share(writing, Tuning::of(self.piece).write_overhead)
    }

    /// The axes that have several tiles, in the order in which those are visited.
    fn cut_axes(&self, reading: &[usize]) -> Vec<usize> {
        let dims = &self.piece.dims;
        let is_cut = |&axis: &usize| self.extents[axis] < dims[axis].len;
        let mut axes: Vec<_> = (0..dims.len()).filter(is_cut).collect();
        // Short runs share sectors with their neighbours on both sides, so those must follow while
        // the cache still has them: first the destination's, then the source's.
        if let [_, rest @ ..] = &mut axes[..]
            && self.piece.dst_size <= 2
        {
            rest.sort_by_key(|axis| reading.iter().position(|other| other == axis));
        }
        axes
    }

    fn tiling(&self, reading: &[usize]) -> Tiling {
        let (dims, size) = (&self.piece.dims, self.piece.dst_size as isize);
        let (mut position, mut volume) = ([0; MAX_RANK], 1);
        for &axis in reading {
            position[axis] = volume;
            volume *= self.extents[axis] as isize;
        }
        let load = |&axis: &usize| Axis::new(self.extents[axis], 0, dims[axis].src / size);
        let store =
            |axis: usize| Axis::new(self.extents[axis], dims[axis].dst / size, position[axis]);

        let (mut extent, mut last_start, mut tiles) = ([0; MAX_RANK], [0; MAX_RANK], Vec::new());
        for axis in self.cut_axes(reading) {
            let (dim, part) = (dims[axis], self.extents[axis]);
            extent[tiles.len()] = part as u32;
            last_start[tiles.len()] = (dim.len - part) as u32;
            tiles.push(Axis::new(
                dim.len.div_ceil(part),
                dim.dst / size,
                dim.src / size,
            ));
        }
        Tiling {
            loads: Walk::new(reading.iter().map(load)),
            stores: Walk::new((0..dims.len()).map(store)),
            tiles: Walk::new(tiles),
            extent,
            last_start,
        }
    }
}

/// An extent of at most `most` whose tiles cover `len` with little overlap.
fn even_part(len: usize, most: usize) -> usize {
    if most >= 64 && len >= 16 * most {
        // One tile of overlap hardly counts, and a round extent keeps the runs aligned.
        return most / 16 * 16;
    }
    len.div_ceil(len.div_ceil(most))
}
