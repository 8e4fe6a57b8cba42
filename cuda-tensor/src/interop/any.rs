//! Tensors of any element type, for code that only moves their bytes.

use cuda_driver::BufferView;

use crate::layout::Layout;
use crate::{DType, DynTensor, Element, Result, Tensor, TensorRef, TensorView, TensorViewMut};

/// A [`Tensor`], a view or a [`DynTensor`], of any element type. It cannot be implemented elsewhere.
///
/// Functions that save or export take it. To list several types together, use `&dyn AnyTensor`.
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

#[cfg(any(feature = "npy", feature = "safetensors"))]
impl Untyped<'_> {
    pub(crate) fn bytes(&self) -> usize {
        self.layout.len() * self.dtype.size()
    }

    /// Calls `f` with the tensor's stream and its row-major bytes, copied if they are not so.
    pub(crate) fn with_row_major<R>(
        &self,
        f: impl FnOnce(&cuda_driver::Stream, &cuda_driver::BufferRef<u8>) -> Result<R>,
    ) -> Result<R> {
        let (size, copy) = (self.dtype.size(), self.row_major_copy()?);
        let bytes = match (&copy, self.layout.offset() * size) {
            (Some(copy), _) => copy.storage().view(),
            (None, start) => self.storage.slice(start..start + self.bytes())?,
        };
        crate::current::on_context(bytes.context(), |stream| f(stream, &bytes))
    }

    fn row_major_copy(&self) -> Result<Option<DynTensor>> {
        if self.layout.contiguous_range().is_some() {
            return Ok(None);
        }
        let copy = match self.dtype.size() {
            1 => self.copy_as::<u8>(),
            2 => self.copy_as::<u16>(),
            4 => self.copy_as::<u32>(),
            _ => self.copy_as::<u64>(),
        };
        copy.map(Some)
    }

    fn copy_as<Bits: Element>(&self) -> Result<DynTensor> {
        let view = TensorView::<Bits>::assemble(self.storage.reinterpret()?, self.layout);
        Ok(view.try_clone()?.into())
    }
}

impl<T: Element> AnyTensor for TensorRef<T> {
    fn untyped(&self) -> Result<Untyped<'_>> {
        Ok(Untyped {
            dtype: T::DTYPE,
            storage: self.storage().reinterpret()?,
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
