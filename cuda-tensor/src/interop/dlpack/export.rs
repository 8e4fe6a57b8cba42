//! Our tensors in another library's hands.

use std::ptr::{self, NonNull};

use cuda_driver::{ExportedMemory, MemoryKind};

use super::ffi::{DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use super::{ConsumerStream, VERSION};
use crate::{
    DType, DynTensor, DynView, DynViewMut, Element, MAX_RANK, Recoverable, Result, Tensor,
    TensorRef,
};

/// A tensor that is ready to be handed to another library, in either of DLPack's forms.
///
/// It keeps the memory alive until it is dropped or the consumer calls the deleter, and until then
/// a reset returns [`Error::Busy`](crate::Error::Busy). The memory is reused only after the work
/// that the consumer has queued by that time: see [`ExportedMemory`].
#[derive(Debug)]
pub struct Export {
    first: u64,
    device: DLDevice,
    dtype: DType,
    rank: usize,
    shape: [i64; MAX_RANK],
    strides: [i64; MAX_RANK],
    /// Those of a [`DLManagedTensorVersioned`].
    pub(crate) flags: u64,
    _memory: ExportedMemory,
}

/// What a consumer's pointer points to. The managed tensor comes first, and points into the rest.
#[repr(C)]
struct Parcel<Managed> {
    managed: Managed,
    export: Export,
}

pub(crate) fn device_of(tensor: &DynView<'_>) -> DLDevice {
    let (device_type, device_id) = match tensor.bytes.kind() {
        MemoryKind::Pinned => (DLDevice::CUDA_HOST, 0),
        MemoryKind::Managed => (DLDevice::CUDA_MANAGED, 0),
        _ => (DLDevice::CUDA, tensor.bytes.device().ordinal() as i32),
    };
    DLDevice {
        device_type,
        device_id,
    }
}

impl Export {
    fn new(tensor: &DynView<'_>, memory: ExportedMemory, is_read_only: bool) -> Self {
        let (layout, storage) = (&tensor.layout, &tensor.bytes);
        // A device may see pinned memory at another address than the host does.
        let on_host = storage.as_host_ptr().map(|start| start.addr());
        let start = on_host.map_or(storage.as_raw(), |start| start as u64);
        let (mut shape, mut strides) = ([0; MAX_RANK], [0; MAX_RANK]);
        for axis in 0..layout.rank() {
            shape[axis] = layout.shape()[axis] as i64;
            strides[axis] = layout.strides()[axis] as i64;
        }
        Self {
            first: match layout.len() {
                0 => 0,
                _ => start + (layout.offset() * tensor.dtype.size()) as u64,
            },
            device: device_of(tensor),
            dtype: tensor.dtype,
            rank: layout.rank(),
            shape,
            strides,
            flags: match is_read_only {
                true => DLManagedTensorVersioned::READ_ONLY,
                false => 0,
            },
            _memory: memory,
        }
    }

    /// What Python's `__dlpack_device__` returns for it.
    pub fn device(&self) -> DLDevice {
        self.device
    }

    /// Turns the export into a pointer for the consumer, which must call its deleter once, on any
    /// thread.
    #[must_use = "the memory leaks unless the deleter is called"]
    pub fn into_versioned(self) -> NonNull<DLManagedTensorVersioned> {
        let flags = self.flags;
        self.send(|dl_tensor| DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete),
            flags,
            dl_tensor,
        })
    }

    /// Turns the export into a pointer for a consumer from before DLPack 1.0, which must call its
    /// deleter once. This form cannot tell the consumer that an export is read-only.
    #[must_use = "the memory leaks unless the deleter is called"]
    pub fn into_legacy(self) -> NonNull<DLManagedTensor> {
        self.send(|dl_tensor| DLManagedTensor {
            dl_tensor,
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete),
        })
    }

    fn send<Managed>(self, manage: impl FnOnce(DLTensor) -> Managed) -> NonNull<Managed> {
        let place = NonNull::from(Box::leak(Box::<Parcel<Managed>>::new_uninit()));
        let parcel = place.cast::<Parcel<Managed>>().as_ptr();
        // SAFETY: the place is valid for a parcel, and is not read before it is written.
        unsafe {
            let managed = manage(DLTensor {
                // Several consumers ignore `byte_offset`.
                data: ptr::without_provenance_mut(self.first as usize),
                byte_offset: 0,
                device: self.device,
                ndim: self.rank as i32,
                dtype: self.dtype.into(),
                shape: (&raw mut (*parcel).export.shape).cast(),
                strides: (&raw mut (*parcel).export.strides).cast(),
            });
            let export = self;
            parcel.write(Parcel { managed, export });
        }
        place.cast()
    }
}

/// # Safety
/// `managed` is null, or came from `send` and is not used again.
unsafe extern "C" fn delete<Managed>(managed: *mut Managed) {
    if !managed.is_null() {
        // SAFETY: the consumer passes what `send` returned, once.
        drop(unsafe { Box::from_raw(managed.cast::<Parcel<Managed>>()) });
    }
}

macro_rules! shares {
    () => {
        /// Shares the elements with another library, marked as read-only. The consumer's stream
        /// waits for the writes that are queued now. Later writes are not ordered with the
        /// consumer's work.
        ///
        /// # Errors
        /// [`Error::Unreachable`](crate::Error::Unreachable) for a stream of another context.
        pub fn to_dlpack(&self, consumer: impl Into<ConsumerStream>) -> Result<Export> {
            let stream = consumer.into().resolve(self.context());
            let memory = self.as_dyn().bytes.export_ptr(stream.as_ref())?;
            Ok(Export::new(&self.as_dyn(), memory, true))
        }
    };
    (mut) => {
        shares!();

        /// Shares the elements with another library that may write them. The consumer's stream
        /// waits for the reads and writes that are queued now. It fails like
        /// [`to_dlpack`](Self::to_dlpack).
        pub fn to_dlpack_mut(&mut self, consumer: impl Into<ConsumerStream>) -> Result<Export> {
            let stream = consumer.into().resolve(self.context());
            let memory = self.as_dyn_mut().bytes.export_ptr_mut(stream.as_ref())?;
            Ok(Export::new(&self.as_dyn(), memory, false))
        }
    };
}

macro_rules! gives {
    () => {
        /// Gives the tensor to another library. The consumer's stream waits for all work on it.
        ///
        /// # Errors
        /// [`Error::Unreachable`](crate::Error::Unreachable) for a stream of another context. The
        /// error hands the tensor back.
        pub fn into_dlpack(
            mut self,
            consumer: impl Into<ConsumerStream>,
        ) -> Result<Export, Recoverable<Self>> {
            let export = self.to_dlpack_mut(consumer);
            export.map_err(|error| Recoverable::new(error, self))
        }
    };
}

/// # Sharing through DLPack
impl<T: Element> TensorRef<T> {
    shares!(mut);
}

/// # Giving away through DLPack
impl<T: Element> Tensor<T> {
    gives!();
}

/// # Sharing through DLPack
impl DynTensor {
    shares!(mut);
    gives!();
}

/// # Sharing through DLPack
impl DynView<'_> {
    shares!();
}

/// # Sharing through DLPack
impl DynViewMut<'_> {
    shares!(mut);
}
