//! Another library's tensors in our hands.

use std::ptr::NonNull;
use std::{fmt, slice};

use cuda_driver::Stream;

use super::VERSION;
use super::ffi::{DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use crate::interop::foreign::Extent;
use crate::layout::Layout;
use crate::{
    AnyTensor, DType, DynTensor, DynView, Element, MAX_RANK, Recoverable, Result, TensorInfo,
    TensorView, invalid,
};

/// Another library's tensor. It may be read-only or overlap itself, which a [`DynTensor`] may not.
///
/// The producer's deleter runs once, when this (or the tensor that it became) is gone and our work
/// on it is done: at once, or in a later call that synchronizes or allocates, on that call's thread.
pub struct Import {
    /// It may overlap itself, so it is only read until `into_tensor` has checked that.
    tensor: DynTensor,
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
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for another major version, memory that is not on the stream's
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
        unsafe { Self::new((*raw).dl_tensor, (*raw).flags, stream, producer) }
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
            Self::new(dl_tensor, 0, stream, Producer { managed, deleter })
        }
    }

    /// # Safety
    /// As [`from_versioned`](Self::from_versioned), with `producer` keeping the memory alive.
    unsafe fn new(
        tensor: DLTensor,
        flags: u64,
        stream: &Stream,
        producer: impl Send + 'static,
    ) -> Result<Self> {
        ensure_on_device(tensor.device, stream)?;
        let dtype = dtype_of(tensor.dtype)?;
        if dtype.lanes() > 1 && flags & DLManagedTensorVersioned::IS_SUBBYTE_TYPE_PADDED != 0 {
            return Err(invalid(format!(
                "the DLPack tensor pads each value to a byte, and {dtype} is packed"
            )));
        }
        // SAFETY: the caller promises a description that follows DLPack, of memory that the producer
        // keeps alive.
        unsafe {
            let extent = extent_of(&tensor, dtype)?;
            Ok(Self {
                tensor: DynTensor {
                    bytes: extent.adopt(stream, producer)?,
                    layout: extent.layout,
                    dtype,
                },
                is_read_only: flags & DLManagedTensorVersioned::READ_ONLY != 0,
            })
        }
    }

    /// Its type, shape, strides, size and device.
    pub fn info(&self) -> TensorInfo {
        self.tensor.info()
    }

    /// Whether the producer forbids writing it.
    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    /// A view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) unless they are `T`.
    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        self.tensor.view()
    }

    /// An untyped view of its elements.
    pub fn as_dyn(&self) -> DynView<'_> {
        self.tensor.as_dyn()
    }

    /// A row-major copy, in memory of our own.
    pub fn to_tensor(&self) -> Result<DynTensor> {
        self.tensor.try_clone()
    }

    /// The same memory, as a tensor that can be written.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument), with the import, if it is read-only or may overlap itself.
    pub fn into_tensor(self) -> Result<DynTensor, Recoverable<Self>> {
        if self.is_read_only {
            let error = invalid("the DLPack tensor is read-only; view or copy it");
            return Err(Recoverable::new(error, self));
        }
        match self.tensor.layout.ensure_no_overlap() {
            Ok(_) => Ok(self.tensor),
            Err(error) => Err(Recoverable::new(error, self)),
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

/// Packed floats come in groups, as from PyTorch, or as single values.
fn dtype_of(theirs: DLDataType) -> Result<DType> {
    let mut known = DType::ALL.iter().copied();
    let found = known.find(|&dtype| {
        let ours = DLDataType::from(dtype);
        theirs == ours || theirs == DLDataType { lanes: 1, ..ours }
    });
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
    let mut shape: Vec<usize> = converted(shape, "shape")?;
    let mut strides = match values(tensor.strides) {
        Some(strides) => {
            // CuPy divides a negative byte stride as an unsigned number, which this undoes.
            let size = dtype.alignment() as i64;
            let signed = strides.iter().map(|&stride| {
                let bytes = stride.cast_unsigned().checked_mul(size as u64);
                bytes.map_or(stride, |bytes| bytes.cast_signed() / size)
            });
            converted(&signed.collect::<Vec<_>>(), "strides")?
        }
        None => Layout::row_major(&shape, dtype.size())?.strides().to_vec(),
    };
    if usize::from(tensor.dtype.lanes) != dtype.lanes() {
        count_in_groups(&mut shape, &mut strides, dtype)?;
    }
    // A null address stays null, and is refused unless there are no elements.
    let first = match tensor.data.addr() as u64 {
        0 => 0,
        data => data.saturating_add(tensor.byte_offset),
    };
    Extent::new(dtype, first, &shape, &strides)
}

/// Turns a layout that counts the values of a packed type into one that counts its elements.
fn count_in_groups(shape: &mut [usize], strides: &mut [isize], dtype: DType) -> Result<()> {
    let lanes = dtype.lanes();
    let refusal = invalid(format!(
        "shape {shape:?} with strides {strides:?} does not consist of whole {dtype} elements"
    ));
    let (Some((row_len, lens)), Some((1, steps))) =
        (shape.split_last_mut(), strides.split_last_mut())
    else {
        return Err(refusal);
    };
    let is_whole = |(&len, &step): (&usize, &isize)| len <= 1 || step % lanes as isize == 0;
    if !row_len.is_multiple_of(lanes) || !lens.iter().zip(&*steps).all(is_whole) {
        return Err(refusal);
    }
    *row_len /= lanes;
    steps.iter_mut().for_each(|step| *step /= lanes as isize);
    Ok(())
}

fn converted<T: TryFrom<i64>>(values: &[i64], what: &str) -> Result<Vec<T>> {
    let converted: Result<_, _> = values.iter().map(|&value| value.try_into()).collect();
    converted.map_err(|_| invalid(format!("{values:?} cannot be a DLPack tensor's {what}")))
}

impl AnyTensor for Import {
    fn as_dyn(&self) -> DynView<'_> {
        self.tensor.as_dyn()
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("Import", f)
    }
}
