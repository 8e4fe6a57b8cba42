//! Several views that share a tensor out along one axis.

use super::{TensorRef, TensorView, TensorViewMut};
use crate::layout::Layout;
use crate::{Element, Result};

impl<T: Element> TensorRef<T> {
    /// Views of what lies before `index` along `axis`, and from it on.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) beyond the axis's end.
    pub fn split_at(
        &self,
        axis: usize,
        index: usize,
    ) -> Result<(TensorView<'_, T>, TensorView<'_, T>)> {
        self.view().split_at(axis, index)
    }

    /// Consecutive views of these lengths along `axis`, which must add up to its own.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let qkv = cuda_tensor::Tensor::<f32>::empty([16, 96])?;
    /// let parts = qkv.split(1, [64, 16, 16])?;
    /// assert_eq!((parts[1].shape(), parts[1].offset()), (&[16, 16][..], 64));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<TensorView<'_, T>>> {
        self.view().split(axis, lens)
    }

    /// `count` consecutive views along `axis`, whose lengths differ by at most one, the longer
    /// first. An axis that is shorter than `count` gives one for each position.
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<TensorView<'_, T>>> {
        self.view().chunk(axis, count)
    }

    /// As [`split_at`](Self::split_at), for writing. Streams are ordered by whole allocations, so
    /// work on the two parts does not overlap. For that, see [`Tensor::split_off`](crate::Tensor::split_off).
    pub fn split_at_mut(
        &mut self,
        axis: usize,
        index: usize,
    ) -> Result<(TensorViewMut<'_, T>, TensorViewMut<'_, T>)> {
        self.view_mut().into_split_at(axis, index)
    }

    /// As [`split`](Self::split), for writing.
    pub fn split_mut(
        &mut self,
        axis: usize,
        lens: impl AsRef<[usize]>,
    ) -> Result<Vec<TensorViewMut<'_, T>>> {
        self.view_mut().into_split(axis, lens)
    }

    /// As [`chunk`](Self::chunk), for writing.
    pub fn chunk_mut(&mut self, axis: usize, count: usize) -> Result<Vec<TensorViewMut<'_, T>>> {
        self.view_mut().into_chunk(axis, count)
    }
}

impl<T: Element> TensorView<'_, T> {
    /// As [`TensorRef::split_at`], and keeps the view's lifetime.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout().split_at(axis, index)?;
        Ok((self.part(head), self.part(tail)))
    }

    /// As [`TensorRef::split`], and keeps the view's lifetime.
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout().split(axis, lens.as_ref())?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }

    /// As [`TensorRef::chunk`], and keeps the view's lifetime.
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout().chunk(axis, count)?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// As [`TensorRef::split_at_mut`], by value.
    pub fn into_split_at(mut self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let tail;
        (self.parts.layout, tail) = self.layout().split_at(axis, index)?;
        // SAFETY: the view has just given these elements up.
        let tail = unsafe { self.part(tail) };
        Ok((self, tail))
    }

    /// As [`TensorRef::split_mut`], by value.
    pub fn into_split(self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout().split(axis, lens.as_ref())?;
        Ok(self.into_disjoint(parts))
    }

    /// As [`TensorRef::chunk_mut`], by value.
    pub fn into_chunk(self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout().chunk(axis, count)?;
        Ok(self.into_disjoint(parts))
    }

    fn into_disjoint(self, parts: Vec<Layout>) -> Vec<Self> {
        // SAFETY: the parts are disjoint ranges along one axis of a view that ends here.
        parts
            .into_iter()
            .map(|part| unsafe { self.part(part) })
            .collect()
    }
}
