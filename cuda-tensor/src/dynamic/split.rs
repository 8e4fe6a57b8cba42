//! Several untyped views that share a tensor out along one axis.

use super::{DynView, DynViewMut};
use crate::Result;
use crate::layout::Layout;

for_writers! {
    /// As [`TensorRef::split_at`](crate::TensorRef::split_at).
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(DynView<'_>, DynView<'_>)> {
        self.as_dyn().split_at(axis, index)
    }

    /// As [`TensorRef::split`](crate::TensorRef::split).
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<DynView<'_>>> {
        self.as_dyn().split(axis, lens)
    }

    /// As [`TensorRef::chunk`](crate::TensorRef::chunk).
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<DynView<'_>>> {
        self.as_dyn().chunk(axis, count)
    }

    /// As [`split_at`](Self::split_at), for writing.
    pub fn split_at_mut(
        &mut self,
        axis: usize,
        index: usize,
    ) -> Result<(DynViewMut<'_>, DynViewMut<'_>)> {
        self.as_dyn_mut().into_split_at(axis, index)
    }

    /// As [`split`](Self::split), for writing.
    pub fn split_mut(
        &mut self,
        axis: usize,
        lens: impl AsRef<[usize]>,
    ) -> Result<Vec<DynViewMut<'_>>> {
        self.as_dyn_mut().into_split(axis, lens)
    }

    /// As [`chunk`](Self::chunk), for writing.
    pub fn chunk_mut(&mut self, axis: usize, count: usize) -> Result<Vec<DynViewMut<'_>>> {
        self.as_dyn_mut().into_chunk(axis, count)
    }
}

impl DynView<'_> {
    /// As [`TensorRef::split_at`](crate::TensorRef::split_at), and keeps the view's lifetime.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout.split_at(axis, index)?;
        Ok((self.part(head), self.part(tail)))
    }

    /// As [`TensorRef::split`](crate::TensorRef::split), and keeps the view's lifetime.
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout.split(axis, lens.as_ref())?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }

    /// As [`TensorRef::chunk`](crate::TensorRef::chunk), and keeps the view's lifetime.
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout.chunk(axis, count)?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }
}

impl DynViewMut<'_> {
    /// As [`split_at_mut`](Self::split_at_mut), by value.
    pub fn into_split_at(self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout.split_at(axis, index)?;
        // SAFETY: the parts are disjoint ranges along one axis of a view that ends here.
        Ok(unsafe { (self.part(head), self.part(tail)) })
    }

    /// As [`split_mut`](Self::split_mut), by value.
    pub fn into_split(self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout.split(axis, lens.as_ref())?;
        Ok(self.into_disjoint(parts))
    }

    /// As [`chunk_mut`](Self::chunk_mut), by value.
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
