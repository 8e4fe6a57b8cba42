//! The untyped tensors that borrow their memory.

use cuda_driver::{BufferView, BufferViewMut};

use crate::layout::Layout;
use crate::{DType, Element, Result, TensorView, TensorViewMut};

/// Borrowed elements of a type that is known at run time, for reading.
///
/// Every tensor gives one through `as_dyn`, so a function that takes it serves all element types.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{DynTensor, DynView, Result, Tensor};
///
/// fn last_row(matrix: DynView<'_>) -> Result<DynTensor> {
///     matrix.slice_axis(0, -1)?.contiguous()
/// }
///
/// let matrix = Tensor::from_host(&[1u8, 2, 3, 4], [2, 2])?;
/// assert_eq!(last_row(matrix.as_dyn())?.to_bytes()?, [3, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct DynView<'a> {
    pub(crate) bytes: BufferView<'a, u8>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

/// As [`DynView`], for reading and writing. It never names an element twice.
pub struct DynViewMut<'a> {
    /// The elements that the layout skips may belong to another view.
    pub(crate) bytes: BufferViewMut<'a, u8>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

for_readers! {
    /// An untyped view of all of it.
    #[inline]
    pub fn as_dyn(&self) -> DynView<'_> {
        DynView {
            bytes: self.bytes.view(),
            layout: self.layout,
            dtype: self.dtype,
        }
    }

    /// A typed view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) unless they are `T`.
    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        self.as_dyn().into_typed()
    }
}

for_writers! {
    /// As [`as_dyn`](Self::as_dyn), for writing.
    #[inline]
    pub fn as_dyn_mut(&mut self) -> DynViewMut<'_> {
        DynViewMut {
            bytes: self.bytes.view_mut(),
            layout: self.layout,
            dtype: self.dtype,
        }
    }

    /// As [`view`](Self::view), for writing.
    pub fn view_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>> {
        self.as_dyn_mut().into_typed()
    }
}

impl<'a> DynView<'a> {
    /// As [`view`](Self::view), and keeps the view's lifetime.
    pub fn into_typed<T: Element>(self) -> Result<TensorView<'a, T>> {
        self.dtype.ensure_is(T::DTYPE)?;
        let elements = self.bytes.into_reinterpreted()?;
        Ok(TensorView::assemble(elements, self.layout))
    }

    /// The same memory under `layout`, which must select from the view's.
    pub(crate) fn part(&self, layout: Layout) -> Self {
        Self {
            layout,
            ..self.clone()
        }
    }
}

impl<'a> DynViewMut<'a> {
    /// As [`view_mut`](Self::view_mut), and keeps the view's lifetime.
    pub fn into_typed<T: Element>(self) -> Result<TensorViewMut<'a, T>> {
        self.dtype.ensure_is(T::DTYPE)?;
        let elements = self.bytes.into_reinterpreted()?;
        Ok(TensorViewMut::assemble(elements, self.layout))
    }

    /// The same memory under `layout`.
    ///
    /// # Safety
    /// `layout` selects elements that the view has borrowed, and that no other view goes on using.
    pub(crate) unsafe fn part(&self, layout: Layout) -> Self {
        Self {
            // SAFETY: the caller's promise.
            bytes: unsafe { self.bytes.alias() },
            layout,
            dtype: self.dtype,
        }
    }
}

impl<'a> From<DynViewMut<'a>> for DynView<'a> {
    fn from(view: DynViewMut<'a>) -> Self {
        Self {
            bytes: view.bytes.into(),
            layout: view.layout,
            dtype: view.dtype,
        }
    }
}
