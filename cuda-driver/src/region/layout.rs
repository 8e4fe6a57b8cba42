//! How a box of elements lies in linear memory.

use super::Extent;
use crate::base::error::{Error, Result};

/// How the rows and 2D slices of a box lie in linear memory. An [`Extent`] converts to the layout
/// that has no gaps.
///
/// ```
/// use cuda_driver::region::Layout;
///
/// // The last row needs no padding.
/// assert_eq!(Layout::new([100, 3]).with_pitch(512).bytes::<f32>()?, 2 * 512 + 400);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    extent: Extent,
    pitch: Option<usize>,
    slice_rows: Option<usize>,
}

/// A layout that was checked for one element size.
#[derive(Clone, Copy)]
pub(super) struct Spacing {
    pub(super) pitch: usize,
    pub(super) slice_rows: usize,
    /// From the first element's start to the last one's end.
    pub(super) bytes: usize,
}

impl Layout {
    /// A layout without gaps: each row and slice directly follows the one before.
    pub fn new(extent: impl Into<Extent>) -> Self {
        Self {
            extent: extent.into(),
            pitch: None,
            slice_rows: None,
        }
    }

    /// Sets the bytes from one row's start to the next one's. Any alignment will do.
    #[must_use]
    pub const fn with_pitch(mut self, bytes: usize) -> Self {
        self.pitch = Some(bytes);
        self
    }

    /// Sets the rows from one slice's start to the next one's.
    #[must_use]
    pub const fn with_slice_rows(mut self, rows: usize) -> Self {
        self.slice_rows = Some(rows);
        self
    }

    /// The size of the box.
    pub const fn extent(self) -> Extent {
        self.extent
    }

    /// The bytes of memory that this layout needs, with elements of type `T`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if rows or slices would overlap; [`Error::SizeOverflow`].
    pub fn bytes<T>(self) -> Result<usize> {
        Ok(self.spacing(size_of::<T>())?.bytes)
    }

    #[inline]
    pub(super) fn spacing(self, element_size: usize) -> Result<Spacing> {
        let [width, height, depth] = self.extent.to_array();
        let overflow = || self.extent.overflow(element_size);
        let row = width.checked_mul(element_size).ok_or_else(overflow)?;
        let (pitch, slice_rows) = (self.pitch.unwrap_or(row), self.slice_rows.unwrap_or(height));
        if pitch < row {
            return Err(rows_overlap(pitch, row));
        }
        if slice_rows < height {
            return Err(slices_overlap(slice_rows, height));
        }
        let end = || {
            let last_row = (depth - 1)
                .checked_mul(slice_rows)?
                .checked_add(height - 1)?;
            let end = last_row.checked_mul(pitch)?.checked_add(row)?;
            isize::try_from(end).is_ok().then_some(end)
        };
        let is_empty = self.extent.is_empty() || row == 0;
        Ok(Spacing {
            pitch,
            slice_rows,
            bytes: if is_empty {
                0
            } else {
                end().ok_or_else(overflow)?
            },
        })
    }
}

#[cold]
fn rows_overlap(pitch: usize, row: usize) -> Error {
    Error::invalid(format!(
        "a pitch of {pitch} bytes is less than a row of {row}"
    ))
}

#[cold]
fn slices_overlap(slice_rows: usize, height: usize) -> Error {
    Error::invalid(format!(
        "slices that start {slice_rows} rows apart cannot hold {height} rows"
    ))
}

impl From<Extent> for Layout {
    fn from(extent: Extent) -> Self {
        Self::new(extent)
    }
}

impl<const N: usize> From<[usize; N]> for Layout
where
    Extent: From<[usize; N]>,
{
    fn from(extent: [usize; N]) -> Self {
        Self::new(extent)
    }
}
