//! Another library's tensors for the length of a call.

use std::fmt;

use cuda_driver::{BorrowedBuffer, Stream};

use super::describe::{describe, ensure_on_device};
use super::ffi::{DLManagedTensorVersioned, DLTensor};
use crate::layout::Layout;
use crate::{
    AnyTensor, DType, DynView, DynViewMut, Element, Result, TensorInfo, TensorView, TensorViewMut,
    invalid,
};

/// Another library's tensor, borrowed for a short time and ordered on that library's stream. It may
/// be read-only or broadcast.
///
/// Unlike an [`Import`](super::Import), it does not keep the memory alive. Dropping it makes the
/// producer's stream wait for the work that you queued on it, so the producer may at once reuse the
/// memory in the order of that stream.
pub struct Borrowed {
    bytes: BorrowedBuffer<u8>,
    layout: Layout,
    dtype: DType,
    is_read_only: bool,
}

impl Borrowed {
    /// Borrows a tensor that its producer uses on `stream`. `flags` are those of a
    /// [`DLManagedTensorVersioned`], or 0. The description is copied.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for memory that is not on the
    /// stream's device, an unsupported element type or rank, or an impossible layout.
    ///
    /// # Safety
    /// `tensor` follows DLPack, and its memory is as [`BorrowedBuffer::new`] requires.
    pub unsafe fn new(tensor: &DLTensor, flags: u64, stream: &Stream) -> Result<Self> {
        ensure_on_device(tensor.device, stream)?;
        // SAFETY: the caller's promise.
        unsafe {
            let (dtype, extent) = describe(tensor, flags)?;
            Ok(Self {
                bytes: BorrowedBuffer::new(extent.start, extent.bytes, stream)?,
                layout: extent.layout,
                dtype,
                is_read_only: flags & DLManagedTensorVersioned::READ_ONLY != 0,
            })
        }
    }

    /// Its type, shape, strides, size and device.
    pub fn info(&self) -> TensorInfo {
        self.as_dyn().info()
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
        self.as_dyn().into_typed()
    }

    /// A typed mutable view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) unless they are `T`, and the errors of
    /// [`as_dyn_mut`](Self::as_dyn_mut).
    pub fn view_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>> {
        self.as_dyn_mut()?.into_typed()
    }

    /// An untyped view of its elements.
    pub fn as_dyn(&self) -> DynView<'_> {
        DynView {
            bytes: self.bytes.view(),
            layout: self.layout,
            dtype: self.dtype,
        }
    }

    /// An untyped mutable view of its elements.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if it is read-only or may overlap
    /// itself.
    pub fn as_dyn_mut(&mut self) -> Result<DynViewMut<'_>> {
        if self.is_read_only {
            return Err(invalid("the DLPack tensor is read-only; view or copy it"));
        }
        Ok(DynViewMut {
            layout: self.layout.ensure_no_overlap()?,
            bytes: self.bytes.view_mut(),
            dtype: self.dtype,
        })
    }
}

impl AnyTensor for Borrowed {
    fn as_dyn(&self) -> DynView<'_> {
        self.as_dyn()
    }
}

impl fmt::Debug for Borrowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info().debug_as("Borrowed", f)
    }
}
