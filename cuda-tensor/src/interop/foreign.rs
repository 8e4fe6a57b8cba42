//! Memory that another library allocated.

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{DeviceBuffer, Stream};

use crate::layout::Layout;
use crate::{DType, Element, Error, Result, Tensor, invalid};

/// # Using another library's memory
impl<T: Element> Tensor<T> {
    /// Makes a tensor of row-major elements that `owner` keeps alive, such as another library's
    /// tensor, without copying. Work on it runs after the work that is now queued on `stream`.
    ///
    /// The owner is dropped once the tensor is dropped and the work on it has finished. That
    /// happens either at the drop, or in a later call that synchronizes or allocates, on that
    /// call's thread. After an error the owner is dropped at once.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let stream = cuda_tensor::current_stream()?;
    /// let theirs = stream.alloc_from_host(&[1i32, 2, 3, 4])?;
    /// // SAFETY: the buffer holds four elements, was written on `stream`, and is moved in.
    /// let ours = unsafe {
    ///     cuda_tensor::Tensor::<i32>::from_foreign(theirs.as_raw(), [2, 2], &stream, theirs)
    /// }?;
    /// assert_eq!(ours.to_vec()?, [1, 2, 3, 4]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a null or misaligned address.
    ///
    /// # Safety
    /// `address` points to the elements, in memory that the stream's context can address, and they
    /// stay valid until `owner` drops. The caller orders any other access to them with the work on
    /// the tensor.
    pub unsafe fn from_foreign(
        address: CUdeviceptr,
        shape: impl AsRef<[usize]>,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), size_of::<T>())?;
        let (shape, strides) = (layout.shape(), layout.strides());
        // SAFETY: the caller's promise.
        unsafe { Self::from_foreign_strided(address, shape, strides, stream, owner) }
    }

    /// Makes a tensor of strided elements that `owner` keeps alive, like
    /// [`from_foreign`](Self::from_foreign). The strides count elements, and `address` is that of
    /// the element whose indices are all zero.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a null or misaligned address, or if two positions might refer
    /// to the same element.
    ///
    /// # Safety
    /// The requirements of [`from_foreign`](Self::from_foreign) apply to the elements and to all
    /// memory between them.
    pub unsafe fn from_foreign_strided(
        address: CUdeviceptr,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let extent = Extent::new(T::DTYPE, address, shape.as_ref(), strides.as_ref())?;
        let layout = extent.layout.ensure_no_overlap()?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { extent.adopt(stream, owner) }?;
        Ok(Self::assemble(buffer.into_reinterpreted()?, layout))
    }
}

/// The bytes from a foreign tensor's lowest element to its highest.
pub(super) struct Extent {
    pub(super) start: CUdeviceptr,
    pub(super) bytes: usize,
    pub(super) layout: Layout,
}

impl Extent {
    pub(super) fn new(
        dtype: DType,
        first: CUdeviceptr,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self> {
        let size = dtype.size();
        let (before, len) = reach(shape, strides);
        let bytes = len.saturating_mul(size);
        let start = first.checked_sub(before.saturating_mul(size) as u64);
        let is_possible =
            bytes <= isize::MAX as usize && first.is_multiple_of(dtype.alignment() as u64);
        let Some(start) = start.filter(|_| is_possible || len == 0) else {
            return Err(invalid(format!(
                "{first:#x} cannot be the address of {dtype} elements with shape {shape:?} and \
                 strides {strides:?}"
            )));
        };
        Ok(Self {
            start,
            bytes,
            layout: Layout::strided(shape, strides, before, size, len)?,
        })
    }

    /// # Safety
    /// As [`DeviceBuffer::from_foreign`], for these bytes.
    pub(super) unsafe fn adopt(
        &self,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<DeviceBuffer<u8>> {
        // SAFETY: the caller's promise.
        unsafe { DeviceBuffer::from_foreign(self.start, self.bytes, stream, owner) }
    }

    /// # Safety
    /// As [`DeviceBuffer::from_foreign_pinned`], for these bytes.
    pub(super) unsafe fn adopt_pinned(
        &self,
        stream: &Stream,
        owner: impl Send + 'static,
    ) -> Result<DeviceBuffer<u8>> {
        let host = std::ptr::with_exposed_provenance_mut(self.start as usize);
        // SAFETY: the caller's promise.
        match unsafe { DeviceBuffer::from_foreign_pinned(host, self.bytes, stream, owner) } {
            Err(Error::InvalidArgument { .. }) => Err(invalid(
                "the tensor is in host memory that is not pinned; pin it, or copy it to the device",
            )),
            adopted => adopted,
        }
    }
}

/// How many elements of memory lie before the one with all indices zero, and how many lie from the
/// lowest to the highest. Both saturate.
pub(super) fn reach(shape: &[usize], strides: &[isize]) -> (usize, usize) {
    if shape.contains(&0) {
        return (0, 0);
    }
    let (mut before, mut all) = (0usize, 1usize);
    for (&len, &stride) in shape.iter().zip(strides) {
        let distance = (len - 1).saturating_mul(stride.unsigned_abs());
        all = all.saturating_add(distance);
        if stride < 0 {
            before = before.saturating_add(distance);
        }
    }
    (before, all)
}
