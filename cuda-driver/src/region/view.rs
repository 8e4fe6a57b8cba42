//! Borrowed boxes of elements.

use std::fmt;
use std::marker::PhantomData;

use super::{Area, Extent, Layout, Offset};
use crate::base::error::Result;
use crate::memory::{BufferRef, Endpoint};

/// A box of elements in any kind of memory, for reading.
pub struct Region<'a, T> {
    pub(crate) area: Area<'a>,
    borrow: PhantomData<&'a [T]>,
}

/// A box of elements in any kind of memory, for writing.
pub struct RegionMut<'a, T> {
    pub(crate) area: Area<'a>,
    borrow: PhantomData<&'a mut [T]>,
}

macro_rules! region {
    ($name:ident) => {
        impl<'a, T> $name<'a, T> {
            /// # Safety
            /// The area's elements have the size of `T`, and are borrowed for `'a`: exclusively
            /// for a mutable region.
            pub(crate) unsafe fn new(area: Area<'a>) -> Self {
                let borrow = PhantomData;
                Self { area, borrow }
            }

            /// Its size.
            pub fn extent(&self) -> Extent {
                self.area.extent
            }

            /// Narrows it to the box of size `extent` at `offset`.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds), for the first axis on which the
            /// box sticks out.
            pub fn crop(
                self,
                offset: impl Into<Offset>,
                extent: impl Into<Extent>,
            ) -> Result<Self> {
                let area = self.area.crop(offset.into(), extent.into())?;
                Ok(Self { area, ..self })
            }
        }

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))
                    .field("extent", &self.extent())
                    .finish_non_exhaustive()
            }
        }
    };
}

region!(Region);
region!(RegionMut);

impl<'a, T> Region<'a, T> {
    /// Views the start of a host slice as a box with this layout. A copy from it returns once the
    /// slice has been read.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the slice is too short, and the errors
    /// of [`Layout::bytes`].
    pub fn from_slice(slice: &'a [T], layout: impl Into<Layout>) -> Result<Self> {
        let start = Endpoint::slice(slice.as_ptr());
        let area = Area::linear::<T>(start, size_of_val(slice), layout.into())?;
        // SAFETY: the area lies within the slice.
        Ok(unsafe { Self::new(area) })
    }
}

impl<'a, T> RegionMut<'a, T> {
    /// Views the start of a host slice as a mutable box with this layout. A copy into it returns
    /// once the slice has been written.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the slice is too short, and the errors
    /// of [`Layout::bytes`].
    pub fn from_slice(slice: &'a mut [T], layout: impl Into<Layout>) -> Result<Self> {
        let bytes = size_of_val(slice);
        let area = Area::linear::<T>(Endpoint::slice(slice.as_mut_ptr()), bytes, layout.into())?;
        // SAFETY: the area lies within the slice.
        Ok(unsafe { Self::new(area) })
    }

    /// Borrows the same box again, to pass to a call that consumes a region and still use this one
    /// afterwards.
    pub fn reborrow(&mut self) -> RegionMut<'_, T> {
        // SAFETY: the result borrows `self` exclusively.
        unsafe { RegionMut::new(self.area) }
    }

    /// The same box, for reading.
    pub fn as_region(&self) -> Region<'_, T> {
        // SAFETY: the result borrows `self`.
        unsafe { Region::new(self.area) }
    }
}

/// # Viewing as an image or volume
impl<T> BufferRef<T> {
    /// Views the start of the buffer as a box with this layout.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if the buffer is too short, and those of
    /// [`Layout::bytes`].
    pub fn region(&self, layout: impl Into<Layout>) -> Result<Region<'_, T>> {
        // SAFETY: the area lies within the buffer.
        Ok(unsafe { Region::new(self.area(layout.into())?) })
    }

    /// Views the start of the buffer as a mutable box with this layout. It fails like
    /// [`region`](Self::region).
    pub fn region_mut(&mut self, layout: impl Into<Layout>) -> Result<RegionMut<'_, T>> {
        // SAFETY: the area lies within the buffer.
        Ok(unsafe { RegionMut::new(self.area(layout.into())?) })
    }

    fn area(&self, layout: Layout) -> Result<Area<'_>> {
        Area::linear::<T>(Endpoint::of(&self.span), self.bytes(), layout)
    }
}

impl<T> Clone for Region<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Region<'_, T> {}

impl<'a, T> From<RegionMut<'a, T>> for Region<'a, T> {
    fn from(region: RegionMut<'a, T>) -> Self {
        // SAFETY: the result takes over the borrow.
        unsafe { Self::new(region.area) }
    }
}
