//! Untyped tensors as the driver layer's buffers, pointers and kernel arguments.

use std::ops::Range;

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{Argument, AsArgument, BufferRef, BufferView, BufferViewMut, Stream};

use super::owned::element_count;
use super::{DynTensor, DynView, DynViewMut};
use crate::layout::Layout;
use crate::{DType, Error, Result, current};

for_readers! {
    "Buffers, addresses and kernel arguments"

    /// The stream on which this thread's operations on the tensor run.
    pub fn stream(&self) -> Result<Stream> {
        current::on_context(self.context(), |stream| Ok(stream.clone()))
    }

    /// The bytes of the elements as a buffer, or `None` unless the tensor is
    /// [contiguous](Self::is_contiguous).
    pub fn as_buffer(&self) -> Option<BufferView<'_, u8>> {
        self.bytes.slice(byte_range(&self.layout, self.dtype)?).ok()
    }

    /// The device address of the element whose indices are all zero. This crate does not see work
    /// that uses the address; [`with_ptr`](Self::with_ptr) orders such work.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.bytes.as_raw() + self.byte_offset() as u64
    }

    /// Calls `f` with the tensor's address, so that it can queue work on `stream` that reads the
    /// tensor. See [`TensorRef::with_ptr`](crate::TensorRef::with_ptr).
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.bytes.with_ptr(stream, |_| f(self.as_raw()))
    }

    /// The tensor's address, shape and strides as one argument, for a kernel that reads it.
    pub fn kernel_view(&self) -> crate::KernelView<'_> {
        crate::KernelView::new(self.strided_argument(), self.as_raw(), &self.layout)
    }

    /// The address of the first element as an argument, for a kernel that reads the tensor and gets
    /// its strides in some other way.
    pub fn strided_argument(&self) -> Argument<'_> {
        Argument::buffer(&self.bytes).with_byte_offset(self.byte_offset())
    }

    fn byte_offset(&self) -> usize {
        self.offset() * self.dtype.size()
    }
}

for_writers! {
    "Buffers, addresses and kernel arguments for writing"

    /// The bytes of the elements as a mutable buffer, or `None` unless the tensor is
    /// [contiguous](Self::is_contiguous).
    pub fn as_buffer_mut(&mut self) -> Option<BufferViewMut<'_, u8>> {
        self.as_dyn_mut().into_buffer()
    }

    /// Calls `f` with the tensor's address, so that it can queue work on `stream` that reads and
    /// writes the tensor. See [`TensorRef::with_ptr`](crate::TensorRef::with_ptr).
    pub fn with_ptr_mut<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        let first = self.as_raw();
        self.bytes.with_ptr_mut(stream, |_| f(first))
    }

    /// The tensor's address, shape and strides as one argument, for a kernel that may write it.
    pub fn kernel_view_mut(&mut self) -> crate::KernelView<'_> {
        let address = self.as_raw();
        crate::KernelView::new(Argument::writes(&mut self.bytes), address, &self.layout)
    }

    /// The address of the first element as an argument, for a kernel that may write the tensor and
    /// gets its strides in some other way.
    pub fn strided_argument_mut(&mut self) -> Argument<'_> {
        let offset = self.byte_offset();
        Argument::buffer_mut(&mut self.bytes).with_byte_offset(offset)
    }
}

/// # Viewing a buffer
impl<'a> DynView<'a> {
    /// Borrows a buffer that holds exactly the elements of `shape`, in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the buffer holds another number of elements than `shape`.
    /// [`Error::InvalidArgument`] if the buffer's size or alignment does not suit the type.
    pub fn from_buffer(
        dtype: DType,
        buffer: &'a BufferRef<u8>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Ok(Self {
            layout: filling(buffer, dtype, shape.as_ref())?,
            bytes: buffer.view(),
            dtype,
        })
    }
}

/// # Viewing a buffer
impl<'a> DynViewMut<'a> {
    /// Mutably borrows a buffer that holds exactly the elements of `shape`, in row-major order. It
    /// fails like [`DynView::from_buffer`].
    pub fn from_buffer(
        dtype: DType,
        buffer: &'a mut BufferRef<u8>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Ok(Self {
            layout: filling(buffer, dtype, shape.as_ref())?,
            bytes: buffer.view_mut(),
            dtype,
        })
    }

    /// As [`as_buffer_mut`](Self::as_buffer_mut), and keeps the view's lifetime.
    pub(crate) fn into_buffer(self) -> Option<BufferViewMut<'a, u8>> {
        let range = byte_range(&self.layout, self.dtype)?;
        self.bytes.into_slice(range).ok()
    }
}

fn filling(buffer: &BufferRef<u8>, dtype: DType, shape: &[usize]) -> Result<Layout, Error> {
    Layout::filling(shape, dtype.size(), element_count(buffer, dtype)?)
}

fn byte_range(layout: &Layout, dtype: DType) -> Option<Range<usize>> {
    let elements = layout.contiguous_range()?;
    Some(elements.start * dtype.size()..elements.end * dtype.size())
}

macro_rules! arguments {
    ($method:ident: $($type:ty),*) => {$(
        impl AsArgument for $type {
            #[inline]
            fn as_argument(&mut self) -> Result<Argument<'_>> {
                self.layout.ensure_suits_any_kernel()?;
                Ok(self.$method())
            }
        }
    )*};
}

arguments!(strided_argument: &DynTensor, &DynView<'_>, &DynViewMut<'_>, DynView<'_>);
arguments!(strided_argument_mut: &mut DynTensor, &mut DynViewMut<'_>, DynViewMut<'_>);
