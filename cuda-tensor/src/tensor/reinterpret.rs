//! The same bytes as elements of another type.

use std::ops::Range;

use cuda_driver::BufferRef;

use crate::dynamic::element_count;
use crate::layout::Layout;
use crate::{DType, Element, Recoverable, Result, TensorRef, TensorView, TensorViewMut, invalid};
use crate::{DynTensor, DynView, DynViewMut};

/// # Viewing the bytes as another type
impl<T: Element> TensorRef<T> {
    /// A view of the same bytes as elements of `U`. Where the two sizes differ, the length of the
    /// last axis changes to match.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let words = cuda_tensor::Tensor::from_host(&[0x0201u16, 0x0403], [2, 1])?;
    /// let bytes = words.reinterpret::<u8>()?;
    /// assert_eq!((bytes.shape(), bytes.to_vec()?), (&[2, 2][..], vec![1, 2, 3, 4]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the sizes differ, unless the
    /// last axis has no gaps and each row is a whole number of aligned `U`.
    #[doc(alias("bitcast", "view_as"))]
    pub fn reinterpret<U: Element>(&self) -> Result<TensorView<'_, U>> {
        self.as_dyn().into_reinterpreted(U::DTYPE)?.into_typed()
    }

    /// A mutable view of the same bytes as elements of `U`, under the rules of
    /// [`reinterpret`](Self::reinterpret).
    pub fn reinterpret_mut<U: Element>(&mut self) -> Result<TensorViewMut<'_, U>> {
        self.as_dyn_mut().into_reinterpreted(U::DTYPE)?.into_typed()
    }
}

for_writers! {
    "Viewing the bytes as another type"

    /// A view of the same bytes as elements of `dtype`, under the rules of
    /// [`TensorRef::reinterpret`].
    pub fn reinterpret(&self, dtype: DType) -> Result<DynView<'_>> {
        self.as_dyn().into_reinterpreted(dtype)
    }

    /// A mutable view of the same bytes as elements of `dtype`, under the rules of
    /// [`TensorRef::reinterpret`].
    pub fn reinterpret_mut(&mut self, dtype: DType) -> Result<DynViewMut<'_>> {
        self.as_dyn_mut().into_reinterpreted(dtype)
    }
}

/// # Viewing the bytes as another type
impl DynView<'_> {
    /// A view of the same bytes as elements of `dtype`, under the rules of
    /// [`TensorRef::reinterpret`]. The result may outlive this view.
    pub fn reinterpret(&self, dtype: DType) -> Result<Self> {
        self.clone().into_reinterpreted(dtype)
    }
}

macro_rules! by_value {
    ($($type:ty),*) => {$(
        /// # Changing the type by value
        impl $type {
            /// Turns the view into one of the same bytes as elements of `dtype`, under the rules of
            /// [`TensorRef::reinterpret`].
            pub fn into_reinterpreted(self, dtype: DType) -> Result<Self> {
                let (range, layout) = regroup(&self.bytes, &self.layout, self.dtype, dtype)?;
                let bytes = self.bytes.into_slice(range)?;
                Ok(Self { bytes, layout, dtype })
            }
        }
    )*};
}

by_value!(DynView<'_>, DynViewMut<'_>);

/// # Changing the type by value
impl DynTensor {
    /// Turns the tensor into one of the same bytes as elements of `dtype`, under the rules of
    /// [`TensorRef::reinterpret`]. The whole [storage](Self::storage) must also be a whole number
    /// of the new elements. An error hands the tensor back.
    pub fn into_reinterpreted(self, dtype: DType) -> Result<Self, Recoverable<Self>> {
        let regrouped = regroup(&self.bytes, &self.layout, self.dtype, dtype);
        let layout = regrouped.and_then(|(range, layout)| match range == (0..self.bytes.len()) {
            true => Ok(layout),
            false => Err(invalid(format!(
                "the tensor's storage does not consist of {dtype} elements; reinterpret a view"
            ))),
        });
        match layout {
            Ok(layout) => Ok(Self {
                layout,
                dtype,
                ..self
            }),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }
}

/// The part of `bytes` that is a whole number of the new elements, and their layout within it.
fn regroup(
    bytes: &BufferRef<u8>,
    layout: &Layout,
    from: DType,
    to: DType,
) -> Result<(Range<usize>, Layout)> {
    let size = to.size();
    let first = layout.offset() * from.size();
    let start = first % size;
    let range = start..bytes.len() - (bytes.len() - start) % size;
    let count = element_count(&bytes.slice(range.clone())?, to)?;

    let mut shape = layout.shape().to_vec();
    let mut strides = layout.strides().to_vec();
    if size != from.size() {
        let refusal = |cause: &str| {
            invalid(format!(
                "{from} elements of shape {:?} with strides {:?} cannot be viewed as {to}: {cause}",
                layout.shape(),
                layout.strides()
            ))
        };
        let last = layout.rank().checked_sub(1);
        let last = last.ok_or_else(|| refusal("there is no last axis to resize"))?;
        let is_stepped = |axis: usize| layout.shape()[axis] > 1 && layout.len() > 0;
        if is_stepped(last) && strides[last] != 1 {
            return Err(refusal("the last axis has gaps"));
        }
        let row_bytes = shape[last] * from.size();
        if !row_bytes.is_multiple_of(size) {
            return Err(refusal("a row is no whole number of them"));
        }
        shape[last] = row_bytes / size;
        strides[last] = 1;
        for axis in (0..last).filter(|&axis| is_stepped(axis)) {
            let step = strides[axis] * from.size() as isize;
            if step % size as isize != 0 {
                return Err(refusal("the rows are no whole number of them apart"));
            }
            strides[axis] = step / size as isize;
        }
    }
    let layout = Layout::strided(&shape, &strides, first / size, size, count)?;
    Ok((range, layout))
}
