//! Chooses how many parts get into one tensor.

use std::iter;
use std::ops::Range;

use cuda_driver::Stream;
use cuda_driver::region::{CopyBatch, Layout as Rows};

use super::problem::Problem;
use super::tuning::WALK_RANK;
use super::{copy, indexed};
use crate::memory::cast_into;
use crate::{DynView, DynViewMut, Result};

/// From this many bytes on, a part takes longer than the launch of a kernel that is tuned for it.
const LARGE_PART: usize = 4 << 20;

/// Copies `parts` into `dst`, one after another along `axis`.
///
/// # Safety
/// They have the type of `dst`, which is row-major and not empty, and joined they have its shape.
pub(crate) unsafe fn join(
    stream: &Stream,
    mut dst: DynViewMut<'_>,
    axis: usize,
    parts: &[DynView<'_>],
) -> Result<()> {
    let first = &parts[0];
    let is_local = |part: &DynView<'_>| part.bytes.context() == stream.context();
    let are_alike = parts.iter().all(|part| {
        is_local(part) && part.shape() == first.shape() && part.strides() == first.strides()
    });
    if are_alike && parts.len() > 1 {
        let len = first.shape()[axis];
        let stride = dst.strides()[axis] * (len * dst.dtype.size()) as isize;
        let slab = Problem::copying(&dst.as_dyn_mut().into_slice_axis(axis, ..len)?, first);
        let bits = parts.iter().fold(stride as u64, |bits, part| {
            bits | (part.as_raw() ^ first.as_raw())
        });
        // The kernel adds two axes, and an element of several words has one of its own.
        let fits = slab.dims.len() + 2 <= WALK_RANK;
        if fits && (first.bytes() < LARGE_PART || copy::suits_plain_words(&slab, bits)) {
            // SAFETY: the parts are alike, and the caller promises that their places fill `dst`.
            return unsafe { indexed::join(stream, dst, parts, slab, stride) };
        }
    }

    let mut batch = CopyBatch::new();
    let size = dst.dtype.size();
    // The result is this many rows, and each part has a share of every row.
    let height: usize = dst.shape()[..axis].iter().product();
    let pitch = dst.bytes() / height;
    let position_bytes = pitch / dst.shape()[axis];
    let mut start = 0;
    for part in parts {
        let positions = start..start + part.shape()[axis];
        start = positions.end;
        match pitch_of(part, axis).filter(|_| is_local(part) && part.bytes() < LARGE_PART) {
            _ if positions.is_empty() => {}
            Some(its_pitch) => {
                let width = positions.len() * position_bytes;
                let mut to = dst
                    .bytes
                    .slice_mut(dst.layout.offset() * size + positions.start * position_bytes..)?;
                let from = part.bytes.slice(part.layout.offset() * size..)?;
                if height == 1 {
                    batch.push(&mut to.slice_mut(..width)?, &from.slice(..width)?)?;
                } else {
                    let rows = Rows::new([width, height]);
                    let to = to.region_mut(rows.with_pitch(pitch))?;
                    batch.push_region(to, from.region(rows.with_pitch(its_pitch))?)?;
                }
            }
            None => cast_into(
                stream,
                dst.as_dyn_mut().into_slice_axis(axis, positions)?,
                part,
            )?,
        }
    }
    stream.copy_batch(&batch)
}

/// The bytes from one row of `part` to the next, if its axes from `axis` on are rows without gaps
/// and those before space them evenly.
fn pitch_of(part: &DynView<'_>, axis: usize) -> Option<usize> {
    let axes = |range: Range<usize>| {
        let all = iter::zip(&part.shape()[range.clone()], &part.strides()[range]);
        all.rev().filter(|&(&len, _)| len > 1)
    };
    let continues = |step: isize, (&len, &stride): (&usize, &isize)| {
        step.checked_mul(len as isize).filter(|_| stride == step)
    };
    let width = axes(axis..part.shape().len()).try_fold(1, continues)?;
    let pitch = axes(0..axis).next().map_or(width, |(_, &stride)| stride);
    axes(0..axis).try_fold(pitch, continues)?;
    (pitch >= width).then(|| pitch as usize * part.dtype.size())
}
