//! Gathers and scatters of untyped tensors.

use super::DynTensor;
use crate::memory::{copy_indexed, copy_indexed_within, gathered_shape};
use crate::{AnyTensor, Indices, Result};

for_readers! {
    "Gathering"

    /// Returns a new tensor of the positions that `from` lists along `axis`. See
    /// [`TensorRef::gather`](crate::TensorRef::gather).
    pub fn gather<'i>(&self, axis: usize, from: impl Into<Indices<'i>>) -> Result<DynTensor> {
        let from = from.into();
        let shape = gathered_shape(&self.as_dyn(), axis, &from)?;
        let mut result = DynTensor::empty_on(&self.stream()?, self.dtype, &shape)?;
        result.gather_from(axis, self, from)?;
        Ok(result)
    }
}

for_writers! {
    "Gathering and scattering into it"

    /// Fills this tensor with the positions of `src` that `from` lists along `axis`. Its errors are
    /// those of [`copy_indexed`](Self::copy_indexed).
    pub fn gather_from<'i>(
        &mut self,
        axis: usize,
        src: &(impl AnyTensor + ?Sized),
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        copy_indexed(axis, self.as_dyn_mut(), None, &src.as_dyn(), Some(&from.into()))
    }

    /// Copies position `i` of `src` to position `to[i]` of this tensor along `axis`, for each `i`.
    /// Its errors are those of [`copy_indexed`](Self::copy_indexed).
    pub fn scatter_from<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        src: &(impl AnyTensor + ?Sized),
    ) -> Result<()> {
        copy_indexed(axis, self.as_dyn_mut(), Some(&to.into()), &src.as_dyn(), None)
    }

    /// Copies position `from[i]` of `src` to position `to[i]` of this tensor along `axis`, for each
    /// `i`.
    ///
    /// # Errors
    /// Those of [`TensorRef::copy_indexed`](crate::TensorRef::copy_indexed), and
    /// [`Error::TypeMismatch`](crate::Error::TypeMismatch) if the element types differ. Nothing is
    /// written then.
    pub fn copy_indexed<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        src: &(impl AnyTensor + ?Sized),
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        let (to, from) = (to.into(), from.into());
        copy_indexed(axis, self.as_dyn_mut(), Some(&to), &src.as_dyn(), Some(&from))
    }

    /// Copies position `from[i]` of this tensor to its position `to[i]` along `axis`, for each `i`.
    /// See [`TensorRef::copy_indexed_within`](crate::TensorRef::copy_indexed_within).
    pub fn copy_indexed_within<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        copy_indexed_within(axis, self.as_dyn_mut(), &to.into(), &from.into())
    }
}
