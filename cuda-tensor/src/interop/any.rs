//! Tensors of any element type, for code that only moves their bytes.

use cuda_driver::BufferView;

use crate::layout::Layout;
use crate::{DType, DynTensor, Element, Result, Tensor, TensorRef, TensorView, TensorViewMut};

/// A [`Tensor`], a view or a [`DynTensor`], of any element type. It cannot be implemented elsewhere.
///
/// Functions that save take it. To list several types together, use `&dyn AnyTensor`.
pub trait AnyTensor {
    #[doc(hidden)]
    fn untyped(&self) -> Result<Untyped<'_>>;
}

/// Users cannot name it, which seals the trait.
#[allow(missing_debug_implementations)]
pub struct Untyped<'a> {
    pub(crate) dtype: DType,
    pub(crate) storage: BufferView<'a, u8>,
    pub(crate) layout: Layout,
}

impl Untyped<'_> {
    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(crate) fn bytes(&self) -> usize {
        self.layout.len() * self.dtype.size()
    }

    /// Calls `f` with the tensor's stream and its row-major bytes, copied if they are not so.
    #[cfg(any(feature = "npy", feature = "safetensors"))]
    pub(crate) fn with_row_major<R>(
        &self,
        f: impl FnOnce(&cuda_driver::Stream, &cuda_driver::BufferRef<u8>) -> Result<R>,
    ) -> Result<R> {
        let is_strided = self.layout.contiguous_range().is_none();
        let copy = is_strided.then(|| self.try_clone()).transpose()?;
        let bytes = match (&copy, self.layout.offset() * self.dtype.size()) {
            (Some(copy), _) => copy.storage().view(),
            (None, start) => self.storage.slice(start..start + self.bytes())?,
        };
        crate::current::on_context(bytes.context(), |stream| f(stream, &bytes))
    }

    /// A new row-major tensor with the same elements.
    pub(crate) fn try_clone(&self) -> Result<DynTensor> {
        let bits = match self.dtype.size() {
            1 => self.clone_as::<u8>(),
            2 => self.clone_as::<u16>(),
            4 => self.clone_as::<u32>(),
            _ => self.clone_as::<u64>(),
        }?;
        let layout = Layout::row_major(self.layout.shape(), self.dtype.size())?;
        let (shape, strides) = (layout.shape(), layout.strides());
        Ok(DynTensor::from_strided_buffer(
            self.dtype,
            bits.into_buffer(),
            shape,
            strides,
            0,
        )?)
    }

    fn clone_as<Bits: Element>(&self) -> Result<DynTensor> {
        let view = TensorView::<Bits>::assemble(self.storage.reinterpret()?, self.layout);
        Ok(view.try_clone()?.into())
    }
}

impl<T: Element> AnyTensor for TensorRef<T> {
    fn untyped(&self) -> Result<Untyped<'_>> {
        Ok(Untyped {
            dtype: T::DTYPE,
            storage: self.whole_storage().reinterpret()?,
            layout: *self.layout(),
        })
    }
}

macro_rules! through_deref {
    ($($type:ty),*) => {$(
        impl<T: Element> AnyTensor for $type {
            fn untyped(&self) -> Result<Untyped<'_>> {
                TensorRef::untyped(self)
            }
        }
    )*};
}

through_deref!(Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>);

impl AnyTensor for DynTensor {
    fn untyped(&self) -> Result<Untyped<'_>> {
        let (dtype, storage) = (self.dtype(), self.storage().view());
        let (size, len) = (dtype.size(), storage.len() / dtype.size());
        let layout = Layout::strided(self.shape(), self.strides(), self.offset(), size, len)?;
        Ok(Untyped {
            dtype,
            storage,
            layout,
        })
    }
}
