//! Several views that share a tensor out along one axis.

use super::{TensorRef, TensorView, TensorViewMut};
use crate::layout::Layout;
use crate::{Element, Result};

/// # Splitting into views
impl<T: Element> TensorRef<T> {
    /// Splits the tensor along `axis` into views of the positions before `index` and from `index`
    /// on.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if `index` is beyond the axis's
    /// end.
    pub fn split_at(
        &self,
        axis: usize,
        index: usize,
    ) -> Result<(TensorView<'_, T>, TensorView<'_, T>)> {
        self.view().split_at(axis, index)
    }

    /// Splits the tensor along `axis` into views of these lengths, which must add up to the axis's
    /// length.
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

    /// Splits the tensor along `axis` into `count` views whose lengths differ by at most one. The
    /// longer ones come first. If the axis is shorter than `count`, there is one view for each
    /// position.
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<TensorView<'_, T>>> {
        self.view().chunk(axis, count)
    }

    /// Splits the tensor along `axis` into mutable views of the positions before `index` and from
    /// `index` on.
    ///
    /// Streams are ordered by whole allocations, so work on the two views does not run at the same
    /// time. If it should, use [`Tensor::split_off`](crate::Tensor::split_off).
    pub fn split_at_mut(
        &mut self,
        axis: usize,
        index: usize,
    ) -> Result<(TensorViewMut<'_, T>, TensorViewMut<'_, T>)> {
        self.view_mut().into_split_at(axis, index)
    }

    /// Splits the tensor along `axis` into mutable views of these lengths, which must add up to the
    /// axis's length.
    pub fn split_mut(
        &mut self,
        axis: usize,
        lens: impl AsRef<[usize]>,
    ) -> Result<Vec<TensorViewMut<'_, T>>> {
        self.view_mut().into_split(axis, lens)
    }

    /// Splits the tensor along `axis` into `count` mutable views, with the lengths that
    /// [`chunk`](Self::chunk) gives.
    pub fn chunk_mut(&mut self, axis: usize, count: usize) -> Result<Vec<TensorViewMut<'_, T>>> {
        self.view_mut().into_chunk(axis, count)
    }
}

/// # Splitting into views
/// The parts borrow the original tensor, so they may outlive this view.
impl<T: Element> TensorView<'_, T> {
    /// Splits the view along `axis` into the positions before `index` and from `index` on.
    pub fn split_at(&self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let (head, tail) = self.layout().split_at(axis, index)?;
        Ok((self.part(head), self.part(tail)))
    }

    /// Splits the view along `axis` into parts of these lengths, which must add up to the axis's
    /// length.
    pub fn split(&self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout().split(axis, lens.as_ref())?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }

    /// Splits the view along `axis` into `count` parts, with the lengths that [`TensorRef::chunk`]
    /// gives.
    pub fn chunk(&self, axis: usize, count: usize) -> Result<Vec<Self>> {
        let parts = self.layout().chunk(axis, count)?;
        Ok(parts.into_iter().map(|part| self.part(part)).collect())
    }
}

/// # Splitting by value
impl<T: Element> TensorViewMut<'_, T> {
    /// Turns the view into two, of the positions before `index` along `axis` and from `index` on.
    pub fn into_split_at(mut self, axis: usize, index: usize) -> Result<(Self, Self)> {
        let tail;
        (self.parts.layout, tail) = self.layout().split_at(axis, index)?;
        // SAFETY: the view has just given these elements up.
        let tail = unsafe { self.part(tail) };
        Ok((self, tail))
    }

    /// Turns the view into parts of these lengths along `axis`.
    pub fn into_split(self, axis: usize, lens: impl AsRef<[usize]>) -> Result<Vec<Self>> {
        let parts = self.layout().split(axis, lens.as_ref())?;
        Ok(self.into_disjoint(parts))
    }

    /// Turns the view into `count` parts along `axis`, with the lengths that [`TensorRef::chunk`]
    /// gives.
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
