//! Chooses a tile of several axes that both sides can access in long runs.

use std::iter;

use cuda_driver::attribute::MULTIPROCESSOR_COUNT;

use super::launch::{Kernel, Queue, TILES};
use super::problem::Problem;
use super::walk::{Axis, THREADS, Walk, parameter};
use crate::{MAX_RANK, Result};

/// A block sets itself up once for all its tiles, so there are few, but enough to even the load.
const BLOCKS_PER_MULTIPROCESSOR: usize = 24;

/// What a run's two ends cost, as bytes that could have moved instead. Writing part of a sector
/// costs far more than reading it.
const READ_OVERHEAD: f64 = 24.0;
const WRITE_OVERHEAD: f64 = 96.0;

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
    let blocks = (tiling.tiles.count as usize).min(multiprocessors * BLOCKS_PER_MULTIPROCESSOR);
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
            * run_share(writing, WRITE_OVERHEAD)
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
        for (dim, part) in iter::zip(dims, self.extents).filter(|(dim, part)| *part < dim.len) {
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
