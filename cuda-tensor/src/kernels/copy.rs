//! Chooses the kernel for a copy.

use super::launch::{GENERAL, Kernel, Queue, ROWS};
use super::problem::{Dim, Problem, WIDEST};
use super::walk::{Axis, THREADS, Walk, parameter};
use super::{tiling, transpose};
use crate::Result;

/// Below this many words the caches hide a poor order of access, and planning is the larger cost.
const FEW_WORDS: usize = 1 << 14;

/// From this many bytes on, a row is a fair access to memory by itself.
const LONG_ROW: usize = 128;

/// From this many bytes in a row on, shifting wide words pays for the two ragged ends.
const SHIFTED_ROW: usize = 320;

/// The widest word that fits a tile.
const WIDEST_IN_TILES: usize = 8;

pub(super) fn launch(queue: &Queue<'_>, piece: Problem) -> Result<()> {
    let word = piece.widest_word();
    let row_bytes = piece.row_len().unwrap_or(1) * piece.dst_size;
    if word <= 4 && row_bytes >= SHIFTED_ROW {
        return shifted_rows(queue, &piece, word);
    }
    if piece.count() < FEW_WORDS || reads_in_order(&piece) {
        return general(queue, &piece.widened(word));
    }
    let mut piece = piece.widened(word.min(WIDEST_IN_TILES));
    let across = piece.source_order()[0];
    if across != 0 {
        if piece.dims[across].src < 0 {
            piece.reverse(across);
        }
        let launched = transpose::channels(queue, &piece, across)
            .or_else(|| transpose::matrices(queue, &piece, across));
        if let Some(launched) = launched {
            return launched;
        }
    }
    tiling::launch(queue, &piece)
}

/// Whether following the destination also reads the source in long runs.
fn reads_in_order(piece: &Problem) -> bool {
    let mut order = piece.source_order().into_iter();
    let mut run = piece.src_size;
    for (index, dim) in piece.dims.iter().enumerate() {
        if run >= LONG_ROW {
            break;
        }
        if dim.src != 0 && order.next() != Some(index) {
            return false;
        }
        run *= dim.len;
    }
    true
}

/// The grid of the kernels in `general.cu`.
pub(super) fn general_blocks(piece: &Problem) -> usize {
    let per_thread = (32 / piece.dst_size).min(8);
    piece.count().div_ceil(THREADS * per_thread)
}

fn general(queue: &Queue<'_>, piece: &Problem) -> Result<()> {
    let kernel = Kernel::new(GENERAL, format_args!("copy_{}", piece.dst_size));
    let arguments = (piece.dst, piece.src, piece.walk());
    // SAFETY: the kernel moves the words of the walk, which are the piece's.
    unsafe { queue.launch(&kernel, general_blocks(piece), arguments) }
}

parameter! {
    /// As in `rows.cu`.
    struct Rows {
        words: Axis,
        bytes: u32,
        lowest: i32,
        end: i32,
    }
}

/// Every row starts and ends at a multiple of `unit`.
fn shifted_rows(queue: &Queue<'_>, piece: &Problem, unit: usize) -> Result<()> {
    const WORDS_PER_THREAD: usize = 2;
    let bytes = piece.dims[0].len * piece.dst_size;
    let words = (bytes + WIDEST - unit).div_ceil(WIDEST);
    let reaches = || {
        piece
            .other_dims(&[0])
            .map(|Dim { len, src, .. }| (len - 1) as isize * src)
    };
    let rows = Rows {
        words: Axis::new(words, 0, 0),
        bytes: bytes as u32,
        lowest: reaches().map(|reach| reach.min(0) as i32).sum(),
        end: reaches().map(|reach| reach.max(0) as i32).sum::<i32>() + bytes as i32,
    };
    let walk = Walk::new(piece.other_dims(&[0]).map(|dim| Axis::in_words(dim, 1)));
    let kernel = Kernel::new(ROWS, format_args!("rows_{unit}"));
    let blocks = (walk.count as usize * words).div_ceil(THREADS * WORDS_PER_THREAD);
    // SAFETY: the kernel writes the piece's rows, and reads between the source's two ends.
    unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, walk, rows)) }
}
