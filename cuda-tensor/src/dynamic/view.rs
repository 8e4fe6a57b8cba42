//! The untyped tensors that borrow their memory.

use cuda_driver::{BufferView, BufferViewMut};

use crate::layout::Layout;
use crate::{DType, Element, Result, TensorView, TensorViewMut};

/// A read-only view of a tensor whose element type is a run-time value.
///
/// Every tensor and view, typed or not, makes one with `as_dyn`. So a function that takes a
/// `DynView` works for all element types. It has the same views, copies and casts as
/// [`TensorRef`](crate::TensorRef).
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

/// A mutable view of a tensor whose element type is a run-time value, from `as_dyn_mut`.
///
/// It has the reading methods of [`DynView`], and can also be filled and copied into. No two of its
/// positions refer to the same element.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{DType, DynTensor, DynViewMut, Result};
///
/// fn set_first_row(mut matrix: DynViewMut<'_>) -> Result<()> {
///     matrix.index_axis_mut(0, 0)?.fill(1.0f32) // converted to the matrix's type
/// }
///
/// let mut matrix = DynTensor::zeros(DType::U8, [2, 2])?;
/// set_first_row(matrix.as_dyn_mut())?;
/// assert_eq!(matrix.to_bytes()?, [1, 1, 0, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DynViewMut<'a> {
    /// The elements that the layout skips may belong to another view.
    pub(crate) bytes: BufferViewMut<'a, u8>,
    pub(crate) layout: Layout,
    pub(crate) dtype: DType,
}

for_readers! {
    "Typed and untyped views"

    /// An untyped view of the whole tensor.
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
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) unless the elements are `T`.
    pub fn view<T: Element>(&self) -> Result<TensorView<'_, T>> {
        self.as_dyn().into_typed()
    }
}

for_writers! {
    "Typed and untyped mutable views"

    /// An untyped mutable view of the whole tensor.
    #[inline]
    pub fn as_dyn_mut(&mut self) -> DynViewMut<'_> {
        DynViewMut {
            bytes: self.bytes.view_mut(),
            layout: self.layout,
            dtype: self.dtype,
        }
    }

    /// A typed mutable view of its elements.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) unless the elements are `T`.
    pub fn view_mut<T: Element>(&mut self) -> Result<TensorViewMut<'_, T>> {
        self.as_dyn_mut().into_typed()
    }
}

/// # Converting to a typed view
impl<'a> DynView<'a> {
    /// Turns it into a typed view that borrows the original tensor. It fails like
    /// [`view`](Self::view).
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

/// # Converting to a typed view
impl<'a> DynViewMut<'a> {
    /// Turns it into a typed mutable view that borrows the original tensor. It fails like
    /// [`view_mut`](Self::view_mut).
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
