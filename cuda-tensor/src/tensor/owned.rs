//! The tensor that owns its memory.

use cuda_driver::{DeviceBuffer, Stream};

use super::{Parts, Storage};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, current, current_device};

/// Owns elements on a device. It dereferences to [`TensorRef`](crate::TensorRef), which has the
/// operations that views share.
///
/// It may be used on any stream and dropped on any thread, at any time: dropping never waits, and
/// the memory is reused only after all work that was queued on it.
pub struct Tensor<T: Element> {
    pub(super) parts: Parts<T>,
}

impl<T: Element> Tensor<T> {
    /// A row-major tensor of arbitrary bytes, on the [current device](crate::set_device).
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory),
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow), or
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for more than 8 axes.
    #[inline]
    pub fn empty(shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let len = Layout::checked_len(shape, size_of::<T>())?;
        let buffer = current::on_device(current_device(), |stream| stream.alloc(len))?;
        Ok(Self::assemble(buffer, Layout::of_checked(shape)))
    }

    /// As [`empty`](Self::empty), with every element zero.
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::full(shape, T::zeroed())
    }

    /// As [`empty`](Self::empty), with every element `value`.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let sevens = cuda_tensor::Tensor::full([2, 2], 7i64)?;
    /// assert_eq!(sevens.to_vec()?, [7; 4]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn full(shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        let mut tensor = Self::empty(shape)?;
        tensor.fill(value)?;
        Ok(tensor)
    }

    /// As [`empty`](Self::empty), with a copy of `data` in row-major order.
    ///
    /// # Errors
    /// Also [`Error::LengthMismatch`](crate::Error::LengthMismatch), and
    /// [`Error::Capturing`](crate::Error::Capturing) during a capture.
    pub fn from_host(data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), data.len())?;
        let buffer = current::on_device(current_device(), |stream| stream.alloc_from_host(data))?;
        Ok(Self::assemble(buffer, layout))
    }

    /// Drops the tensor, and reports the error that `Drop` could only log. The memory goes to the
    /// cache, and [`trim`](crate::trim) gives that to the driver.
    pub fn free(self) -> Result<()> {
        self.into_buffer().free()
    }

    /// As [`to_vec`](crate::TensorRef::to_vec), then frees the tensor.
    ///
    /// # Errors
    /// An error hands the tensor back, and converts with `?`.
    pub fn into_vec(self) -> Result<Vec<T>, Recoverable<Self>> {
        self.to_vec().map_err(|error| Recoverable::new(error, self))
    }

    /// As [`empty`](Self::empty), on `stream`.
    pub(crate) fn empty_on(stream: &Stream, shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(shape, size_of::<T>())?;
        Ok(Self::assemble(stream.alloc(layout.len())?, layout))
    }

    /// `layout` must lie within `buffer`, and not overlap itself.
    #[inline]
    pub(crate) fn assemble(buffer: DeviceBuffer<T>, layout: Layout) -> Self {
        let storage = Storage::Owned(buffer);
        let parts = Parts { storage, layout };
        Self { parts }
    }
}
