//! Copies in which the destination is contiguous along its first axis, and the source `across` it.
//!
//! Each function gives `None` if its kernels do not suit the piece.

use std::iter;

use super::launch::{CHANNELS, Kernel, Queue, TRANSPOSE};
use super::problem::{Dim, Problem};
use super::tuning::{SECTOR, THREADS, WIDEST};
use super::walk::{Axis, Walk, parameter};
use crate::Result;

/// The axis that is contiguous in the destination, and the one that is in the source.
fn contiguous_axes(piece: &Problem, across: usize) -> Option<(Dim, Dim)> {
    let (down, across, size) = (piece.dims[0], piece.dims[across], piece.dst_size as isize);
    (down.dst == size && across.src == size).then_some((down, across))
}

/// Between pixels of a few narrow channels, and planes.
pub(super) fn channels(queue: &Queue<'_>, piece: &Problem, across: usize) -> Option<Result<()>> {
    let (y, x) = contiguous_axes(piece, across).filter(|_| piece.dst_size <= 2)?;
    let size = piece.dst_size;
    let is_pixel =
        |channels: Dim, pitch| channels.len <= 4 && (channels.len * size) as isize == pitch;
    let (name, count, pixels, plane_pitch, (dst_step, src_step)) = if is_pixel(x, y.src) {
        ("split", x.len, y.len, x.dst, (1, x.len))
    } else if is_pixel(y, x.dst) {
        ("merge", y.len, x.len, y.src, (y.len, 1))
    } else {
        return None;
    };
    if piece.alignment(&[0, across], &[plane_pitch, (pixels * size) as isize]) < WIDEST {
        return None;
    }
    let plane = Axis::new(pixels * size / WIDEST, dst_step as isize, src_step as isize);
    let batch = batch_axes(piece, across, WIDEST);
    let walk = Walk::new(iter::once(plane).chain(batch));
    let kernel = Kernel::new(&CHANNELS, format_args!("{name}_{size}_{count}"));
    let blocks = (walk.count as usize).div_ceil(THREADS);
    let plane_pitch = (plane_pitch / WIDEST as isize) as i32;
    // SAFETY: the walk's words of every plane, and their pixels, are the piece, and are aligned.
    Some(unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, walk, plane_pitch)) })
}

fn batch_axes(piece: &Problem, across: usize, word: usize) -> Vec<Axis> {
    let axis = |dim| Axis::in_words(dim, word);
    piece.other_dims(&[0, across]).map(axis).collect()
}

parameter! {
    /// As in `transpose.cu`.
    struct Matrix {
        x: Axis,
        y: Axis,
        width: u32,
        height: u32,
        skews: u32,
    }
}

/// A kernel of `transpose.cu`.
struct Tile {
    element: usize,
    word: usize,
    /// In words.
    width: usize,
    height: usize,
    /// The percentage of the tiles that must hold data, for it to beat the tiles of `staged.cu`.
    least_use: usize,
}

#[rustfmt::skip]
const TILES: [Tile; 4] = [
    Tile { element: 1, word: 4, width: 32, height: 32, least_use: 80 },
    Tile { element: 2, word: 4, width: 32, height: 32, least_use: 70 },
    Tile { element: 4, word: 4, width: 64, height: 64, least_use: 70 },
    Tile { element: 8, word: 8, width: 64, height: 32, least_use: 70 },
];

/// Between matrices whose two sides are long enough to fill square tiles.
pub(super) fn matrices(queue: &Queue<'_>, piece: &Problem, across: usize) -> Option<Result<()>> {
    let (y, x) = contiguous_axes(piece, across)?;
    let (row_bytes, column_bytes) = (x.len * piece.dst_size, y.len * piece.dst_size);
    let sizes = [x.dst, y.src, row_bytes as isize, column_bytes as isize];
    let alignment = piece.alignment(&[0, across], &sizes);
    let tile = TILES.iter().find(|tile| {
        let covered = row_bytes.next_multiple_of(tile.width * tile.word)
            * column_bytes.next_multiple_of(tile.height * tile.word);
        let is_used = 100 * row_bytes * column_bytes >= tile.least_use * covered;
        tile.element == piece.dst_size && tile.word <= alignment && is_used
    })?;

    let Tile { element, word, .. } = *tile;
    let (width, height) = (row_bytes / word, column_bytes / word);
    let row_starts = piece
        .other_dims(&[0])
        .fold(piece.dst, |bits, dim| bits | dim.dst as u64);
    let skews = height > tile.height && !row_starts.is_multiple_of(SECTOR as u64);
    let skewed_height = height + if skews { SECTOR / word - 1 } else { 0 };
    let matrix = Matrix {
        x: Axis::new(width.div_ceil(tile.width), x.dst / word as isize, 0),
        y: Axis::new(
            skewed_height.div_ceil(tile.height),
            0,
            y.src / word as isize,
        ),
        width: width as u32,
        height: height as u32,
        skews: skews.into(),
    };
    let batch = Walk::new(batch_axes(piece, across, word));
    let name = format_args!("transpose_{element}_{word}_{}_{}", tile.width, tile.height);
    let kernel = Kernel::new(&TRANSPOSE, name);
    let blocks = (matrix.x.len * matrix.y.len * batch.count) as usize;
    // SAFETY: the batch's matrices are the piece, and are aligned to the word.
    Some(unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, batch, matrix)) })
}
