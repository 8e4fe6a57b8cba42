//! The layout kernels: copies, fills and casts with any strides.
//!
//! A [`Problem`] is reduced to as few axes as possible, cut into pieces that 32-bit offsets can
//! span, and each piece goes to the kernel that suits it. Nothing here knows an element's type.

mod convert;
mod copy;
mod direct;
mod indexed;
mod join;
mod launch;
mod problem;
mod staged;
mod transpose;
mod tuning;
mod walk;

use cuda_driver::{Argument, Stream};

use crate::{DynView, DynViewMut, Result};
use convert::Cast;
pub(crate) use indexed::{Positions, copy_indexed};
pub(crate) use join::join;
pub(crate) use launch::preload;
use launch::{GENERAL, Kernel, Queue};
use problem::Problem;

pub(crate) type Source<'a> = DynView<'a>;
pub(crate) type Target<'a> = DynViewMut<'a>;

/// Copies `src` to `dst`, and casts if their types differ.
pub(crate) fn copy(stream: &Stream, mut dst: Target<'_>, src: &Source<'_>) -> Result<()> {
    dst.layout.ensure_same_shape(&src.layout)?;
    let problem = Problem::copying(&dst, src);
    let cast = Cast::between(dst.dtype, src.dtype);
    if let Some(bytes) = problem.single_run().filter(|_| cast.is_none()) {
        let to = (problem.dst - dst.bytes.as_raw()) as usize;
        let from = (problem.src - src.bytes.as_raw()) as usize;
        let mut dst = dst.bytes.into_slice(to..to + bytes)?;
        return stream.copy(&mut dst, &src.bytes.slice(from..from + bytes)?);
    }
    let uses = [
        Argument::writes(&mut dst.bytes),
        Argument::reads(&src.bytes),
    ];
    let queue = Queue::new(stream, &uses);
    problem.try_for_each_piece(&mut |piece| match cast {
        Some(cast) => copy::cast(&queue, &piece, cast),
        None => copy::launch(&queue, piece),
    })
}

/// Sets every element of `dst` to the one whose bytes are `value`.
pub(crate) fn fill(stream: &Stream, mut dst: Target<'_>, value: &[u8]) -> Result<()> {
    let pattern = u64::from_le_bytes(std::array::from_fn(|index| value[index % value.len()]));
    let problem = Problem::filling(&dst);
    let uses = [Argument::writes(&mut dst.bytes)];
    let queue = Queue::new(stream, &uses);
    problem.try_for_each_piece(&mut |piece| {
        let piece = piece.widened(piece.widest_word());
        let kernel = Kernel::new(&GENERAL, format_args!("fill_{}", piece.dst_size));
        let blocks = copy::general_blocks(&piece);
        // SAFETY: the kernel writes the words of the walk, which are the piece's.
        unsafe { queue.launch(&kernel, blocks, (piece.dst, pattern, piece.walk())) }
    })
}
