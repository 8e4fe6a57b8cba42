//! Where a tensor's elements lie in its storage. Every shape and stride is checked here.

mod arrange;
mod slice;

use std::ops::Range;

use crate::{Error, Result, invalid};

pub use slice::Slice;

/// The most axes that a tensor can have.
pub const MAX_RANK: usize = 8;

/// A shape with its strides and offset, all in elements.
///
/// Every element lies within the storage that the layout was made for, and the lengths that are
/// not zero multiply to at most `isize::MAX` bytes. Without elements, the offset is zero.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    shape: [usize; MAX_RANK],
    strides: [isize; MAX_RANK],
    offset: usize,
    len: usize,
    rank: u8,
    contiguous: bool,
}

impl Layout {
    /// The number of elements of a shape that a tensor can have.
    #[inline]
    pub(crate) fn checked_len(shape: &[usize], element_size: usize) -> Result<usize> {
        if shape.len() > MAX_RANK {
            return Err(too_many_axes(shape));
        }
        let grow = |bytes: usize, &len: &usize| bytes.saturating_mul(len.max(1));
        if shape.iter().fold(element_size, grow) > isize::MAX as usize {
            return Err(too_large(shape, element_size));
        }
        Ok(shape.iter().product())
    }

    /// The layout of a new tensor.
    pub(crate) fn row_major(shape: &[usize], element_size: usize) -> Result<Self> {
        Self::checked_len(shape, element_size).map(|_| Self::of_checked(shape))
    }

    /// As [`row_major`](Self::row_major), after [`checked_len`](Self::checked_len). Apart from it,
    /// a layout is written once and in its place, which shows in the time of a cached allocation.
    #[inline(always)]
    pub(crate) fn of_checked(shape: &[usize]) -> Self {
        let (mut lens, mut strides, mut stride) = ([0; MAX_RANK], [0; MAX_RANK], 1);
        for (axis, &len) in shape.iter().enumerate().rev() {
            (lens[axis], strides[axis]) = (len, stride as isize);
            stride *= len.max(1);
        }
        Self {
            shape: lens,
            strides,
            offset: 0,
            len: shape.iter().product(),
            rank: shape.len() as u8,
            contiguous: true,
        }
    }

    /// A row-major layout of exactly `len` elements.
    pub(crate) fn filling(shape: &[usize], element_size: usize, len: usize) -> Result<Self> {
        let layout = Self::row_major(shape, element_size)?;
        layout.ensure_takes(len)?;
        Ok(layout)
    }

    /// Any layout that stays within a storage of `storage_len` elements.
    pub(crate) fn strided(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        element_size: usize,
        storage_len: usize,
    ) -> Result<Self> {
        let mut layout = Self::row_major(shape, element_size)?;
        if strides.len() != shape.len() {
            return Err(invalid(format!(
                "shape {shape:?} needs one stride for each axis, not {strides:?}"
            )));
        }
        if layout.len == 0 {
            return Ok(layout);
        }
        // Each term is below 2^126, and the lengths' sum is bounded by their product.
        let (mut lowest, mut highest) = (offset as i128, offset as i128);
        for (&len, &stride) in shape.iter().zip(strides) {
            let reach = (len as i128 - 1) * stride as i128;
            lowest += reach.min(0);
            highest += reach.max(0);
        }
        if lowest < 0 || highest >= storage_len as i128 {
            return Err(invalid(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} reaches elements \
                 {lowest} to {highest}, outside a buffer of {storage_len}"
            )));
        }
        // The stride of a single position is never taken, and may be anything.
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
            layout.strides[axis] = strides[axis];
        }
        layout.offset = offset;
        Ok(layout.settled())
    }

    /// Adds a last axis. The layout must then be [settled](Self::settled).
    #[inline]
    fn push_axis(&mut self, len: usize, stride: isize) -> Result<()> {
        let axis = self.rank();
        if axis == MAX_RANK {
            return Err(no_room_for_an_axis());
        }
        self.shape[axis] = len;
        self.strides[axis] = stride;
        self.rank += 1;
        Ok(())
    }

    /// Derives the other fields from the shape and strides.
    fn settled(mut self) -> Self {
        self.len = self.shape().iter().product();
        let mut expected = 1;
        let in_order = self.axes().rev().all(|(len, stride)| {
            let fits = len == 1 || stride == expected;
            expected *= len as isize;
            fits
        });
        self.contiguous = in_order || self.len == 0;
        if self.len == 0 {
            self.offset = 0;
        }
        self
    }

    #[inline]
    pub(crate) fn rank(&self) -> usize {
        usize::from(self.rank).min(MAX_RANK)
    }

    #[inline]
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape[..self.rank()]
    }

    #[inline]
    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides[..self.rank()]
    }

    /// Of the element whose indices are all zero.
    #[inline]
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn len_of(&self, axis: usize) -> Result<usize> {
        let shape = self.shape();
        let missing = || invalid(format!("shape {shape:?} has no axis {axis}"));
        shape.get(axis).copied().ok_or_else(missing)
    }

    /// The length and stride of each axis.
    #[inline]
    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        (0..self.rank()).map(|axis| (self.shape[axis], self.strides[axis]))
    }

    /// Where the elements lie, if they are in row-major order without gaps.
    #[inline]
    pub(crate) fn contiguous_range(&self) -> Option<Range<usize>> {
        self.contiguous.then(|| self.offset..self.offset + self.len)
    }

    /// Refuses a layout that may name one element twice, which nothing may write through.
    pub(crate) fn ensure_no_overlap(self) -> Result<Self> {
        if self.contiguous {
            return Ok(self);
        }
        let mut axes: Vec<_> = self.axes().filter(|&(len, _)| len > 1).collect();
        axes.sort_unstable_by_key(|&(_, stride)| stride.unsigned_abs());
        let mut reach = 0;
        let nested = axes.iter().all(|&(len, stride)| {
            let clears = stride.unsigned_abs() > reach;
            reach += (len - 1) * stride.unsigned_abs();
            clears
        });
        if nested {
            return Ok(self);
        }
        Err(invalid(format!(
            "shape {:?} with strides {:?} may overlap itself, so it cannot be written to",
            self.shape(),
            self.strides()
        )))
    }

    /// Refuses a layout in which a kernel that knows no strides would use the wrong elements.
    #[inline]
    pub(crate) fn ensure_suits_any_kernel(&self) -> Result<()> {
        if self.contiguous {
            return Ok(());
        }
        Err(invalid(format!(
            "a kernel's argument of shape {:?} with strides {:?} is not contiguous; pass \
             `contiguous()`, or `kernel_view()` or `strided_argument()` if the kernel follows the strides",
            self.shape(),
            self.strides()
        )))
    }

    /// The axis and index that cut the row-major order in two. There must be two elements or more.
    pub(crate) fn middle(&self) -> (usize, usize) {
        let axis = self.shape().iter().take_while(|&&len| len == 1).count();
        (axis, self.shape[axis] / 2)
    }

    /// Checks that a source of `len` elements fits.
    #[inline]
    pub(crate) fn ensure_takes(&self, len: usize) -> Result<()> {
        if len == self.len {
            return Ok(());
        }
        let (src, dst) = (len, self.len);
        Err(Error::LengthMismatch { src, dst })
    }

    #[inline]
    pub(crate) fn ensure_same_shape(&self, other: &Self) -> Result<()> {
        if self.shape() == other.shape() {
            return Ok(());
        }
        Err(shape_mismatch(self.shape(), other.shape()))
    }
}

#[cold]
pub(crate) fn shape_mismatch(expected: &[usize], found: &[usize]) -> Error {
    let (expected, found) = (expected.into(), found.into());
    Error::ShapeMismatch { expected, found }
}

#[cold]
fn too_many_axes(shape: &[usize]) -> Error {
    invalid(format!(
        "shape {shape:?} has {} axes, and a tensor has at most {MAX_RANK}",
        shape.len()
    ))
}

#[cold]
fn no_room_for_an_axis() -> Error {
    invalid(format!(
        "the view would have too many axes: a tensor has at most {MAX_RANK}"
    ))
}

#[cold]
fn too_large(shape: &[usize], element_size: usize) -> Error {
    let shape = shape.into();
    Error::SizeOverflow {
        shape,
        element_size,
    }
}
