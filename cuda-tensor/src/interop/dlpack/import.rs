//! Another library's tensors in our hands.

use std::fmt;
use std::ptr::NonNull;

use cuda_driver::Stream;

use super::VERSION;
use super::describe::{describe, ensure_on_device};
use super::ffi::{DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use crate::{
    AnyTensor, DynTensor, DynView, Element, Recoverable, Result, TensorInfo, TensorView, invalid,
};

/// A tensor that another library has handed over through DLPack. Unlike a [`DynTensor`], it may be
/// read-only, or have strides that overlap.
///
/// The producer's deleter runs once this value (or the tensor that it became) is dropped and the
/// work on it has finished. That happens either at the drop, or in a later call that synchronizes
/// or allocates, on that call's thread. For the inputs of a single call, prefer
/// [`Borrowed`](super::Borrowed), which does not keep the memory.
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
    /// Takes ownership of a DLPack tensor, without copying. Work on it runs after the work that is
    /// now queued on `stream`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for another major version, memory that is
    /// neither pinned nor on the stream's device, an unsupported element type or rank, or an impossible layout. The deleter has then
    /// run.
    ///
    /// # Safety
    /// - `managed` follows the DLPack specification, and the caller has the right to consume it.
    /// - Its deleter may run on any thread.
    /// - The producer was given the [number](super::stream_number) of `stream`, or its earlier work
    ///   is ordered with this crate's in some other way. Its later use of the elements is ordered
    ///   with this crate's too.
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

    /// Takes ownership of a tensor in the form from before DLPack 1.0. In other respects it works
    /// like [`from_versioned`](Self::from_versioned).
    ///
    /// # Safety
    /// The requirements of [`from_versioned`](Self::from_versioned) apply.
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
        // SAFETY: the caller promises a description that follows DLPack.
        let (dtype, extent) = unsafe { describe(&tensor, flags) }?;
        let bytes = match tensor.device.device_type {
            // PyTorch describes its pinned tensors as ordinary host memory, so the driver is asked.
            // SAFETY: the caller's promise.
            DLDevice::CPU | DLDevice::CUDA_HOST => unsafe { extent.adopt_pinned(stream, producer) },
            _ => {
                ensure_on_device(tensor.device, stream)?;
                // SAFETY: the caller's promise.
                unsafe { extent.adopt(stream, producer) }
            }
        }?;
        let layout = extent.layout;
        Ok(Self {
            tensor: DynTensor {
                bytes,
                layout,
                dtype,
            },
            is_read_only: flags & DLManagedTensorVersioned::READ_ONLY != 0,
        })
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

    /// Copies the elements into a new row-major tensor.
    pub fn to_tensor(&self) -> Result<DynTensor> {
        self.tensor.try_clone()
    }

    /// Turns the import into a tensor that can be written, without copying.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it is read-only or its strides
    /// may overlap. The error hands the import back.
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
