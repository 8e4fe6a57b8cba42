//! Tensors to and from the driver layer's buffers and pointers.

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{BufferRef, BufferView, BufferViewMut, DeviceBuffer, Stream};

use super::{Tensor, TensorRef, TensorView, TensorViewMut};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, current};

/// # Converting to and from a buffer
impl<T: Element> Tensor<T> {
    /// Takes ownership of a buffer that holds exactly the elements of `shape`, in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch) if the buffer has another number of
    /// elements. The error hands the buffer back.
    pub fn from_buffer(
        buffer: DeviceBuffer<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self, Recoverable<DeviceBuffer<T>>> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len());
        Self::adopt(buffer, layout)
    }

    /// Takes ownership of a buffer, with the given layout. The element whose indices are all zero
    /// is at `offset`. Both `strides` and `offset` count elements.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if an element lies outside the
    /// buffer, or two positions might refer to the same element. The error hands the buffer back.
    pub fn from_strided_buffer(
        buffer: DeviceBuffer<T>,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self, Recoverable<DeviceBuffer<T>>> {
        let layout = layout_in(&buffer, shape.as_ref(), strides.as_ref(), offset);
        Self::adopt(buffer, layout.and_then(Layout::ensure_no_overlap))
    }

    fn adopt(
        buffer: DeviceBuffer<T>,
        layout: Result<Layout>,
    ) -> Result<Self, Recoverable<DeviceBuffer<T>>> {
        match layout {
            Ok(layout) => Ok(Self::assemble(buffer, layout)),
            Err(error) => Err(Recoverable::new(error, buffer)),
        }
    }

    /// The whole buffer in which the elements lie, including any elements that the strides skip.
    #[inline]
    pub fn storage(&self) -> &BufferRef<T> {
        self.whole_storage()
    }

    /// The whole buffer in which the elements lie, for writing.
    pub fn storage_mut(&mut self) -> &mut BufferRef<T> {
        self.whole_storage_mut()
    }

    /// Gives up the shape, and returns the whole [storage](Self::storage).
    #[inline]
    pub fn into_buffer(self) -> DeviceBuffer<T> {
        self.parts.storage.into_owned()
    }
}

/// # Viewing a buffer
impl<'a, T: Element> TensorView<'a, T> {
    /// Views a buffer that holds exactly the elements of `shape`, in row-major order. It may be any
    /// kind of memory, including pinned and managed.
    pub fn from_buffer(buffer: &'a BufferRef<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len())?;
        Ok(Self::assemble(buffer.view(), layout))
    }

    /// Views a buffer with the given layout, as described for [`Tensor::from_strided_buffer`]. Here
    /// several positions may refer to the same element.
    pub fn from_strided_buffer(
        buffer: &'a BufferRef<T>,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let layout = layout_in(buffer, shape.as_ref(), strides.as_ref(), offset)?;
        Ok(Self::assemble(buffer.view(), layout))
    }
}

/// # Viewing a buffer
impl<'a, T: Element> TensorViewMut<'a, T> {
    /// Mutably views a buffer that holds exactly the elements of `shape`, in row-major order. It
    /// may be any kind of memory, including pinned and managed.
    pub fn from_buffer(buffer: &'a mut BufferRef<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len())?;
        Ok(Self::assemble(buffer.view_mut(), layout))
    }

    /// Mutably views a buffer with the given layout, under the rules of
    /// [`Tensor::from_strided_buffer`].
    pub fn from_strided_buffer(
        buffer: &'a mut BufferRef<T>,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self> {
        let layout = layout_in(buffer, shape.as_ref(), strides.as_ref(), offset)?;
        let layout = layout.ensure_no_overlap()?;
        Ok(Self::assemble(buffer.view_mut(), layout))
    }
}

fn layout_in<T>(
    buffer: &BufferRef<T>,
    shape: &[usize],
    strides: &[isize],
    offset: usize,
) -> Result<Layout> {
    Layout::strided(shape, strides, offset, size_of::<T>(), buffer.len())
}

/// # Buffers, streams and addresses
impl<T: Element> TensorRef<T> {
    /// Private, because the elements that a view skips may be another view's.
    #[inline]
    pub(crate) fn whole_storage(&self) -> &BufferRef<T> {
        self.parts.storage.get()
    }

    #[inline]
    pub(crate) fn whole_storage_mut(&mut self) -> &mut BufferRef<T> {
        self.parts.storage.get_mut()
    }

    /// The position of the element whose indices are all zero. It counts elements from the start of
    /// the [storage](Tensor::storage), or of the buffer that a view was made from.
    pub fn offset(&self) -> usize {
        self.layout().offset()
    }

    /// The elements as a buffer, or `None` unless the tensor is [contiguous](Self::is_contiguous).
    #[inline]
    pub fn as_buffer(&self) -> Option<BufferView<'_, T>> {
        self.whole_storage()
            .slice(self.layout().contiguous_range()?)
            .ok()
    }

    /// The elements as a mutable buffer, or `None` unless the tensor is
    /// [contiguous](Self::is_contiguous).
    #[inline]
    pub fn as_buffer_mut(&mut self) -> Option<BufferViewMut<'_, T>> {
        let range = self.layout().contiguous_range()?;
        self.whole_storage_mut().slice_mut(range).ok()
    }

    /// The stream on which this thread's operations on the tensor run.
    pub fn stream(&self) -> Result<Stream> {
        current::on_context(self.context(), |stream| Ok(stream.clone()))
    }

    /// The device address of the element whose indices are all zero. This crate does not see work
    /// that uses the address, so it neither orders that work nor keeps the memory alive for it.
    /// [`with_ptr`](Self::with_ptr) does both.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.whole_storage().as_raw() + (self.offset() * size_of::<T>()) as u64
    }

    /// Calls `f` with the tensor's [address](Self::as_raw), so that it can queue work on `stream`
    /// that reads the tensor, such as a cuBLAS call. That work must follow the strides.
    /// [`BufferRef::with_ptr`] describes the ordering and the errors.
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.whole_storage().with_ptr(stream, |_| f(self.as_raw()))
    }

    /// Calls `f` with the tensor's [address](Self::as_raw), so that it can queue work on `stream`
    /// that reads and writes the tensor. That work must follow the strides.
    /// [`BufferRef::with_ptr_mut`] describes the ordering.
    pub fn with_ptr_mut<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        let first = self.as_raw();
        self.whole_storage_mut().with_ptr_mut(stream, |_| f(first))
    }
}
