//! Another library's tensors in our hands.

use std::ptr::NonNull;
use std::{fmt, slice};

use cuda_driver::{DeviceBuffer, Stream};

use super::VERSION;
use super::ffi::{DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use crate::interop::Untyped;
use crate::interop::foreign::Extent;
use crate::layout::Layout;
use crate::{
    AnyTensor, DType, DynTensor, Element, Error, MAX_RANK, Recoverable, Result, TensorInfo,
    TensorView, invalid,
};

/// Another library's tensor. It may be read-only or overlap itself, which a [`DynTensor`] may not.
///
/// The producer's deleter runs once, when this (or the tensor that it became) is gone and our work
/// on it is done: at once, or in a later call that synchronizes or allocates, on that call's thread.
pub struct Import {
    dtype: DType,
    storage: DeviceBuffer<u8>,
    layout: Layout,
    is_read_only: bool,
}

/// Calls a producer's deleter on drop.
struct Producer<Managed> {
    managed: NonNull<Managed>,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

// SAFETY: the importer promises that the deleter may run on any thread.
unsafe impl<Managed> Send for Producer<Managed> {}

impl<Managed> Drop for Producer<Managed> {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: the tensor was given to us, and this is its only release.
            unsafe { deleter(self.managed.as_ptr()) };
        }
    }
}

impl Import {
    /// Takes over a tensor, without copying. Our work on it comes after what `stream` holds now.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for another major version, memory that is not on the stream's
    /// device, an unsupported element type or rank, or an impossible layout. The deleter has then
    /// run.
    ///
    /// # Safety
    /// `managed` follows DLPack and is the caller's to consume, and its deleter may run on any
    /// thread. The producer was given the [number](super::stream_number) of `stream`, or its work is
    /// otherwise ordered with ours, as is all its later use of the elements.
    pub unsafe fn from_versioned(
        managed: NonNull<DLManagedTensorVersioned>,
        stream: &Stream,
    ) -> Result<Self> {
        let raw = managed.as_ptr();
        // SAFETY: every version starts with these fields.
        let (version, deleter) = unsafe { ((*raw).version, (*raw).deleter) };
        let producer = Producer { managed, deleter };
        if version.major != VERSION.major {
            let (major, minor, ours) = (version.major, version.minor, VERSION.major);
            return Err(invalid(format!(
                "DLPack {major}.{minor} is unsupported: only {ours}.x is read"
            )));
        }
        // SAFETY: the layout is that of our version, and the rest is the caller's promise.
        unsafe {
            let is_read_only = (*raw).flags & DLManagedTensorVersioned::READ_ONLY != 0;
            Self::new((*raw).dl_tensor, is_read_only, stream, producer)
        }
    }

    /// As [`from_versioned`](Self::from_versioned), for the form from before DLPack 1.0.
    ///
    /// # Safety
    /// As [`from_versioned`](Self::from_versioned).
    pub unsafe fn from_legacy(managed: NonNull<DLManagedTensor>, stream: &Stream) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let DLManagedTensor {
                dl_tensor, deleter, ..
            } = managed.read();
            Self::new(dl_tensor, false, stream, Producer { managed, deleter })
        }
    }

    unsafe fn new(
        tensor: DLTensor,
        is_read_only: bool,
        stream: &Stream,
        producer: impl Send + 'static,
    ) -> Result<Self> {
        ensure_on_device(tensor.device, stream)?;
        let dtype = dtype_of(tensor.dtype)?;
        // SAFETY: the caller promises a description that follows DLPack, of memory that the producer
        // keeps alive.
        unsafe {
            let extent = extent_of(&tensor, dtype)?;
            Ok(Self {
                dtype,
                storage: extent.adopt(stream, producer)?,
                layout: extent.layout,
                is_read_only,
            })
        }
    }

    /// Its type, shape, strides, size and device.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(self.dtype, &self.layout, self.storage.device().ordinal())
    }

    /// Whether the producer forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// A view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`] unless they are `T`.
    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        if self.dtype != T::DTYPE {
            let (expected, found) = (T::DTYPE.name(), self.dtype.name());
            return Err(Error::TypeMismatch { expected, found });
        }
        Ok(TensorView::assemble(
            self.storage.reinterpret()?,
            self.layout,
        ))
    }

    /// A row-major copy, in memory of our own.
    pub fn to_tensor(&self) -> Result<DynTensor> {
        self.untyped()?.try_clone()
    }

    /// The same memory, as a tensor that can be written.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with the import, if it is read-only or may overlap itself.
    pub fn into_tensor(mut self) -> Result<DynTensor, Recoverable<Self>> {
        if self.is_read_only {
            let error = invalid("the DLPack tensor is read-only; view or copy it");
            return Err(Recoverable::new(error, self));
        }
        let (shape, strides) = (self.layout.shape(), self.layout.strides());
        let offset = self.layout.offset();
        match DynTensor::from_strided_buffer(self.dtype, self.storage, shape, strides, offset) {
            Ok(tensor) => Ok(tensor),
            Err(failure) => {
                let error;
                (error, self.storage) = failure.into_parts();
                Err(Recoverable::new(error, self))
            }
        }
    }
}

fn ensure_on_device(device: DLDevice, stream: &Stream) -> Result<()> {
    let (id, ours) = (device.device_id, stream.device().ordinal());
    let place = match device.device_type {
        DLDevice::CUDA if usize::try_from(id) == Ok(ours) => return Ok(()),
        DLDevice::CUDA_MANAGED => return Ok(()),
        DLDevice::CUDA => format!("on device {id}"),
        DLDevice::CPU | DLDevice::CUDA_HOST => "in host memory".into(),
        other => format!("on a device of type {other}"),
    };
    Err(invalid(format!(
        "the DLPack tensor is {place}, and the stream is on CUDA device {ours}"
    )))
}

fn dtype_of(theirs: DLDataType) -> Result<DType> {
    let mut known = DType::ALL.iter().copied();
    let found = known.find(|&dtype| DLDataType::from(dtype) == theirs);
    found.ok_or_else(|| invalid(format!("the element type {theirs:?} is unsupported")))
}

/// # Safety
/// `shape` and `strides` are null or point to `ndim` values each.
unsafe fn extent_of(tensor: &DLTensor, dtype: DType) -> Result<Extent> {
    let ndim = tensor.ndim;
    let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MAX_RANK);
    let rank = rank.ok_or_else(|| {
        invalid(format!(
            "the DLPack tensor has {ndim} axes, not 0 to {MAX_RANK}"
        ))
    })?;
    let values = |pointer: *mut i64| match rank {
        0 => Some(&[][..]),
        // SAFETY: the caller's promise.
        _ => (!pointer.is_null()).then(|| unsafe { slice::from_raw_parts(pointer, rank) }),
    };
    let shape = values(tensor.shape).ok_or_else(|| invalid("the DLPack tensor has no shape"))?;
    let shape: Vec<usize> = converted(shape, "shape")?;
    let strides = match values(tensor.strides) {
        Some(strides) => {
            // CuPy divides a negative byte stride as an unsigned number, which this undoes.
            let size = dtype.size() as i64;
            let signed = strides.iter().map(|&stride| {
                let bytes = stride.cast_unsigned().checked_mul(size as u64);
                bytes.map_or(stride, |bytes| bytes.cast_signed() / size)
            });
            converted(&signed.collect::<Vec<_>>(), "strides")?
        }
        None => Layout::row_major(&shape, dtype.size())?.strides().to_vec(),
    };
    // A null address stays null, and is refused unless there are no elements.
    let first = match tensor.data.addr() as u64 {
        0 => 0,
        data => data.saturating_add(tensor.byte_offset),
    };
    Extent::new(dtype, first, &shape, &strides)
}

fn converted<T: TryFrom<i64>>(values: &[i64], what: &str) -> Result<Vec<T>> {
    let converted: Result<_, _> = values.iter().map(|&value| value.try_into()).collect();
    converted.map_err(|_| invalid(format!("{values:?} cannot be a DLPack tensor's {what}")))
}

impl AnyTensor for Import {
    fn untyped(&self) -> Result<Untyped<'_>> {
        Ok(Untyped {
            dtype: self.dtype,
            storage: self.storage.view(),
            layout: self.layout,
        })
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("Import", f)
    }
}
