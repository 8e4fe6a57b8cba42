//! Copies of listed positions along an axis.

use cuda_driver::MemoryKind;

use super::Indices;
use crate::kernels::{self, Positions};
use crate::layout::shape_mismatch;
use crate::{DynTensor, DynView, DynViewMut, Element, Error, Result, Tensor, TensorRef};

/// # Gathering and scattering
///
/// These methods copy listed positions along one axis. They work on any views, including those of
/// pinned memory, normally take one kernel launch, and can be captured. [`Indices`] says what a
/// list of positions can be, and what happens with a bad one.
impl<T: Element> TensorRef<T> {
    /// Returns a new row-major tensor of the positions that `from` lists along `axis`, in that
    /// order.
    ///
    /// # Errors
    /// Those of [`copy_indexed`](Self::copy_indexed).
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_tensor::Tensor;
    ///
    /// let embeddings = Tensor::from_host(&[0, 1, 10, 11, 20, 21], [3, 2])?;
    /// assert_eq!(embeddings.gather(0, &[2, 0])?.to_vec()?, [20, 21, 0, 1]);
    ///
    /// let tokens = Tensor::from_host(&[1i64, -1], [2])?;
    /// assert_eq!(embeddings.gather(0, &tokens)?.to_vec()?, [10, 11, 0, 0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias("index_select", "take", "select", "embedding"))]
    pub fn gather<'i>(&self, axis: usize, from: impl Into<Indices<'i>>) -> Result<Tensor<T>> {
        let from = from.into();
        let mut result = self.empty_beside(&gathered_shape(&self.as_dyn(), axis, &from)?)?;
        result.gather_from(axis, self, from)?;
        Ok(result)
    }

    /// Fills this tensor with the positions of `src` that `from` lists along `axis`. Its errors are
    /// those of [`copy_indexed`](Self::copy_indexed).
    pub fn gather_from<'i>(
        &mut self,
        axis: usize,
        src: &Self,
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        copy_indexed(
            axis,
            self.as_dyn_mut(),
            None,
            &src.as_dyn(),
            Some(&from.into()),
        )
    }

    /// Copies position `i` of `src` to position `to[i]` of this tensor along `axis`, for each `i`.
    /// The other positions are unchanged.
    ///
    /// # Errors
    /// Those of [`copy_indexed`](Self::copy_indexed).
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_tensor::Tensor;
    ///
    /// let mut cache = Tensor::<u8>::zeros([3, 2])?;
    /// let fresh = Tensor::from_host(&[1, 2, 3, 4], [2, 2])?;
    /// cache.scatter_from(0, &[2, 0], &fresh)?;
    /// assert_eq!(cache.to_vec()?, [3, 4, 0, 0, 1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias("scatter", "index_copy", "index_put"))]
    pub fn scatter_from<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        src: &Self,
    ) -> Result<()> {
        copy_indexed(
            axis,
            self.as_dyn_mut(),
            Some(&to.into()),
            &src.as_dyn(),
            None,
        )
    }

    /// Copies position `from[i]` of `src` to position `to[i]` of this tensor along `axis`, for each
    /// `i`. Use it to move pages between two caches, such as one on the device and one in pinned
    /// memory.
    ///
    /// # Errors
    /// Nothing is written in any of these cases:
    ///
    /// - [`Error::ShapeMismatch`] if the other axes differ.
    /// - [`Error::LengthMismatch`] if the two sides have different numbers of positions.
    /// - [`Error::InvalidArgument`] if there is no such axis, or for bad [`Indices`].
    /// - [`Error::Unreachable`] for another device's memory, unless peer access is enabled.
    #[doc(alias = "swap_blocks")]
    pub fn copy_indexed<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        src: &Self,
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        copy_indexed(
            axis,
            self.as_dyn_mut(),
            Some(&to.into()),
            &src.as_dyn(),
            Some(&from.into()),
        )
    }

    /// Copies position `from[i]` of this tensor to its position `to[i]` along `axis`, for each `i`.
    ///
    /// Every position is read before any is written. That needs a temporary, unless both lists are
    /// on the host and have no position in common. Its errors are those of
    /// [`copy_indexed`](Self::copy_indexed).
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let mut beams = cuda_tensor::Tensor::from_host(&[1u8, 2, 3], [3])?;
    /// beams.copy_indexed_within(0, &[0, 1], &[1, 0])?;
    /// assert_eq!(beams.to_vec()?, [2, 1, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "copy_blocks")]
    pub fn copy_indexed_within<'i>(
        &mut self,
        axis: usize,
        to: impl Into<Indices<'i>>,
        from: impl Into<Indices<'i>>,
    ) -> Result<()> {
        self.as_dyn_mut().copy_indexed_within(axis, to, from)
    }
}

/// The shape of the positions `from` of `src`.
pub(crate) fn gathered_shape(
    src: &DynView<'_>,
    axis: usize,
    from: &Indices<'_>,
) -> Result<Vec<usize>> {
    src.layout.len_of(axis)?;
    let mut shape = src.shape().to_vec();
    shape[axis] = from.len();
    Ok(shape)
}

/// A side without a list takes all its positions in order.
pub(crate) fn copy_indexed(
    axis: usize,
    dst: DynViewMut<'_>,
    to: Option<&Indices<'_>>,
    src: &DynView<'_>,
    from: Option<&Indices<'_>>,
) -> Result<()> {
    let count = check(axis, &dst.as_dyn(), to, src, from)?;
    // SAFETY: the sides were checked.
    unsafe {
        match src.bytes.aliases(&dst.bytes) {
            true => submit_through_temporary(axis, count, dst, to, src, from),
            false => submit(axis, count, dst, to, src, from),
        }
    }
}

pub(crate) fn copy_indexed_within(
    axis: usize,
    view: DynViewMut<'_>,
    to: &Indices<'_>,
    from: &Indices<'_>,
) -> Result<()> {
    let count = check(axis, &view.as_dyn(), Some(to), &view.as_dyn(), Some(from))?;
    // SAFETY: the sides were checked, and no launch writes a position that it reads through `src`.
    unsafe {
        let src = DynView::from(view.part(view.layout));
        match to.avoids(from, view.shape()[axis]) {
            true => submit(axis, count, view, Some(to), &src, Some(from)),
            false => submit_through_temporary(axis, count, view, Some(to), &src, Some(from)),
        }
    }
}

/// Gives the number of positions to copy.
fn check(
    axis: usize,
    dst: &DynView<'_>,
    to: Option<&Indices<'_>>,
    src: &DynView<'_>,
    from: Option<&Indices<'_>>,
) -> Result<usize> {
    src.dtype.ensure_is(dst.dtype)?;
    let dst_len = dst.layout.len_of(axis)?;
    let src_len = src.layout.len_of(axis)?;
    let (ours, theirs) = (dst.shape(), src.shape());
    if ours[..axis] != theirs[..axis] || ours[axis + 1..] != theirs[axis + 1..] {
        return Err(shape_mismatch(ours, theirs));
    }
    to.map_or(Ok(()), |to| to.check(dst_len, true))?;
    from.map_or(Ok(()), |from| from.check(src_len, false))?;
    match (
        to.map_or(dst_len, Indices::len),
        from.map_or(src_len, Indices::len),
    ) {
        (dst, src) if dst == src => Ok(dst),
        (dst, src) => Err(Error::LengthMismatch { src, dst }),
    }
}

/// # Safety
/// The sides pass [`check`], which gives `count`.
unsafe fn submit(
    axis: usize,
    count: usize,
    dst: DynViewMut<'_>,
    to: Option<&Indices<'_>>,
    src: &DynView<'_>,
    from: Option<&Indices<'_>>,
) -> Result<()> {
    // Every device reaches pinned memory, so the other side decides.
    let stream = match dst.bytes.kind() {
        MemoryKind::Pinned => src.stream()?,
        _ => dst.stream()?,
    };
    with_positions(to, |to| {
        // SAFETY: the caller's promise.
        with_positions(from, |from| unsafe {
            kernels::copy_indexed(&stream, axis, count, (dst, to), (src, from))
        })
    })
}

/// Reads every position before it writes any.
///
/// # Safety
/// As [`submit`].
unsafe fn submit_through_temporary(
    axis: usize,
    count: usize,
    dst: DynViewMut<'_>,
    to: Option<&Indices<'_>>,
    src: &DynView<'_>,
    from: Option<&Indices<'_>>,
) -> Result<()> {
    let mut shape = src.shape().to_vec();
    shape[axis] = count;
    let mut read = DynTensor::empty_on(&dst.stream()?, src.dtype, &shape)?;
    // SAFETY: the caller's promise, and the temporary has `count` positions.
    unsafe {
        submit(axis, count, read.as_dyn_mut(), None, src, from)?;
        submit(axis, count, dst, to, &read.as_dyn(), None)
    }
}

fn with_positions(
    list: Option<&Indices<'_>>,
    f: impl FnOnce(Positions<'_>) -> Result<()>,
) -> Result<()> {
    match list {
        Some(list) => list.with_positions(f),
        None => f(Positions::Counted),
    }
}
