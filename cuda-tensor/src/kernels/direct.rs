//! Plans a launch of `direct.cu`, which takes any piece and any cast.

use cuda_driver::LaunchConfig;

use super::convert::Cast;
use super::launch::{DIRECT, Kernel, Queue};
use super::problem::{Dim, Problem};
use super::tuning::{DIRECT_VECTORS, THREADS};
use super::walk::{Axis, Walk, parameter};
use crate::Result;

/// From this many elements on, the ragged ends of a row cost less than joining it to the next.
const LONG_ROW: usize = 256;

/// The fewest adjacent vectors that are written together.
const SHORTEST_RUN: usize = 8;

/// Up to this many vectors for each multiprocessor, a copy takes as long as one of its threads, so
/// each thread gets a single vector.
const SMALL_SHARE: usize = 1024;

const WARP: usize = 32;

/// As in `direct.cu`.
enum Loads {
    Elements,
    WholeVectors,
    Broadcast,
}

parameter! {
    /// As in `direct.cu`.
    struct Row {
        len: u32,
        dst_step: i32,
        src_step: i32,
        fold: Axis,
        is_packed: u32,
        spread: u32,
        phase: u32,
        loads: u32,
    }
}

pub(super) fn launch(queue: &Queue<'_>, piece: &Problem, cast: Cast) -> Result<()> {
    let (row, walk) = plan(piece, cast.vector());
    let multiprocessors = queue.multiprocessors()?;
    let vectors = walk.count as usize;
    let (name, threads) = match vectors <= SMALL_SHARE * multiprocessors {
        true => ("direct_small", vectors),
        false => ("direct", vectors.div_ceil(DIRECT_VECTORS)),
    };
    // A small piece gets small blocks, so that it still spreads over the multiprocessors.
    let block = (threads / multiprocessors).next_power_of_two();
    let block = block.clamp(2 * WARP, THREADS);
    let config = LaunchConfig::new(threads.div_ceil(block) as u32, block as u32);
    let kernel = Kernel::new(&DIRECT, format_args!("{name}_{}", cast.lane()));
    // SAFETY: the rows of the walk are the piece, and the kernel touches nothing outside a row.
    unsafe { queue.launch_with(&kernel, config, (piece.dst, piece.src, walk, row, cast)) }
}

fn plan(piece: &Problem, vector: usize) -> (Row, Walk) {
    let single = Dim {
        len: 1,
        dst: piece.dst_size as isize,
        src: 0,
    };
    let first = piece.axis(piece.dims.first().copied().unwrap_or(single));
    let is_packed = first.step.dst == 1;
    let phase = (piece.dst / piece.dst_size as u64) as u32;
    let outer = |rank: usize| piece.dims.iter().skip(rank).map(|&dim| piece.axis(dim));
    let is_aligned = |offset: u32| (offset as usize).is_multiple_of(vector);
    let starts_aligned =
        |rank| is_aligned(phase) && outer(rank).all(|axis| is_aligned(axis.step.dst as u32));

    // Short rows that are not whole vectors are joined, if the destination continues.
    let is_ragged = !(starts_aligned(1) && is_aligned(first.len));
    let folds = is_ragged && (first.len as usize) < LONG_ROW && piece.packed_run().0 > 1;
    let (rank, len, fold) = match outer(1).next().filter(|_| folds) {
        Some(second) => {
            let run = first.len as isize * first.step.src as isize;
            let fold = Axis::new(first.len as usize, 0, second.step.src as isize - run);
            (2, (first.len * second.len) as usize, fold)
        }
        None => (1, first.len as usize, Axis::new(1, 0, 0)),
    };

    let src_phase = (piece.src / piece.src_size as u64) as u32;
    let lines_up = is_aligned(src_phase.wrapping_sub(phase))
        && outer(1).all(|axis| is_aligned(axis.step.src.wrapping_sub(axis.step.dst) as u32));
    let loads = match first.step.src {
        1 if lines_up && !folds => Loads::WholeVectors,
        0 if !folds => Loads::Broadcast,
        _ => Loads::Elements,
    };

    let (spread, axes) = if is_packed {
        let head = if starts_aligned(rank) { 0 } else { vector - 1 };
        let vectors = (head + len).div_ceil(vector);
        (1, packed_axes(piece, rank, vectors, vector))
    } else {
        // Neighbouring threads take neighbouring elements, so that one store fills what it can.
        let spread = len.div_ceil(vector).min(WARP);
        let lanes = Axis::new(spread, 0, 0).along(1);
        let groups = Axis::new(len.div_ceil(spread * vector), 0, 0).along(spread * vector);
        (
            spread,
            [lanes, groups].into_iter().chain(outer(1)).collect(),
        )
    };
    let row = Row {
        len: len as u32,
        dst_step: first.step.dst,
        src_step: first.step.src,
        fold,
        is_packed: is_packed.into(),
        spread: spread as u32,
        phase,
        loads: loads as u32,
    };
    (row, Walk::new(axes))
}

/// The order of the vectors, for rows that span `rank` axes. It is the destination's, except that
/// an axis along which the source is denser comes early, while the cache holds what was read.
fn packed_axes(piece: &Problem, rank: usize, vectors: usize, vector: usize) -> Vec<Axis> {
    let mut axes = vec![Axis::new(vectors, 0, 0).along(vector)];
    axes.extend(piece.dims.iter().skip(rank).map(|&dim| piece.axis(dim)));
    let order = piece.source_order();
    let Some(&across) = order.first().filter(|&&axis| axis >= rank) else {
        return axes;
    };
    if piece.dims[rank - 1].src == 0 {
        return axes;
    }
    let across = axes.remove(across - rank + 1);
    let per_block = THREADS * DIRECT_VECTORS / (across.len as usize).next_power_of_two();
    let run = per_block.max(SHORTEST_RUN);
    if vectors > run {
        let parts = vectors.div_ceil(run);
        let run = vectors.div_ceil(parts).next_multiple_of(SHORTEST_RUN);
        axes[0] = Axis::new(run, 0, 0).along(vector);
        let parts = Axis::new(vectors.div_ceil(run), 0, 0).along(run * vector);
        axes.splice(1..1, [across, parts]);
    } else {
        let takes_next = vectors < SHORTEST_RUN
            && axes
                .get(1)
                .is_some_and(|next| next.step.dst < across.step.dst);
        axes.insert(1 + usize::from(takes_next), across);
    }
    axes
}
