//! Our tensors as cudarc's views, for the length of a closure.

use std::sync::Arc;

use ::cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut};
use cuda_driver::sys::CUdeviceptr;

use super::stream::make_it_order_slices;
use super::{borrow_stream, cudarc_error};
use crate::interop::lend::for_each_tuple;
use crate::{Element, Lend, Result, Tensor, TensorRef, TensorView, TensorViewMut, invalid};

/// Tensors that [`lend_tensors`] can lend to cudarc: those that implement [`Lend`] and have an
/// element type that is known at compile time.
pub trait LendViews: Lend {
    /// A `CudaView` for each `&`, and a `CudaViewMut` for each `&mut`, in the same arrangement.
    type Views<'v>;

    #[doc(hidden)]
    type Slices;

    #[doc(hidden)]
    fn slices(&self) -> Result<Self::Slices>;

    /// # Safety
    /// Work on `stream` may use the tensors until `slices` drops.
    #[doc(hidden)]
    unsafe fn views<'v>(slices: &'v mut Self::Slices, stream: &Arc<CudaStream>) -> Self::Views<'v>;
}

/// Lends tensors to cudarc, for the work that `f` queues on `stream`.
///
/// ```no_run
/// use cuda_tensor::{Tensor, cudarc::lend_tensors};
///
/// let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let a = Tensor::<f32>::zeros([4])?;
/// let mut b = Tensor::<f32>::empty([4])?;
/// lend_tensors(&stream, (&a, &mut b), |(a, mut b)| stream.memcpy_dtod(&a, &mut b))??;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A capture that begins inside `f` fails when it uses a view, since its graph would outlive the
/// loan. Use [`capture`](super::capture).
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) unless the tensors are
/// [contiguous](TensorRef::is_contiguous), and the errors of [`with_ptr`](TensorRef::with_ptr). To
/// lend a strided tensor, use `with_ptr` itself.
pub fn lend_tensors<L: LendViews, R>(
    stream: &Arc<CudaStream>,
    tensors: L,
    f: impl FnOnce(L::Views<'_>) -> R,
) -> Result<R> {
    let slices = tensors.slices()?;
    let ours = borrow_stream(stream)?;
    tensors.lend(&ours, |_| {
        // They end inside the loan.
        let mut slices = slices;
        // Takes any error that cudarc has stored, on which it would panic below.
        stream.context().bind_to_thread().map_err(cudarc_error)?;
        if !ours.is_capturing()? {
            // Each use of a view then waits for an event from outside any capture that begins in
            // `f`, which the driver refuses.
            make_it_order_slices(stream.context(), ours.context())?;
        }
        // SAFETY: the scope lends these elements, on this stream.
        Ok(f(unsafe { L::views(&mut slices, stream) }))
    })?
}

/// # Lending to cudarc
impl<T: Element> TensorRef<T> {
    /// Lends the elements to cudarc, for work that `f` queues on `stream` and that only reads them.
    /// To lend several tensors, use [`lend_tensors`], which also lists the errors.
    pub fn with_cudarc<R>(
        &self,
        stream: &Arc<CudaStream>,
        f: impl FnOnce(CudaView<'_, T>) -> R,
    ) -> Result<R> {
        lend_tensors(stream, self, f)
    }

    /// Lends the elements to cudarc, for work that `f` queues on `stream` and that may write them.
    /// [`lend_tensors`] lists the errors.
    pub fn with_cudarc_mut<R>(
        &mut self,
        stream: &Arc<CudaStream>,
        f: impl FnOnce(CudaViewMut<'_, T>) -> R,
    ) -> Result<R> {
        lend_tensors(stream, self, f)
    }

    pub(super) fn contiguous_len(&self) -> Result<usize> {
        let (shape, strides) = (self.shape(), self.strides());
        self.is_contiguous().then(|| self.len()).ok_or_else(|| {
            invalid(format!(
                "cudarc needs contiguous elements, not shape {shape:?} with strides {strides:?}"
            ))
        })
    }
}

/// A slice of cudarc's that frees nothing.
#[derive(Debug)]
pub struct Unowned<T> {
    address: CUdeviceptr,
    len: usize,
    slice: Option<CudaSlice<T>>,
}

impl<T> Unowned<T> {
    /// # Safety
    /// Work on `stream` may use the elements until this drops.
    unsafe fn open(&mut self, stream: &Arc<CudaStream>) -> &mut CudaSlice<T> {
        // SAFETY: the caller's promise.
        let slice = unsafe { stream.upgrade_device_ptr(self.address, self.len) };
        let slice = self.slice.insert(slice);
        // Records both of its events, so that a use on another of cudarc's streams waits for this one.
        drop(slice.device_ptr_mut(stream));
        drop(slice.device_ptr(stream));
        slice
    }
}

impl<T> Drop for Unowned<T> {
    /// Leaking makes the slice's stream wait for its uses on others.
    fn drop(&mut self) {
        self.slice.take().map(CudaSlice::leak);
    }
}

macro_rules! references {
    ($view:ident, $as_view:ident: $($type:ty),*) => {$(
        impl<T: Element> LendViews for $type {
            type Views<'v> = $view<'v, T>;
            type Slices = Unowned<T>;

            fn slices(&self) -> Result<Unowned<T>> {
                Ok(Unowned { address: self.as_raw(), len: self.contiguous_len()?, slice: None })
            }

            unsafe fn views<'v>(slices: &'v mut Unowned<T>, stream: &Arc<CudaStream>) -> $view<'v, T> {
                // SAFETY: the caller's promise.
                unsafe { slices.open(stream) }.$as_view()
            }
        }
    )*};
}

references!(CudaView, as_view: &TensorRef<T>, &Tensor<T>, &TensorView<'_, T>, &TensorViewMut<'_, T>);
references!(CudaViewMut, as_view_mut: &mut TensorRef<T>, &mut Tensor<T>, &mut TensorViewMut<'_, T>);

macro_rules! tuple {
    ($($type:ident $name:ident),*) => {
        impl<$($type: LendViews),*> LendViews for ($($type,)*) {
            type Views<'v> = ($($type::Views<'v>,)*);
            type Slices = ($($type::Slices,)*);

            fn slices(&self) -> Result<Self::Slices> {
                let ($($name,)*) = self;
                Ok(($($name.slices()?,)*))
            }

            unsafe fn views<'v>(slices: &'v mut Self::Slices, stream: &Arc<CudaStream>) -> Self::Views<'v> {
                let ($($name,)*) = slices;
                // SAFETY: the caller's promise.
                unsafe { ($($type::views($name, stream),)*) }
            }
        }
    };
}

for_each_tuple!(tuple);
