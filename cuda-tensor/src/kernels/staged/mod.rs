//! Plans a launch of `staged.cu`, for large pieces whose elements must be picked one by one.

mod tile;

use std::iter;

use cuda_driver::LaunchConfig;

use super::convert::Cast;
use super::launch::{Kernel, Queue, STAGED};
use super::problem::Problem;
use super::tuning::{
    SECTOR, STAGED_COPIES, STAGED_NARROW_CASTS, STAGED_WIDE_CASTS, THREADS, WIDEST,
};
use super::walk::{Axis, Place, Tiles, Walk, parameter};
use crate::Result;
use tile::Tile;

/// A small piece is cut into at least this many tiles for each multiprocessor.
const TILES_PER_MULTIPROCESSOR: usize = 2;

/// What starting a task costs, in turns of its loop.
const TASK_TURNS: usize = 2;

/// Threads that follow a run should write this many adjacent bytes together, or else many sectors
/// are written in parts.
const SHORTEST_WRITE: usize = 256;

parameter! {
    /// As in `staged.cu`.
    struct Stage {
        tiles: Tiles,
        loads: Walk,
        first: u32,
        span: u32,
        origin: u32,
        extent: u32,
        run: Walk,
        rows: Walk,
        vectors: Axis,
        tasks: u32,
        step: Place,
        last_along: u32,
        ragged_rows: u32,
        overlaps: u32,
        rotates: u32,
    }
}

/// `None` if the kernel does not suit the piece.
pub(super) fn launch(queue: &Queue<'_>, piece: &Problem, cast: Cast) -> Option<Result<()>> {
    if piece.packed_run().1 * piece.dst_size < SECTOR || piece.sides_interleave() {
        return None;
    }
    let fewest_tiles = queue.multiprocessors().ok()? * TILES_PER_MULTIPROCESSOR;
    let tile = Tile::best(piece, piece.count() / fewest_tiles)?;
    let stage = plan(&tile, cast);
    let config = LaunchConfig::new(stage.tiles.walk.count, THREADS as u32)
        .with_shared_memory(tile.source.shared_bytes);
    let kernel = match cast.is_copy() {
        true => Kernel::new(&STAGED, format_args!("staged_copy_{}", piece.dst_size)),
        false => Kernel::new(&STAGED, format_args!("staged_cast_{}", cast.lane())),
    };
    let src = piece
        .src
        .wrapping_add_signed(piece.source_extent().start as i64);
    // SAFETY: every tile lies within the piece and fits the shared memory, and the kernel reads only
    // between the source's two ends, where nothing is written.
    Some(unsafe { queue.launch_with(&kernel, config, (piece.dst, src, stage, cast)) })
}

fn plan(tile: &Tile<'_>, cast: Cast) -> Stage {
    let vector = cast.vector();
    let (piece, source) = (tile.piece, &tile.source);
    let (run_rank, len) = tile.written_run();
    let row_axes = run_rank..piece.dims.len();
    let stored = |axis: usize| {
        Axis::new(
            tile.extents[axis],
            piece.dims[axis].dst,
            source.strides[axis],
        )
    };
    let loaded = |&axis: &usize| {
        Axis::new(
            tile.extents[axis],
            source.strides[axis],
            piece.dims[axis].src,
        )
    };
    let words = Axis::new(source.words, 0, 0).along(WIDEST);
    let runs = tile.reading.iter().filter(|&&axis| !source.in_run[axis]);

    let Loop {
        axis,
        phases,
        vectors,
        tasks,
    } = Loop::best(tile, cast);
    let follows_run = axis < run_rank;
    let looped = (!follows_run).then(|| stored(axis).along(1));
    let others = row_axes.filter(|&other| other != axis).map(stored);
    let rows = Walk::new(others.chain(looped));
    let dst_step = phases * piece.dims[axis].dst as usize;
    let step = Place {
        dst: dst_step as i32,
        src: (phases as isize * source.strides[axis]) as i32,
        along: if follows_run {
            vectors * vector
        } else {
            phases
        } as u32,
        entry: if follows_run { dst_step as u32 } else { 0 },
    };
    let is_ragged = tile.written_alignment(true) < vector * piece.dst_size || len % vector != 0;
    let extent = piece.source_extent();
    Stage {
        tiles: Tiles::new(tile.visits()),
        loads: Walk::new(iter::once(words).chain(runs.map(loaded))),
        first: (extent.start.unsigned_abs() - source.origin) as u32,
        span: source.span as u32,
        origin: source.origin as u32,
        extent: extent.len() as u32,
        run: Walk::new((0..run_rank).map(stored)),
        rows,
        vectors: Axis::new(vectors, 0, 0),
        tasks: tasks as u32,
        step,
        last_along: if follows_run {
            len - vector
        } else {
            tile.extents[axis] - 1
        } as u32,
        ragged_rows: if is_ragged { rows.count } else { 0 },
        overlaps: (tile.halo != 0).into(),
        rotates: (source.strides[0] % 2 == 0).into(),
    }
}

/// How the threads share a tile's vectors. A task takes every `phases`-th position along `axis`.
struct Loop {
    axis: usize,
    phases: usize,
    /// The tasks in one run, and in all.
    vectors: usize,
    tasks: usize,
}

impl Loop {
    /// The axis is the last of the destination's run, or one across the runs.
    fn best(tile: &Tile<'_>, cast: Cast) -> Self {
        let vector = cast.vector();
        let piece = tile.piece;
        let (run_rank, len) = tile.written_run();
        let rows = tile.volume() / len;
        let with = |axis: usize, rounds: usize| {
            let extent = tile.extents[axis];
            let stride = piece.dims[axis].dst as usize / piece.dst_size;
            // A step of this many positions keeps a vector aligned.
            let period = vector >> (stride | vector).trailing_zeros();
            let follows_run = axis < run_rank;
            let shape = |phases: usize| match follows_run {
                true => (phases * stride / vector, rows),
                false => (len / vector, rows / extent * phases.min(extent)),
            };
            let (vectors, rows) = shape(period);
            let periods = (rounds * THREADS / (vectors * rows)).clamp(1, extent.div_ceil(period));
            let phases = periods * period;
            let (vectors, rows) = shape(phases);
            Self {
                axis,
                phases,
                vectors,
                tasks: vectors * rows,
            }
        };
        let at_once = match cast.lane() {
            _ if cast.is_copy() => STAGED_COPIES,
            8 => STAGED_WIDE_CASTS,
            _ => STAGED_NARROW_CASTS,
        };
        let cost = |choice: &Self| {
            let turns = tile.extents[choice.axis].div_ceil(choice.phases * at_once);
            let written_together = choice.vectors * vector * piece.dst_size;
            let splits_sectors = choice.axis < run_rank && written_together < SHORTEST_WRITE;
            (
                splits_sectors,
                choice.tasks.div_ceil(THREADS) * (TASK_TURNS + turns),
            )
        };
        let axes = (run_rank..piece.dims.len()).filter(|&axis| tile.extents[axis] > 1);
        let choices = axes
            .chain([run_rank - 1])
            .flat_map(|axis| [1, 2, 3].map(|rounds| with(axis, rounds)));
        choices
            .min_by_key(cost)
            .unwrap_or_else(|| with(run_rank - 1, 1))
    }
}
