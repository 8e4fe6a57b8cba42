//! The tensor whose element type is known only at run time.

mod elements;

use std::fmt;
use std::sync::Arc;

use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{BufferRef, Context, DeviceBuffer, Stream};

use crate::layout::Layout;
use crate::{
    DType, Element, Error, Recoverable, Result, Tensor, TensorInfo, TensorView, TensorViewMut,
    current, current_device, invalid,
};

/// A [`Tensor`] that carries its [`DType`] at run time, as those of a checkpoint do.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{DType, DynTensor};
///
/// let tensor = DynTensor::from_bytes(DType::U16, &[1, 0, 2, 0], [2])?;
/// assert!(tensor.view::<f32>().is_err());
/// assert_eq!(tensor.into_typed::<u16>()?.to_vec()?, [1, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DynTensor {
    dtype: DType,
    /// A whole number of elements, at an address that is aligned for them.
    storage: DeviceBuffer<u8>,
    layout: Layout,
}

impl DynTensor {
    /// As [`Tensor::empty`].
    pub fn empty(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), dtype.size())?;
        current::on_device(current_device(), |stream| {
            Self::allocate(stream, dtype, layout)
        })
    }

    /// As [`Tensor::zeros`].
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut tensor = Self::empty(dtype, shape)?;
        tensor.stream()?.fill(&mut tensor.storage, 0)?;
        Ok(tensor)
    }

    /// As [`Tensor::from_host`], from row-major little-endian bytes at any alignment. A
    /// [`Error::LengthMismatch`] counts bytes.
    pub fn from_bytes(dtype: DType, bytes: &[u8], shape: impl AsRef<[usize]>) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), dtype.size())?;
        let (src, dst) = (bytes.len(), layout.len() * dtype.size());
        if src != dst {
            return Err(Error::LengthMismatch { src, dst });
        }
        let mut tensor = Self::empty(dtype, shape)?;
        let stream = tensor.stream()?;
        stream.copy_from_host(&mut tensor.storage, bytes)?;
        Ok(tensor)
    }

    /// As [`Tensor::from_strided_buffer`]. Strides and offset count elements, not bytes.
    ///
    /// # Errors
    /// Also [`Error::InvalidArgument`] if the buffer's size or alignment does not suit the type.
    pub fn from_strided_buffer(
        dtype: DType,
        buffer: DeviceBuffer<u8>,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self, Recoverable<DeviceBuffer<u8>>> {
        let (size, address, bytes) = (dtype.size(), buffer.as_raw(), buffer.len());
        let layout = if bytes == 0 || (address | bytes as u64).is_multiple_of(size as u64) {
            Layout::strided(shape.as_ref(), strides.as_ref(), offset, size, bytes / size)
        } else {
            Err(invalid(format!(
                "{bytes} bytes at {address:#x} are no whole number of aligned {dtype} elements"
            )))
        };
        match layout.and_then(Layout::ensure_no_overlap) {
            Ok(layout) => Ok(Self {
                dtype,
                storage: buffer,
                layout,
            }),
            Err(error) => Err(Recoverable::new(error, buffer)),
        }
    }

    fn allocate(stream: &Stream, dtype: DType, layout: Layout) -> Result<Self> {
        Ok(Self {
            dtype,
            storage: stream.alloc(layout.len() * dtype.size())?,
            layout,
        })
    }

    /// A view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`] unless they are `T`.
    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        self.ensure_holds::<T>()?;
        Ok(TensorView::assemble(
            self.storage.reinterpret()?,
            self.layout,
        ))
    }

    /// As [`view`](Self::view), for writing.
    pub fn view_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>> {
        self.ensure_holds::<T>()?;
        Ok(TensorViewMut::assemble(
            self.storage.reinterpret_mut()?,
            self.layout,
        ))
    }

    /// As [`view`](Self::view), keeping ownership. An error hands the tensor back.
    pub fn into_typed<T: Element>(mut self) -> Result<Tensor<T>, Recoverable<Self>> {
        if let Err(error) = self.ensure_holds::<T>() {
            return Err(Recoverable::new(error, self));
        }
        match self.storage.into_reinterpreted() {
            Ok(buffer) => Ok(Tensor::assemble(buffer, self.layout)),
            Err(failure) => {
                let error;
                (error, self.storage) = failure.into_parts();
                Err(Recoverable::new(error, self))
            }
        }
    }

    fn ensure_holds<T: Element>(&self) -> Result<()> {
        if self.dtype == T::DTYPE {
            return Ok(());
        }
        let (expected, found) = (T::DTYPE.name(), self.dtype.name());
        Err(Error::TypeMismatch { expected, found })
    }

    /// As [`Tensor::free`].
    pub fn free(self) -> Result<()> {
        self.storage.free()
    }

    /// Its type, shape, strides, size and device.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(self.dtype, &self.layout, self.device())
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Whether its elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.contiguous_range().is_some()
    }

    /// The number of its device.
    pub fn device(&self) -> usize {
        self.storage.device().ordinal()
    }

    /// The context that owns its memory.
    pub fn context(&self) -> &Arc<Context> {
        self.storage.context()
    }

    /// The stream that this thread's operations on it run on.
    pub fn stream(&self) -> Result<Stream> {
        current::on_context(self.context(), |stream| Ok(stream.clone()))
    }

    /// The whole buffer that its elements lie in. That of a new tensor is exactly its elements.
    pub fn storage(&self) -> &BufferRef<u8> {
        &self.storage
    }

    /// As [`storage`](Self::storage), for writing.
    pub fn storage_mut(&mut self) -> &mut BufferRef<u8> {
        &mut self.storage
    }

    /// Gives up the type and shape, and returns the whole [storage](Self::storage).
    pub fn into_buffer(self) -> DeviceBuffer<u8> {
        self.storage
    }

    /// Where in the [storage](Self::storage) the element with all indices zero is, in elements.
    pub fn offset(&self) -> usize {
        self.layout.offset()
    }

    /// As [`TensorRef::as_raw`](crate::TensorRef::as_raw).
    pub fn as_raw(&self) -> CUdeviceptr {
        self.storage.as_raw() + (self.offset() * self.dtype.size()) as u64
    }
}

impl<T: Element> From<Tensor<T>> for DynTensor {
    fn from(tensor: Tensor<T>) -> Self {
        let layout = *tensor.layout();
        let storage = tensor.into_buffer().into_reinterpreted();
        Self {
            dtype: T::DTYPE,
            storage: storage.expect("any memory is a whole number of aligned bytes"),
            layout,
        }
    }
}

impl<T: Element> TryFrom<DynTensor> for Tensor<T> {
    type Error = Recoverable<DynTensor>;

    fn try_from(tensor: DynTensor) -> Result<Self, Self::Error> {
        tensor.into_typed()
    }
}

impl fmt::Debug for DynTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("DynTensor", f)
    }
}
