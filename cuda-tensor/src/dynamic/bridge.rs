//! Untyped tensors as the driver layer's buffers, pointers and kernel arguments.

use std::ops::Range;

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{Argument, AsArgument, BufferRef, BufferView, BufferViewMut, Stream};

use super::owned::element_count;
use super::{DynTensor, DynView, DynViewMut};
use crate::layout::Layout;
use crate::{DType, Error, Result, current};

for_readers! {
    /// The stream that this thread's operations on it run on.
    pub fn stream(&self) -> Result<Stream> {
        current::on_context(self.context(), |stream| Ok(stream.clone()))
    }

    /// Exactly the bytes of its elements, if it is [contiguous](Self::is_contiguous).
    pub fn as_buffer(&self) -> Option<BufferView<'_, u8>> {
        self.bytes.slice(byte_range(&self.layout, self.dtype)?).ok()
    }

    /// As [`TensorRef::as_raw`](crate::TensorRef::as_raw).
    pub fn as_raw(&self) -> CUdeviceptr {
        self.bytes.as_raw() + self.byte_offset() as u64
    }

    /// As [`TensorRef::with_ptr`](crate::TensorRef::with_ptr).
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.bytes.with_ptr(stream, |_| f(self.as_raw()))
    }

    /// As [`TensorRef::kernel_view`](crate::TensorRef::kernel_view).
    pub fn kernel_view(&self) -> crate::KernelView<'_> {
        crate::KernelView::new(self.strided_argument(), self.as_raw(), &self.layout)
    }

    /// As [`TensorRef::strided_argument`](crate::TensorRef::strided_argument).
    pub fn strided_argument(&self) -> Argument<'_> {
        Argument::buffer(&self.bytes).with_byte_offset(self.byte_offset())
    }

    fn byte_offset(&self) -> usize {
        self.offset() * self.dtype.size()
    }
}

for_writers! {
    /// As [`as_buffer`](Self::as_buffer), for writing.
    pub fn as_buffer_mut(&mut self) -> Option<BufferViewMut<'_, u8>> {
        self.as_dyn_mut().into_buffer()
    }

    /// As [`with_ptr`](Self::with_ptr), for code that also writes.
    pub fn with_ptr_mut<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        let first = self.as_raw();
        self.bytes.with_ptr_mut(stream, |_| f(first))
    }

    /// As [`kernel_view`](Self::kernel_view), for a kernel that also writes.
    pub fn kernel_view_mut(&mut self) -> crate::KernelView<'_> {
        let address = self.as_raw();
        crate::KernelView::new(Argument::writes(&mut self.bytes), address, &self.layout)
    }

    /// As [`strided_argument`](Self::strided_argument), for a kernel that also writes.
    pub fn strided_argument_mut(&mut self) -> Argument<'_> {
        let offset = self.byte_offset();
        Argument::buffer_mut(&mut self.bytes).with_byte_offset(offset)
    }
}

impl<'a> DynView<'a> {
    /// Borrows a buffer that holds exactly the elements of `shape`, in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], which counts elements; [`Error::InvalidArgument`] if the buffer's
    /// size or alignment does not suit the type.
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

impl<'a> DynViewMut<'a> {
    /// As [`DynView::from_buffer`], for writing.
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
