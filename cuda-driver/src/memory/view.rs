//! Borrowed ranges of a buffer.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, RangeBounds};

use bytemuck::Pod;

use super::{BufferRef, Span};
use crate::base::error::Result;

/// A range of a buffer, for reading. It dereferences to [`BufferRef`].
pub struct BufferView<'a, T> {
    span: Span<T>,
    borrow: PhantomData<&'a [T]>,
}

/// A range of a buffer, for reading and writing. It dereferences to [`BufferRef`].
pub struct BufferViewMut<'a, T> {
    span: Span<T>,
    borrow: PhantomData<&'a mut [T]>,
}

macro_rules! view {
    ($name:ident) => {
        impl<'a, T> $name<'a, T> {
            /// # Safety
            /// The span's elements are borrowed for `'a`, exclusively for a mutable view.
            #[inline]
            pub(super) unsafe fn new(span: Span<T>) -> Self {
                let borrow = PhantomData;
                Self { span, borrow }
            }

            /// Narrows the view to `range`. The result borrows the original buffer, so it can
            /// outlive this view.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            #[inline]
            pub fn into_slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
                let range = self.checked_range(range)?;
                // SAFETY: the range was checked, and the result takes over the borrow.
                Ok(unsafe { Self::new(self.span.part(range)) })
            }

            /// Splits the view into the elements before `mid` and from `mid` on. Both parts borrow
            /// the original buffer, so they can outlive this view.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`](crate::Error::OutOfBounds).
            pub fn into_split_at(self, mid: usize) -> Result<(Self, Self)> {
                let (head, tail) = (self.checked_range(..mid)?, mid..self.len());
                // SAFETY: the ranges are in bounds and disjoint, and take over the borrow.
                Ok(unsafe {
                    (
                        Self::new(self.span.part(head)),
                        Self::new(self.span.part(tail)),
                    )
                })
            }

            /// Turns the view into one of the same bytes as another element type. It fails like
            /// [`BufferRef::reinterpret`].
            pub fn into_reinterpreted<U: Pod>(self) -> Result<$name<'a, U>>
            where
                T: Pod,
            {
                // SAFETY: the result takes over the borrow.
                Ok(unsafe { $name::new(self.span.cast()?) })
            }
        }

        impl<T> Deref for $name<'_, T> {
            type Target = BufferRef<T>;

            #[inline]
            fn deref(&self) -> &BufferRef<T> {
                BufferRef::from_span(&self.span)
            }
        }

        impl<T> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.debug_as(stringify!($name), f)
            }
        }
    };
}

view!(BufferView);
view!(BufferViewMut);

impl<T> BufferViewMut<'_, T> {
    /// A second mutable view of the same range, for parts that interleave, like a matrix's columns.
    ///
    /// # Safety
    /// The two views are used for different elements.
    #[inline]
    pub unsafe fn alias(&self) -> Self {
        // SAFETY: the caller shares the borrow out between the two.
        unsafe { Self::new(self.span.part(0..self.len())) }
    }
}

impl<T> DerefMut for BufferViewMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut BufferRef<T> {
        BufferRef::from_span_mut(&mut self.span)
    }
}

impl<T> Clone for BufferView<'_, T> {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: a shared borrow may be copied.
        unsafe { Self::new(self.span.part(0..self.len())) }
    }
}

impl<'a, T> From<BufferViewMut<'a, T>> for BufferView<'a, T> {
    fn from(view: BufferViewMut<'a, T>) -> Self {
        // SAFETY: the result takes over the borrow.
        unsafe { Self::new(view.span) }
    }
}
