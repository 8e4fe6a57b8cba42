//! Memory to and from cudarc.

use std::sync::Arc;

use ::cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};
use cuda_driver::sys::CUdeviceptr;
use cuda_driver::{DeviceBuffer, Stream};

use super::{borrow_stream, cudarc_error};
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, Tensor, TensorRef, TensorView, TensorViewMut, invalid};

impl<T: Element> TensorRef<T> {
    /// Lends the elements to cudarc, for reads that `f` queues on `stream`. Calls nest.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless the tensor is
    /// [contiguous](Self::is_contiguous), and those of [`with_ptr`](Self::with_ptr), which serves
    /// strided ones.
    pub fn with_cudarc<R>(
        &self,
        stream: &Arc<CudaStream>,
        f: impl FnOnce(CudaView<'_, T>) -> R,
    ) -> Result<R> {
        let len = self.contiguous_len()?;
        self.with_ptr(&borrow_stream(stream)?, |address| {
            // SAFETY: the scope lends these elements, on this stream.
            unsafe { as_slice(stream, address, len, |slice| f(slice.as_view())) }
        })?
    }

    /// As [`with_cudarc`](Self::with_cudarc), for work that also writes.
    pub fn with_cudarc_mut<R>(
        &mut self,
        stream: &Arc<CudaStream>,
        f: impl FnOnce(CudaViewMut<'_, T>) -> R,
    ) -> Result<R> {
        let len = self.contiguous_len()?;
        self.with_ptr_mut(&borrow_stream(stream)?, |address| {
            // SAFETY: the scope lends these elements, on this stream.
            unsafe { as_slice(stream, address, len, |slice| f(slice.as_view_mut())) }
        })?
    }

    fn contiguous_len(&self) -> Result<usize> {
        let (shape, strides) = (self.shape(), self.strides());
        self.is_contiguous().then(|| self.len()).ok_or_else(|| {
            invalid(format!(
                "cudarc needs contiguous elements, not shape {shape:?} with strides {strides:?}"
            ))
        })
    }
}

/// # Safety
/// Work on `stream` may use the `len` elements at `address` during the call.
unsafe fn as_slice<T, R>(
    stream: &Arc<CudaStream>,
    address: CUdeviceptr,
    len: usize,
    f: impl FnOnce(&mut CudaSlice<T>) -> R,
) -> Result<R> {
    /// Leaking makes the slice's stream wait for its uses on others, and frees nothing.
    struct Unowned<T>(Option<CudaSlice<T>>);

    impl<T> Drop for Unowned<T> {
        fn drop(&mut self) {
            self.0.take().map(CudaSlice::leak);
        }
    }

    // Takes any error that cudarc has stored, on which it would panic below.
    stream.context().bind_to_thread().map_err(cudarc_error)?;
    let mut unowned = Unowned(None);
    // SAFETY: the caller's promise.
    let slice = unowned
        .0
        .insert(unsafe { stream.upgrade_device_ptr(address, len) });
    // Counts as a write, so that a use on another of cudarc's streams waits for this one.
    drop(slice.device_ptr_mut(stream));
    Ok(f(slice))
}

impl<T: Element> Tensor<T> {
    /// Takes over one of cudarc's slices, without copying. cudarc frees it once the tensor is gone
    /// and our work on it is done.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch) and those of [`borrow_stream`], with
    /// the slice.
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

/// Borrows a slice or view of cudarc's as a tensor. Our work in `f`, on any stream, comes after
/// cudarc's earlier work on it and before its later work.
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

/// As [`with_view`], for writing.
///
/// # Safety
/// As [`with_view`].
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
