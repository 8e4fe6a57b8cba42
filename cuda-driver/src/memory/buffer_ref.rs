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

/// A slice of elements in any kind of memory that a device can use.
///
/// It is to [`DeviceBuffer`](crate::DeviceBuffer), [`PinnedBuffer`](crate::PinnedBuffer) and the
/// views what `[T]` is to `Vec<T>`: they all dereference to it. Let your functions take
/// `&BufferRef<T>` to read and `&mut BufferRef<T>` to write, and they accept every kind of buffer,
/// or any part of one.
///
/// This type describes the memory and makes views of it. Copies, fills and launches are methods of
/// [`Stream`](crate::Stream).
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::{BufferRef, Device, Result, Stream};
///
/// fn clear_second_half(stream: &Stream, buffer: &mut BufferRef<u32>) -> Result<()> {
///     let middle = buffer.len() / 2;
///     stream.fill(&mut buffer.slice_mut(middle..)?, 0)
/// }
///
/// let context = Device::new(0)?.primary_context()?;
/// let stream = Stream::new(&context)?;
///
/// let mut on_device = stream.alloc_from_host(&[1, 2, 3, 4])?;
/// clear_second_half(&stream, &mut on_device)?;
/// assert_eq!(stream.to_vec(&on_device)?, [1, 2, 0, 0]);
///
/// let mut pinned = context.alloc_pinned_from_host(&[5, 6])?;
/// clear_second_half(&stream, &mut pinned)?;
/// assert_eq!(*pinned.read()?, [5, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[repr(C)]
pub struct BufferRef<T> {
    pub(crate) span: Span<T>,
    /// Makes the type unsized, so that `mem::swap` cannot trade an owner's span for a view's.
    unsized_tail: [()],
}

/// # Size, location and views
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

    /// The total size of the elements, in bytes.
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

    /// The device address of the first element. This crate does not see work that uses the address,
    /// so it neither orders that work nor keeps the memory alive for it.
    /// [`with_ptr`](Self::with_ptr) does both.
    #[inline]
    pub fn as_raw(&self) -> CUdeviceptr {
        self.span.address()
    }

    /// Whether the two buffers overlap in memory although they are tracked separately, as two
    /// borrows of another library's tensor are. In that case, writing through a `&mut` to one
    /// changes the other's elements.
    #[inline]
    pub fn aliases<U>(&self, other: &BufferRef<U>) -> bool {
        self.span.overlaps(&other.span) && !Arc::ptr_eq(self.span.resource(), other.span.resource())
    }

    /// A view of the whole buffer.
    #[inline]
    pub fn view(&self) -> BufferView<'_, T> {
        // SAFETY: the view borrows `self`.
        unsafe { BufferView::new(self.span.part(0..self.len())) }
    }

    /// A mutable view of the whole buffer.
    #[inline]
    pub fn view_mut(&mut self) -> BufferViewMut<'_, T> {
        // SAFETY: the view borrows `self` exclusively.
        unsafe { BufferViewMut::new(self.span.part(0..self.len())) }
    }

    /// A view of these elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the range reaches outside the buffer.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferView<'_, T>> {
        self.view().into_slice(range)
    }

    /// A mutable view of these elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the range reaches outside the buffer.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<BufferViewMut<'_, T>> {
        self.view_mut().into_slice(range)
    }

    /// Splits the buffer into mutable views of the elements before `mid` and from `mid` on.
    ///
    /// Streams are ordered by whole allocations, so work on the two views does not run at the same
    /// time. If it should, use [`DeviceBuffer::split_off`](crate::DeviceBuffer::split_off).
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if `mid` is greater than the length.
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

/// # Viewing as another element type
impl<T: Pod> BufferRef<T> {
    /// A view of the same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the size or the alignment does not suit `U`.
    pub fn reinterpret<U: Pod>(&self) -> Result<BufferView<'_, U>> {
        self.view().into_reinterpreted()
    }

    /// A mutable view of the same bytes as elements of another type.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the size or the alignment does not suit `U`.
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
