//! Several untyped views that share a tensor out along one axis.

use super::{DynView, DynViewMut};
use crate::Result;
use crate::layout::Layout;

for_writers! {
    "Splitting into views"

    /// Splits the tensor along `axis` into views of the positions before `index` and from `index`
    /// on.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(DynView<'_>, DynView<'_>)> {
        self.as_dyn().split_at(axis, index)
    }

    /// Splits the tensor along `axis` into views of these lengths, which must add up to the axis's
    /// length.
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<DynView<'_>>> {
        self.as_dyn().split(axis, lens)
    }

    /// Splits the tensor along `axis` into `count` views of nearly equal length. See
    /// [`TensorRef::chunk`](crate::TensorRef::chunk).
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<DynView<'_>>> {
        self.as_dyn().chunk(axis, count)
    }

    /// Splits the tensor along `axis` into mutable views of the positions before `index` and from
    /// `index` on.
    pub fn split_at_mut(
        &mut self,
        axis: usize,
        index: usize,
    ) -> Result<(DynViewMut<'_>, DynViewMut<'_>)> {
        self.as_dyn_mut().into_split_at(axis, index)
    }

    /// Splits the tensor along `axis` into mutable views of these lengths.
    pub fn split_mut(
        &mut self,
        axis: usize,
        lens: impl AsRef<[usize]>,
    ) -> Result<Vec<DynViewMut<'_>>> {
        self.as_dyn_mut().into_split(axis, lens)
    }

    /// Splits the tensor along `axis` into `count` mutable views of nearly equal length.
    pub fn chunk_mut(&mut self, axis: usize, count: usize) -> Result<Vec<DynViewMut<'_>>> {
        self.as_dyn_mut().into_chunk(axis, count)
    }
}

/// # Splitting into views
/// The parts borrow the original tensor, so they may outlive this view.
impl DynView<'_> {
    /// Splits the view along `axis` into the positions before `index` and from `index` on.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout.split_at(axis, index)?;
        Ok((self.part(head), self.part(tail)))
    }

    /// Splits the view along `axis` into parts of these lengths, which must add up to the axis's
    /// length.
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout.split(axis, lens.as_ref())?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }

    /// Splits the view along `axis` into `count` parts of nearly equal length. See
    /// [`TensorRef::chunk`](crate::TensorRef::chunk).
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout.chunk(axis, count)?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }
}

/// # Splitting by value
impl DynViewMut<'_> {
    /// Turns the view into two, of the positions before `index` along `axis` and from `index` on.
    pub fn into_split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout.split_at(axis, index)?;
        // SAFETY: the parts are disjoint ranges along one axis of a view that ends here.
        Ok(unsafe { (self.part(head), self.part(tail)) })
    }

    /// Turns the view into parts of these lengths along `axis`.
    pub fn into_split(self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout.split(axis, lens.as_ref())?;
        Ok(self.into_disjoint(parts))
    }

    /// Turns the view into `count` parts of nearly equal length along `axis`.
    pub fn into_chunk(self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout.chunk(axis, count)?;
        Ok(self.into_disjoint(parts))
    }

    fn into_disjoint(self, parts: Vec<Layout>) -> Vec<Self> {
        // SAFETY: the parts are disjoint ranges along one axis of a view that ends here.
        let part = |layout| unsafe { self.part(layout) };
        parts.into_iter().map(part).collect()
    }
}
