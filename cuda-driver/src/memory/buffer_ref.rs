//! What every buffer and view dereferences to.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{BufferView, BufferViewMut, Span};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::engine::context::Context;
use crate::engine::resource::MemoryKind;

/// Consecutive elements in any kind of memory that a device can use.
///
/// It is to [`DeviceBuffer`](crate::DeviceBuffer), [`PinnedBuffer`](crate::PinnedBuffer) and the
/// views what `[T]` is to `Vec<T>`: functions take `&BufferRef<T>` to read and `&mut BufferRef<T>`
/// to write, and all of those convert.
#[repr(C)]
pub struct BufferRef<T> {
    pub(crate) span: Span<T>,
    /// Makes the type unsized, so that `mem::swap` cannot trade an owner's span for a view's.
    unsized_tail: [()],
}

impl<T> BufferRef<T> {
    #[inline]
    pub(crate) fn from_span(span: &Span<T>) -> &Self {
        // SAFETY: with an empty tail, the `repr(C)` struct has the layout of its span.
        unsafe { &*(ptr::slice_from_raw_parts(span, 0) as *const Self) }
    }

    #[inline]
    pub(crate) fn from_span_mut(span: &mut Span<T>) -> &mut Self {
        // SAFETY: as in `from_span`.
        unsafe { &mut *(ptr::slice_from_raw_parts_mut(span, 0) as *mut Self) }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len()
    }

    /// Whether it has no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of its elements together.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.span.bytes()
    }

    /// Where the memory lives.
    pub fn kind(&self) -> MemoryKind {
        self.span.resource().kind()
    }

    /// The context that owns the memory.
    #[inline]
    pub fn context(&self) -> &Arc<Context> {
        self.span.resource().context()
    }

    /// The device of that context.
    #[inline]
    pub fn device(&self) -> Device {
        self.context().device()
    }

    /// The device address of the first element. Nothing orders or tracks work that uses it:
    /// for that, see [`with_ptr`](Self::with_ptr).
    #[inline]
    pub fn as_raw(&self) -> CUdeviceptr {
        self.span.address()
    }

    /// Whether the two share addresses and yet are tracked separately, as two borrows of one
    /// library's tensor are. Then a `&mut` to one does not keep the other's elements unchanged.
    #[inline]
    pub fn aliases<U>(&self, other: &BufferRef<U>) -> bool {
        self.span.overlaps(&other.span) && !Arc::ptr_eq(self.span.resource(), other.span.resource())
    }

    /// A view of all of it.
    #[inline]
    pub fn view(&self) -> BufferView<'_, T> {
        // SAFETY: the view borrows `self`.
        unsafe { BufferView::new(self.span.part(0..self.len())) }
    }

    /// A mutable view of all of it.
    #[inline]
    pub fn view_mut(&mut self) -> BufferViewMut<'_, T> {
        // SAFETY: the view borrows `self` exclusively.
        unsafe { BufferViewMut::new(self.span.part(0..self.len())) }
    }

    /// A view of these elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferView<'_, T>> {
        self.view().into_slice(range)
    }

    /// A mutable view of these elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<BufferViewMut<'_, T>> {
        self.view_mut().into_slice(range)
    }

    /// Mutable views of the elements before `mid` and from it on. Streams are ordered by whole
    /// allocations, so work on the two halves does not overlap. For that, see
    /// [`DeviceBuffer::split_off`](crate::DeviceBuffer::split_off).
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    pub fn split_at_mut(
        &mut self,
        mid: usize,
    ) -> Result<(BufferViewMut<'_, T>, BufferViewMut<'_, T>)> {
        self.view_mut().into_split_at(mid)
    }

    pub(super) fn checked_range(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let len = self.len();
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(len),
        };
        match start.zip(end) {
            Some((start, end)) if start <= end && end <= len => Ok(start..end),
            _ => {
                let range = start.unwrap_or(usize::MAX)..end.unwrap_or(usize::MAX);
                Err(Error::OutOfBounds { range, len })
            }
        }
    }

    pub(crate) fn debug_as(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("{name}<{}>", std::any::type_name::<T>()))
            .field("len", &self.len())
            .field("kind", &self.kind())
            .field("device", &self.device())
            .finish()
    }
}

impl<T: Pod> BufferRef<T> {
    /// The same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the size or the alignment does not suit `U`.
    pub fn reinterpret<U: Pod>(&self) -> Result<BufferView<'_, U>> {
        self.view().into_reinterpreted()
    }

    /// As [`reinterpret`](Self::reinterpret), for writing.
    pub fn reinterpret_mut<U: Pod>(&mut self) -> Result<BufferViewMut<'_, U>> {
        self.view_mut().into_reinterpreted()
    }
}

impl<T> fmt::Debug for BufferRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug_as("BufferRef", f)
    }
}

/// Implements `Deref`, `DerefMut` and `Debug` for a type whose field `$owner` is an `Owner<T>`.
macro_rules! owns_buffer {
    ($name:ident $(<$lifetime:lifetime>)?, $owner:tt) => {
        impl<$($lifetime,)? T> ::std::ops::Deref for $name<$($lifetime,)? T> {
            type Target = $crate::memory::BufferRef<T>;

            #[inline]
            fn deref(&self) -> &Self::Target {
                $crate::memory::BufferRef::from_span(self.$owner.span())
            }
        }

        impl<$($lifetime,)? T> ::std::ops::DerefMut for $name<$($lifetime,)? T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut Self::Target {
                $crate::memory::BufferRef::from_span_mut(self.$owner.span_mut())
            }
        }

        impl<$($lifetime,)? T> ::std::fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                self.debug_as(stringify!($name), f)
            }
        }
    };
}

pub(crate) use owns_buffer;
