//! Memory that changes hands, and cudarc's memory on loan.

use std::sync::Arc;

use ::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{DeviceBuffer, Stream};

use super::stream::make_it_order_slices;
use super::{borrow_stream, cudarc_error};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, Tensor, TensorView, TensorViewMut, invalid};

/// # Moving to and from cudarc
impl<T: Element> Tensor<T> {
    /// Gives the elements to cudarc as a slice on `stream`, without copying or blocking. That
    /// stream waits for all work that is queued on the tensor, and cudarc frees the memory.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless the tensor is contiguous
    /// and starts at the beginning of its storage, and the errors of
    /// [`DeviceBuffer::hand_over`](cuda_driver::DeviceBuffer::hand_over). The error hands the
    /// tensor back. A copy made with [`try_clone`](crate::TensorRef::try_clone) always has a
    /// suitable layout and origin.
    pub fn into_cudarc(self, stream: &Arc<CudaStream>) -> Result<CudaSlice<T>, Recoverable<Self>> {
        if self.is_empty() {
            return stream
                .null()
                .map_err(|error| Recoverable::new(cudarc_error(error), self));
        }
        let prepare = || {
            let len = self.contiguous_len()?;
            if self.offset() != 0 {
                return Err(invalid(
                    "cudarc can take only elements that start their allocation",
                ));
            }
            let ours = borrow_stream(stream)?;
            // Takes any error that cudarc has stored, on which it would panic below.
            stream.context().bind_to_thread().map_err(cudarc_error)?;
            if !ours.is_capturing()? {
                make_it_order_slices(stream.context(), ours.context())?;
            }
            Ok((len, ours))
        };
        let (len, ours) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return Err(Recoverable::new(error, self)),
        };
        let layout = *self.layout();
        let address = self.into_buffer().hand_over(&ours).map_err(|refusal| {
            let (error, buffer) = refusal.into_parts();
            Recoverable::new(error, Self::assemble(buffer, layout))
        })?;
        // SAFETY: the allocation holds these elements, is ordered on the stream, and has no owner.
        let mut slice = unsafe { stream.upgrade_device_ptr(address, len) };
        // Counts as a write, so that a use on another of cudarc's streams waits for this one.
        drop(slice.device_ptr_mut(stream));
        Ok(slice)
    }

    /// Takes ownership of one of cudarc's slices, without copying. cudarc frees the memory once the
    /// tensor is dropped and the work on it has finished.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch) if the slice does not have the
    /// elements of `shape`, and the errors of [`borrow_stream`]. The error hands the slice back.
    pub fn from_cudarc(
        mut slice: CudaSlice<T>,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self, Recoverable<CudaSlice<T>>> {
        let stream = slice.stream().clone();
        let (address, _) = slice.device_ptr_mut(&stream);
        let slice = Arc::new(slice);
        let adopt = || {
            // Asked once, since `as_ref` could give another shape the second time.
            let shape = shape.as_ref();
            Layout::filling(shape, size_of::<T>(), slice.len())?;
            // SAFETY: the slice owns these elements, and its stream has waited for all their uses.
            unsafe { Self::from_foreign(address, shape, &borrow_stream(&stream)?, slice.clone()) }
        };
        adopt().map_err(|error| {
            let slice = Arc::into_inner(slice).expect("a failed adoption drops its owner at once");
            Recoverable::new(error, slice)
        })
    }
}

/// Borrows a slice or view of cudarc's as a read-only tensor while `f` runs. The work that `f`
/// queues, on any stream, runs after cudarc's earlier work on the slice and before its later work.
///
/// # Errors
/// [`Error::LengthMismatch`](crate::Error::LengthMismatch), and those of [`borrow_stream`].
///
/// # Safety
/// No graph or export that `f` makes of the view is used after `f`.
pub unsafe fn with_view<T: Element, R>(
    slice: &impl DevicePtr<T>,
    shape: impl AsRef<[usize]>,
    f: impl FnOnce(TensorView<'_, T>) -> R,
) -> Result<R> {
    let (address, _note_read) = slice.device_ptr(slice.stream());
    // SAFETY: the slice is borrowed, and ordered on its stream.
    let borrowed = unsafe { Borrowed::new(address, slice.len(), slice.stream()) }?;
    Ok(f(TensorView::from_buffer(&borrowed.buffer, shape)?))
}

/// Borrows a slice or view of cudarc's as a mutable tensor while `f` runs. It is ordered and fails
/// like [`with_view`].
///
/// # Safety
/// No graph or export that `f` makes of the view is used after `f`.
pub unsafe fn with_view_mut<T: Element, R>(
    slice: &mut impl DevicePtrMut<T>,
    shape: impl AsRef<[usize]>,
    f: impl FnOnce(TensorViewMut<'_, T>) -> R,
) -> Result<R> {
    let (stream, len) = (slice.stream().clone(), slice.len());
    let (address, _note_write) = slice.device_ptr_mut(&stream);
    // SAFETY: the slice is borrowed exclusively, and ordered on its stream.
    let mut borrowed = unsafe { Borrowed::new(address, len, &stream) }?;
    Ok(f(TensorViewMut::from_buffer(&mut borrowed.buffer, shape)?))
}

/// Dropping it makes the stream wait for all our work on the buffer.
struct Borrowed<T> {
    buffer: DeviceBuffer<T>,
    stream: Stream,
}

impl<T: Element> Borrowed<T> {
    /// # Safety
    /// As [`DeviceBuffer::borrow_raw`].
    unsafe fn new(address: CUdeviceptr, len: usize, stream: &Arc<CudaStream>) -> Result<Self> {
        let stream = borrow_stream(stream)?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { DeviceBuffer::borrow_raw(address, len, &stream) }?;
        Ok(Self { buffer, stream })
    }
}

impl<T> Drop for Borrowed<T> {
    fn drop(&mut self) {
        // It fails only once the context has faulted, when no more work runs in it.
        let _ = self.buffer.with_ptr_mut(&self.stream, |_| ());
    }
}
