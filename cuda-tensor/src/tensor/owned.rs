//! The tensor that owns its memory.

use cuda_driver::{DeviceBuffer, Stream};

use super::{Parts, Storage};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, current, current_device};

/// A tensor that owns its elements on a device.
///
/// This type has the methods that create and free tensors. It dereferences to
/// [`TensorRef`](crate::TensorRef), whose page has the copies, fills, casts and views in groups.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{Tensor, s};
///
/// let mut image = Tensor::from_host(&[1u8, 2, 3, 4, 5, 6], [2, 3])?;
/// image.slice_mut(s![.., 0])?.fill(0)?; // a view of the first column
///
/// let turned: Tensor<f32> = image.transpose(0, 1)?.cast()?; // a new tensor
/// assert_eq!(turned.shape(), [3, 2]);
/// assert_eq!(turned.to_vec()?, [0.0, 0.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A tensor may be used on any stream, and dropped on any thread at any time. Dropping never waits,
/// and the memory is reused only after all work that was queued on it has finished.
pub struct Tensor<T: Element> {
    pub(super) parts: Parts<T>,
}

/// # Creating and freeing
impl<T: Element> Tensor<T> {
    /// Creates a row-major tensor on the [current device](crate::set_device). Its memory is not
    /// cleared, so it may hold earlier data of this process.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if the device is full,
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow) if the size in bytes overflows, and
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for more than 8 axes.
    #[inline]
    pub fn empty(shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let len = Layout::checked_len(shape, size_of::<T>())?;
        let buffer = current::on_device(current_device(), |stream| stream.alloc(len))?;
        Ok(Self::assemble(buffer, Layout::of_checked(shape)))
    }

    /// Creates a row-major tensor of zeros on the current device. It fails like
    /// [`empty`](Self::empty).
    pub fn zeros(shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::full(shape, T::zeroed())
    }

    /// Creates a row-major tensor on the current device, with every element set to `value`. It
    /// fails like [`empty`](Self::empty).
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

    /// Creates a tensor on the current device, with a copy of `data` in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch) unless `data` has exactly the
    /// elements of `shape`, [`Error::Capturing`](crate::Error::Capturing) during a capture, and the
    /// errors of [`empty`](Self::empty).
    pub fn from_host(data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::filling(shape.as_ref(), size_of::<T>(), data.len())?;
        let buffer = current::on_device(current_device(), |stream| stream.alloc_from_host(data))?;
        Ok(Self::assemble(buffer, layout))
    }

    /// Returns the tensor itself if it is [contiguous](crate::TensorRef::is_contiguous), and otherwise a
    /// [row-major copy](crate::TensorRef::contiguous). An error hands the tensor back.
    pub fn into_contiguous(self) -> Result<Self, Recoverable<Self>> {
        if self.is_contiguous() {
            return Ok(self);
        }
        self.contiguous()
            .map_err(|error| Recoverable::new(error, self))
    }

    /// Drops the tensor, and returns any error, which `Drop` could only log. The memory goes to the
    /// cache, from which [`trim`](crate::trim) returns it to the driver.
    pub fn free(self) -> Result<()> {
        self.into_buffer().free()
    }

    /// Waits for the elements, returns them as a vector in row-major order, and frees the tensor.
    ///
    /// # Errors
    /// Those of [`to_vec`](crate::TensorRef::to_vec). The error hands the tensor back, and `?`
    /// converts it to a plain [`Error`](crate::Error).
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
