//! Chooses the kernel for a copy or a cast.

use super::convert::Cast;
use super::launch::{GENERAL, Kernel, Queue, ROWS};
use super::problem::Problem;
use super::tuning::{GENERAL_BYTES, GENERAL_WORDS, ROW_WORDS, SECTOR, THREADS, WIDEST};
use super::walk::{Axis, Walk, parameter};
use super::{direct, staged, transpose};
use crate::Result;

/// Below this many words the kernel that starts soonest is the fastest.
const FEW_WORDS: usize = 3 << 17;

/// The same for [narrow](NARROW) words, which gain more from a tuned kernel.
const FEW_NARROW_WORDS: usize = 1 << 15;

/// From this many bytes on, a row is a fair access to memory by itself.
const LONG_ROW: usize = 128;

/// From this many bytes in a row on, shifting wide words pays for the two ragged ends.
const SHIFTED_ROW: usize = 320;

/// The widest word that the kernels for casts hold.
const WIDEST_LANE: usize = 8;

/// Words below this size are too narrow to be stored one by one.
const NARROW: usize = 4;

/// From this many words for each multiprocessor on, tiles repay the time that they take to start.
const STAGED_SHARE: usize = 16 << 10;

/// The same for bytes that lie in order, which only take fewer instructions from a tile.
const STAGED_SHARE_IN_ORDER: usize = 128 << 10;

/// The most channels of a pixel.
const FEW_CHANNELS: usize = 4;

/// Takes any piece, and any cast or none.
pub(super) fn cast(queue: &Queue<'_>, piece: &Problem, cast: Cast) -> Result<()> {
    let is_bytes = cast.is_copy() && piece.dst_size == 1;
    let share = match reads_in_order(piece) {
        true => is_bytes.then_some(STAGED_SHARE_IN_ORDER),
        false => (is_bytes || !splits_pixels(piece)).then_some(STAGED_SHARE),
    };
    if let Some(share) = share
        && piece.count() >= share * queue.multiprocessors()?
        && let Some(launched) = staged::launch(queue, piece, cast)
    {
        return launched;
    }
    direct::launch(queue, piece, cast)
}

/// Tries the kernels that are made for one kind of copy, before those that take any.
pub(super) fn launch(queue: &Queue<'_>, piece: Problem) -> Result<()> {
    let word = piece.widest_word();
    if needs_shifting(&piece, word) && !piece.sides_interleave() {
        return shifted_rows(queue, &piece, word);
    }
    let is_small = piece.count()
        < if word < NARROW {
            FEW_NARROW_WORDS
        } else {
            FEW_WORDS
        };
    let gains_by_packing =
        word < NARROW && !is_small && piece.packed_run().1 * piece.dst_size >= SECTOR;
    if reads_in_order(&piece) && !gains_by_packing {
        return general(queue, &piece.widened(word));
    }
    let piece = piece.widened(word.min(WIDEST_LANE));
    let across = piece.source_order()[0];
    if across != 0 && piece.dims[across].src != 0 && !is_small {
        let mut forwards = piece.clone();
        if forwards.dims[across].src < 0 {
            forwards.reverse(across);
        }
        let launched = transpose::channels(queue, &forwards, across)
            .or_else(|| transpose::matrices(queue, &forwards, across));
        if let Some(launched) = launched {
            return launched;
        }
    }
    cast(queue, &piece, Cast::copying(piece.dst_size))
}

/// Whether it makes planes of long rows of pixels, which the cache serves as well as a tile would.
fn splits_pixels(piece: &Problem) -> bool {
    matches!(piece.source_order()[..], [channels, 0, ..]
        if piece.dims[channels].len <= FEW_CHANNELS && piece.dims[0].len >= LONG_ROW)
}

/// Whether plain words in the destination's order are as fast as any tuned kernel, for copies of
/// `piece` that lie apart by multiples of the lowest of `distance_bits`.
pub(super) fn suits_plain_words(piece: &Problem, distance_bits: u64) -> bool {
    let word = 1 << (piece.widest_word() as u64 | distance_bits).trailing_zeros();
    reads_in_order(piece) && !needs_shifting(piece, word)
}

fn needs_shifting(piece: &Problem, word: usize) -> bool {
    word <= 4 && piece.row_len().unwrap_or(1) * piece.dst_size >= SHIFTED_ROW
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
    let per_thread = (GENERAL_BYTES / piece.dst_size).min(GENERAL_WORDS);
    piece.count().div_ceil(THREADS * per_thread)
}

fn general(queue: &Queue<'_>, piece: &Problem) -> Result<()> {
    let kernel = Kernel::new(&GENERAL, format_args!("copy_{}", piece.dst_size));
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
    let bytes = piece.dims[0].len * piece.dst_size;
    let words = (bytes + WIDEST - unit).div_ceil(WIDEST);
    let extent = piece.source_extent();
    let rows = Rows {
        words: Axis::new(words, 0, 0),
        bytes: bytes as u32,
        lowest: extent.start as i32,
        end: extent.end as i32,
    };
    let walk = Walk::new(piece.other_dims(&[0]).map(|dim| Axis::in_words(dim, 1)));
    let kernel = Kernel::new(&ROWS, format_args!("rows_{unit}"));
    let blocks = (walk.count as usize * words).div_ceil(THREADS * ROW_WORDS);
    // SAFETY: the kernel writes the piece's rows, and reads between the source's two ends.
    unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, walk, rows)) }
}
