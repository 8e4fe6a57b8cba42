//! Chooses the kernel for a cast.

use super::launch::{CAST_ANY, CAST_WIDE, Kernel, Queue};
use super::problem::{Problem, WIDEST};
use super::walk::THREADS;
use crate::DType::{self, BF16, F8E4M3, F16, F32, F64, U8};
use crate::Result;

/// The pairs that `cast_wide.cu` converts, in both directions.
const COMMON: [(DType, DType); 7] = [
    (F32, BF16),
    (F32, F16),
    (F32, F64),
    (F32, U8),
    (F16, BF16),
    (F16, U8),
    (BF16, F8E4M3),
];

pub(super) fn launch(queue: &Queue<'_>, piece: &Problem, to: DType, from: DType) -> Result<()> {
    const VECTORS_PER_THREAD: usize = 2;
    const ELEMENTS_PER_THREAD: usize = 4;

    let (count, per_vector) = (piece.count(), WIDEST / to.size().max(from.size()));
    let is_aligned =
        |address: u64, dtype: DType| address.is_multiple_of((per_vector * dtype.size()) as u64);
    let is_common = COMMON.contains(&(to, from)) || COMMON.contains(&(from, to));
    let is_wide =
        piece.single_run().is_some() && is_aligned(piece.dst, to) && is_aligned(piece.src, from);
    if is_common && is_wide {
        let kernel = Kernel::new(CAST_WIDE, format_args!("cast_{from}_{to}"));
        let blocks = count.div_ceil(THREADS * VECTORS_PER_THREAD * per_vector);
        // SAFETY: both sides are this many adjacent elements, aligned for the kernel's vectors.
        return unsafe { queue.launch(&kernel, blocks, (piece.dst, piece.src, count as u32)) };
    }
    let kernel = Kernel::new(CAST_ANY, format_args!("cast"));
    let blocks = count.div_ceil(THREADS * ELEMENTS_PER_THREAD);
    let arguments = (piece.dst, piece.src, piece.walk(), to as u32, from as u32);
    // SAFETY: the kernel converts the elements of the walk, which are the piece's.
    unsafe { queue.launch(&kernel, blocks, arguments) }
}
