//! The untyped tensor that owns its memory.

use cuda_driver::{BufferRef, DeviceBuffer, Stream};

use crate::layout::Layout;
use crate::{DType, Element, Error, Recoverable, Result, Tensor, current, current_device, invalid};

/// An owned tensor whose element type is a run-time value, a [`DType`]. Checkpoints and other files
/// load as such tensors.
///
/// It has the same views, copies and casts as a typed [`Tensor`], and can be passed to a kernel in
/// the same way. Its views are [`DynView`](crate::DynView) and [`DynViewMut`](crate::DynViewMut).
/// Once you know the type, [`view`](Self::view) and [`into_typed`](Self::into_typed) check it and
/// return a typed tensor.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{DType, DynTensor, s};
///
/// let weight = DynTensor::from_bytes(DType::U16, &[1, 0, 2, 0, 3, 0, 4, 0], [2, 2])?;
/// let mut column = DynTensor::empty(weight.dtype(), [2])?;
/// column.copy_from(&weight.slice(s![.., 1])?)?;
///
/// assert!(column.view::<f32>().is_err());
/// assert_eq!(column.into_typed::<u16>()?.to_vec()?, [2, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DynTensor {
    pub(crate) bytes: DeviceBuffer<u8>,
    /// It does not overlap itself, except inside a DLPack import, which is never written.
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

/// # Creating, converting and freeing
impl DynTensor {
    /// Creates a row-major tensor on the [current device](crate::set_device). Its memory is not
    /// cleared. It fails like [`Tensor::empty`].
    pub fn empty(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        Layout::checked_len(shape, dtype.size())?;
        current::on_device(current_device(), |stream| {
            Self::empty_on(stream, dtype, shape)
        })
    }

    /// Creates a row-major tensor in which every byte is zero. That is the value zero in every type
    /// except [`DType::F8E8M0`], which cannot represent zero.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let mut tensor = Self::empty(dtype, shape)?;
        tensor.stream()?.fill(&mut tensor.bytes, 0)?;
        Ok(tensor)
    }

    /// Creates a tensor from little-endian bytes in row-major order. The slice needs no alignment.
    ///
    /// # Errors
    /// Those of [`Tensor::from_host`]. The lengths in an [`Error::LengthMismatch`] are in bytes.
    pub fn from_bytes(dtype: DType, bytes: &[u8], shape: impl AsRef<[usize]>) -> Result<Self> {
        let src = bytes.len();
        let dst = Layout::checked_len(shape.as_ref(), dtype.size())? * dtype.size();
        if src != dst {
            return Err(Error::LengthMismatch { src, dst });
        }
        let mut tensor = Self::empty(dtype, shape)?;
        tensor.copy_from_bytes(bytes)?;
        Ok(tensor)
    }

    /// Takes ownership of a buffer of bytes, with the given layout. `strides` and `offset` count
    /// elements, not bytes.
    ///
    /// # Errors
    /// Those of [`Tensor::from_strided_buffer`], and [`Error::InvalidArgument`] if the buffer's
    /// size or alignment does not suit the type.
    pub fn from_strided_buffer(
        dtype: DType,
        buffer: DeviceBuffer<u8>,
        shape: impl AsRef<[usize]>,
        strides: impl AsRef<[isize]>,
        offset: usize,
    ) -> Result<Self, Recoverable<DeviceBuffer<u8>>> {
        let layout = element_count(&buffer, dtype).and_then(|len| {
            Layout::strided(shape.as_ref(), strides.as_ref(), offset, dtype.size(), len)
        });
        match layout.and_then(Layout::ensure_no_overlap) {
            Ok(layout) => Ok(Self {
                bytes: buffer,
                layout,
                dtype,
            }),
            Err(error) => Err(Recoverable::new(error, buffer)),
        }
    }

    /// As [`empty`](Self::empty), on `stream`.
    pub(crate) fn empty_on(stream: &Stream, dtype: DType, shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(shape, dtype.size())?;
        Ok(Self {
            bytes: stream.alloc(layout.len() * dtype.size())?,
            layout,
            dtype,
        })
    }

    /// Turns it into a typed tensor, without copying. If the elements are not `T`, the error is an
    /// [`Error::TypeMismatch`] and hands the tensor back.
    pub fn into_typed<T: Element>(mut self) -> Result<Tensor<T>, Recoverable<Self>> {
        if let Err(error) = self.dtype.ensure_is(T::DTYPE) {
            return Err(Recoverable::new(error, self));
        }
        match self.bytes.into_reinterpreted() {
            Ok(buffer) => Ok(Tensor::assemble(buffer, self.layout)),
            Err(failure) => {
                let error;
                (error, self.bytes) = failure.into_parts();
                Err(Recoverable::new(error, self))
            }
        }
    }

    /// Returns the tensor itself if it is contiguous, and otherwise a row-major copy. An error
    /// hands the tensor back.
    pub fn into_contiguous(self) -> Result<Self, Recoverable<Self>> {
        if self.is_contiguous() {
            return Ok(self);
        }
        self.contiguous()
            .map_err(|error| Recoverable::new(error, self))
    }

    /// Drops the tensor, and returns any error, which `Drop` could only log.
    pub fn free(self) -> Result<()> {
        self.bytes.free()
    }

    /// The whole buffer in which the elements lie. For a new tensor, it holds exactly the elements.
    pub fn storage(&self) -> &BufferRef<u8> {
        &self.bytes
    }

    /// The whole buffer in which the elements lie, for writing.
    pub fn storage_mut(&mut self) -> &mut BufferRef<u8> {
        &mut self.bytes
    }

    /// Gives up the type and shape, and returns the whole [storage](Self::storage).
    pub fn into_buffer(self) -> DeviceBuffer<u8> {
        self.bytes
    }
}

/// How many elements the buffer holds, if it is a whole number of aligned ones.
pub(crate) fn element_count(buffer: &BufferRef<u8>, dtype: DType) -> Result<usize> {
    let address = buffer.as_raw();
    let bytes = buffer.len();
    let is_aligned = bytes == 0 || address.is_multiple_of(dtype.alignment() as u64);
    if is_aligned && bytes.is_multiple_of(dtype.size()) {
        return Ok(bytes / dtype.size());
    }
    Err(invalid(format!(
        "{bytes} bytes at {address:#x} are no whole number of aligned {dtype} elements"
    )))
}

impl<T: Element> From<Tensor<T>> for DynTensor {
    fn from(tensor: Tensor<T>) -> Self {
        let layout = *tensor.layout();
        let bytes = tensor.into_buffer().into_reinterpreted();
        Self {
            bytes: bytes.expect(crate::tensor::ALWAYS_BYTES),
            layout,
            dtype: T::DTYPE,
        }
    }
}

impl<T: Element> TryFrom<DynTensor> for Tensor<T> {
    type Error = Recoverable<DynTensor>;

    fn try_from(tensor: DynTensor) -> Result<Self, Self::Error> {
        tensor.into_typed()
    }
}
