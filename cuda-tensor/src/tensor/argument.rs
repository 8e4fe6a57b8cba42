//! Tensors as arguments of a launch.

use cuda_driver::{Argument, AsArgument};

use super::{Tensor, TensorRef, TensorView, TensorViewMut};
use crate::{Element, Result};

/// # Passing a strided tensor to a kernel as an address
impl<T: Element> TensorRef<T> {
    /// The address of the first element as an argument, for a kernel that reads the tensor and gets
    /// its [strides](Self::strides) in some other way.
    ///
    /// A contiguous tensor does not need this: pass `&tensor` to read it or `&mut tensor` to write
    /// it. A launch refuses any other tensor in that form, because a kernel that ignores the
    /// strides would use the wrong elements.
    pub fn strided_argument(&self) -> Argument<'_> {
        Argument::buffer(self.whole_storage()).with_byte_offset(self.offset() * size_of::<T>())
    }

    /// The address of the first element as an argument, for a kernel that may write the tensor and
    /// gets its [strides](Self::strides) in some other way.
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
