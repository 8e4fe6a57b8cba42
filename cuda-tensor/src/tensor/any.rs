//! The untyped view of any tensor.

use crate::{DynTensor, DynView, DynViewMut};
use crate::{Element, Tensor, TensorRef, TensorView, TensorViewMut};

pub(crate) const ALWAYS_BYTES: &str = "any memory is a whole number of aligned bytes";

/// Any tensor or view, whether its element type is known at compile time or at run time.
///
/// Functions that only move elements accept this trait. To list tensors of several types together,
/// use `&dyn AnyTensor`.
pub trait AnyTensor {
    /// An untyped view of the whole tensor.
    fn as_dyn(&self) -> DynView<'_>;
}

/// # Untyped views
impl<T: Element> TensorRef<T> {
    /// A view of the whole tensor that carries its element type as a run-time value.
    #[inline]
    pub fn as_dyn(&self) -> DynView<'_> {
        DynView {
            bytes: self.whole_storage().reinterpret().expect(ALWAYS_BYTES),
            layout: *self.layout(),
            dtype: T::DTYPE,
        }
    }

    /// A mutable view of the whole tensor that carries its element type as a run-time value.
    #[inline]
    pub fn as_dyn_mut(&mut self) -> DynViewMut<'_> {
        let layout = *self.layout();
        let bytes = self.whole_storage_mut().reinterpret_mut();
        DynViewMut {
            bytes: bytes.expect(ALWAYS_BYTES),
            layout,
            dtype: T::DTYPE,
        }
    }
}

macro_rules! any_tensor {
    (typed $($type:ty),*) => {$(
        impl<T: Element> AnyTensor for $type {
            #[inline]
            fn as_dyn(&self) -> DynView<'_> {
                TensorRef::as_dyn(self)
            }
        }
    )*};
    (untyped $($type:ty),*) => {$(
        impl AnyTensor for $type {
            #[inline]
            fn as_dyn(&self) -> DynView<'_> {
                <$type>::as_dyn(self)
            }
        }
    )*};
}

any_tensor!(typed TensorRef<T>, Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>);
any_tensor!(untyped DynTensor, DynView<'_>, DynViewMut<'_>);

impl<'a, T: Element> From<&'a mut TensorRef<T>> for DynViewMut<'a> {
    fn from(tensor: &'a mut TensorRef<T>) -> Self {
        tensor.as_dyn_mut()
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for DynViewMut<'a> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.as_dyn_mut()
    }
}

impl<'a> From<&'a mut DynTensor> for DynViewMut<'a> {
    fn from(tensor: &'a mut DynTensor) -> Self {
        tensor.as_dyn_mut()
    }
}

impl<'a, T: Element> From<TensorView<'a, T>> for DynView<'a> {
    fn from(view: TensorView<'a, T>) -> Self {
        let layout = *view.layout();
        let bytes = view.into_whole_storage().into_reinterpreted();
        Self {
            bytes: bytes.expect(ALWAYS_BYTES),
            layout,
            dtype: T::DTYPE,
        }
    }
}

impl<'a, T: Element> From<TensorViewMut<'a, T>> for DynViewMut<'a> {
    fn from(view: TensorViewMut<'a, T>) -> Self {
        let layout = *view.layout();
        let bytes = view.into_whole_storage().into_reinterpreted();
        Self {
            bytes: bytes.expect(ALWAYS_BYTES),
            layout,
            dtype: T::DTYPE,
        }
    }
}
