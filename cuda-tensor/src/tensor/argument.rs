//! Tensors as arguments of a launch.

use cuda_driver::{Argument, AsArgument};

use super::{Tensor, TensorRef, TensorView, TensorViewMut};
use crate::{Element, Result};

impl<T: Element> TensorRef<T> {
    /// The address of its first element, for a kernel that reads it and follows its
    /// [strides](Self::strides).
    ///
    /// A contiguous tensor is an argument as it is: by `&` to read and by `&mut` to write. Any other
    /// is refused there, since a kernel that knows no strides would use the wrong elements.
    pub fn strided_argument(&self) -> Argument<'_> {
        Argument::buffer(self.whole_storage()).with_byte_offset(self.offset() * size_of::<T>())
    }

    /// As [`strided_argument`](Self::strided_argument), for a kernel that also writes.
    pub fn strided_argument_mut(&mut self) -> Argument<'_> {
        let offset = self.offset() * size_of::<T>();
        Argument::buffer_mut(self.whole_storage_mut()).with_byte_offset(offset)
    }
}

macro_rules! arguments {
    ($method:ident: $($type:ty),*) => {$(
        impl<T: Element> AsArgument for $type {
            #[inline]
            fn as_argument(&mut self) -> Result<Argument<'_>> {
                self.layout().ensure_suits_any_kernel()?;
                Ok(self.$method())
            }
        }
    )*};
}

arguments!(strided_argument: &TensorRef<T>, &Tensor<T>, &TensorView<'_, T>, &TensorViewMut<'_, T>, TensorView<'_, T>);
arguments!(strided_argument_mut: &mut TensorRef<T>, &mut Tensor<T>, &mut TensorViewMut<'_, T>, TensorViewMut<'_, T>);
