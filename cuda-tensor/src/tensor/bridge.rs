//! Tensors to and from the driver layer's buffers and pointers.

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{BufferRef, BufferView, BufferViewMut, DeviceBuffer, Stream};

use super::{Tensor, TensorRef, TensorView, TensorViewMut};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, current};

impl<T: Element> Tensor<T> {
    /// Takes over a buffer that holds exactly the elements of `shape`, in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch), with the buffer.
    pub fn from_buffer(
        buffer: DeviceBuffer<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self, Recoverable<DeviceBuffer<T>>> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len());
        Self::adopt(buffer, layout)
    }

    /// Takes over a buffer in which the element with all indices zero is at `offset`. Strides and
    /// offset count elements.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument), with the buffer, if an element
    /// lies outside it or the strides may name one twice.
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

    /// The whole buffer that its elements lie in, with any that its strides skip.
    #[inline]
    pub fn storage(&self) -> &BufferRef<T> {
        self.whole_storage()
    }

    /// As [`storage`](Self::storage), for writing.
    pub fn storage_mut(&mut self) -> &mut BufferRef<T> {
        self.whole_storage_mut()
    }

    /// Gives up the shape, and returns the whole [storage](Self::storage).
    #[inline]
    pub fn into_buffer(self) -> DeviceBuffer<T> {
        self.parts.storage.into_owned()
    }
}

impl<'a, T: Element> TensorView<'a, T> {
    /// As [`Tensor::from_buffer`], borrowing any kind of memory: pinned and managed too.
    pub fn from_buffer(buffer: &'a BufferRef<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len())?;
        Ok(Self::assemble(buffer.view(), layout))
    }

    /// As [`Tensor::from_strided_buffer`]. The strides may name an element many times.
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

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// As [`Tensor::from_buffer`], borrowing any kind of memory: pinned and managed too.
    pub fn from_buffer(buffer: &'a mut BufferRef<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), buffer.len())?;
        Ok(Self::assemble(buffer.view_mut(), layout))
    }

    /// As [`Tensor::from_strided_buffer`].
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

    /// Where the element with all indices zero is, in elements from the start of the
    /// [storage](Tensor::storage), or of the buffer that a view was made from.
    pub fn offset(&self) -> usize {
        self.layout().offset()
    }

    /// Exactly its elements as a buffer, if it is [contiguous](Self::is_contiguous).
    #[inline]
    pub fn as_buffer(&self) -> Option<BufferView<'_, T>> {
        self.whole_storage()
            .slice(self.layout().contiguous_range()?)
            .ok()
    }

    /// As [`as_buffer`](Self::as_buffer), for writing.
    #[inline]
    pub fn as_buffer_mut(&mut self) -> Option<BufferViewMut<'_, T>> {
        let range = self.layout().contiguous_range()?;
        self.whole_storage_mut().slice_mut(range).ok()
    }

    /// The stream that this thread's operations on it run on.
    pub fn stream(&self) -> Result<Stream> {
        current::on_context(self.context(), |stream| Ok(stream.clone()))
    }

    /// The device address of the element with all indices zero. Nothing orders or tracks work that
    /// uses it: for that, see [`with_ptr`](Self::with_ptr).
    pub fn as_raw(&self) -> CUdeviceptr {
        self.whole_storage().as_raw() + (self.offset() * size_of::<T>()) as u64
    }

    /// Lends the [address](Self::as_raw) to code that queues reads on `stream`, such as a cuBLAS
    /// call. That code must follow the strides. Ordering and errors are those of
    /// [`BufferRef::with_ptr`].
    pub fn with_ptr<R>(&self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
        self.whole_storage().with_ptr(stream, |_| f(self.as_raw()))
    }

    /// As [`with_ptr`](Self::with_ptr), for code that also writes.
    pub fn with_ptr_mut<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(CUdeviceptr) -> R,
    ) -> Result<R> {
        let first = self.as_raw();
        self.whole_storage_mut().with_ptr_mut(stream, |_| f(first))
    }
}
