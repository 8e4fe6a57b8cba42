//! Selecting along axes, by ndarray's rules.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use super::Layout;
use crate::{Error, Result, invalid};

/// The part of one axis that [`slice`](crate::TensorRef::slice) selects. The macro [`s!`](crate::s)
/// makes a list of these.
///
/// A negative position counts from the axis's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Slice {
    /// Every `step`th position of a range.
    Range {
        /// The range's first position.
        start: isize,
        /// The position after its last, or `None` for the axis's end.
        end: Option<isize>,
        /// The distance between selected positions. A negative step goes backwards from the range's
        /// last position.
        step: isize,
    },
    /// One position. The axis disappears.
    Index(isize),
    /// A new axis of length 1.
    NewAxis,
}

/// A list of [`Slice`]s, written as for ndarray: a range, `range;step`, an index or
/// [`Slice::NewAxis`] for each axis.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{Tensor, s};
///
/// let matrix = Tensor::from_host(&[0, 1, 2, 3, 4, 5, 6, 7], [2, 4])?;
/// assert_eq!(matrix.slice(s![-1, 1..-1])?.to_vec()?, [5, 6]);
/// assert_eq!(matrix.slice(s![.., ..;-2])?.to_vec()?, [3, 1, 7, 5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[macro_export]
macro_rules! s {
    ($($part:expr $(; $step:expr)?),* $(,)?) => {{
        #[allow(clippy::reversed_empty_ranges, clippy::unnecessary_cast, unused_parens)]
        let slices: [$crate::Slice; _] = [$($crate::Slice::from(($part $(, $step as isize)?))),*];
        slices
    }};
}

/// A `usize` beyond `isize` lies outside every axis, and must not wrap to a negative position.
fn signed(position: impl TryInto<isize>) -> isize {
    position.try_into().unwrap_or(isize::MAX)
}

fn after(last: isize) -> Option<isize> {
    (last != -1).then(|| last.saturating_add(1))
}

macro_rules! from_range {
    ($($type:ty: $range:pat => $start:expr, $end:expr;)*) => {$(
        /// A range with a step.
        impl From<($type, isize)> for Slice {
            fn from(($range, step): ($type, isize)) -> Self {
                let (start, end) = ($start, $end);
                Self::Range { start, end, step }
            }
        }

        impl From<$type> for Slice {
            fn from(range: $type) -> Self {
                Self::from((range, 1))
            }
        }
    )*};
}

macro_rules! from_positions {
    ($($int:ty),*) => {$(
        impl From<$int> for Slice {
            fn from(index: $int) -> Self {
                Self::Index(signed(index))
            }
        }

        from_range! {
            Range<$int>: range => signed(range.start), Some(signed(range.end));
            RangeInclusive<$int>: range => signed(*range.start()), after(signed(*range.end()));
            RangeFrom<$int>: range => signed(range.start), None;
            RangeTo<$int>: range => 0, Some(signed(range.end));
            RangeToInclusive<$int>: range => 0, after(signed(range.end));
        }
    )*};
}

from_range!(RangeFull: _ => 0, None;);
from_positions!(i32, isize, usize);

impl Layout {
    /// Axes beyond the list stay whole.
    pub(crate) fn slice(&self, slices: &[Slice]) -> Result<Self> {
        let mut sliced = Self { rank: 0, ..*self };
        let mut offset = self.offset as isize;
        let mut axis = 0;
        for &slice in slices {
            let (first, stride) = match slice {
                Slice::NewAxis => {
                    sliced.push_axis(1, 0)?;
                    continue;
                }
                Slice::Index(index) => {
                    let last = self.len_of(axis)? as isize - 1;
                    (self.resolve(axis, index, last)?, self.strides[axis])
                }
                Slice::Range { step: 0, .. } => return Err(invalid("a slice's step cannot be 0")),
                Slice::Range { start, end, step } => {
                    let (len, stride) = (self.len_of(axis)? as isize, self.strides[axis]);
                    let start = self.resolve(axis, start, len)?;
                    let end = self.resolve(axis, end.unwrap_or(len), len)?.max(start);
                    let count = start.abs_diff(end).div_ceil(step.unsigned_abs());
                    sliced.push_axis(count, if count > 1 { stride * step } else { stride })?;
                    (if step < 0 { (end - 1).max(0) } else { start }, stride)
                }
            };
            // Only an empty result can overflow, and it has no offset.
            offset = offset.wrapping_add(first.wrapping_mul(stride));
            axis += 1;
        }
        for axis in axis..self.rank() {
            sliced.push_axis(self.shape[axis], self.strides[axis])?;
        }
        sliced.offset = offset as usize;
        Ok(sliced.settled())
    }

    /// Counts a position from the axis's start, and checks that it is at most `highest`.
    fn resolve(&self, axis: usize, position: isize, highest: isize) -> Result<isize> {
        let len = self.shape[axis] as isize;
        let resolved = if position < 0 {
            position + len
        } else {
            position
        };
        if (0..=highest).contains(&resolved) {
            return Ok(resolved);
        }
        Err(invalid(format!(
            "position {position} lies outside axis {axis} of shape {:?}",
            self.shape()
        )))
    }

    /// Slices one axis.
    pub(crate) fn slice_axis(&self, axis: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.len_of(axis)?;
        let mut slices = [Slice::from(..); super::MAX_RANK];
        slices[axis] = slice.into();
        self.slice(&slices[..=axis])
    }

    /// Consecutive parts of these lengths, which must add up to the axis's.
    pub(crate) fn split(&self, axis: usize, lens: &[usize]) -> Result<Vec<Self>> {
        let total = lens
            .iter()
            .fold(0usize, |sum, &len| sum.saturating_add(len));
        if total != self.len_of(axis)? {
            return Err(invalid(format!(
                "lengths {lens:?} do not add up to axis {axis} of shape {:?}",
                self.shape()
            )));
        }
        let mut end = 0;
        let part = |&len: &usize| {
            end += len;
            self.slice_axis(axis, end - len..end)
        };
        lens.iter().map(part).collect()
    }

    pub(crate) fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        Ok((
            self.slice_axis(axis, ..index)?,
            self.slice_axis(axis, index..)?,
        ))
    }

    /// `count` parts whose lengths differ by at most one, the longer first. None is empty unless
    /// the axis is.
    pub(crate) fn chunk(&self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let len = self.len_of(axis)?;
        if count == 0 {
            return Err(invalid("an axis cannot be cut into 0 chunks"));
        }
        let count = count.min(len.max(1));
        // A broadcast or empty tensor can have more positions than the host has room for views.
        let (mut parts, requested) = (Vec::new(), count.saturating_mul(size_of::<Self>()));
        parts
            .try_reserve_exact(count)
            .map_err(|_| Error::OutOfHostMemory { requested })?;
        let start = |index: usize| index * (len / count) + index.min(len % count);
        for index in 0..count {
            parts.push(self.slice_axis(axis, start(index)..start(index + 1))?);
        }
        Ok(parts)
    }

    /// Where one element lies in the storage.
    pub(crate) fn position_of(&self, index: &[usize]) -> Result<usize> {
        let pairs = || index.iter().zip(self.axes());
        if index.len() != self.rank() || pairs().any(|(&index, (len, _))| index >= len) {
            let shape = self.shape();
            return Err(invalid(format!("shape {shape:?} has no element {index:?}")));
        }
        let steps = pairs().map(|(&index, (_, stride))| index as isize * stride);
        Ok(self.offset.wrapping_add_signed(steps.sum()))
    }
}
