//! Tensors made of several others.

use crate::layout::shape_mismatch;
use crate::{DynView, Element, Result, Tensor, TensorRef, current, invalid, kernels};

/// Joins `parts` one after another along `axis`, into a new tensor on the device of the first part.
///
/// # Errors
/// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch) if the parts differ in any other axis.
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if there are no parts, or no such
/// axis.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{Tensor, concat};
///
/// let (left, right) = (Tensor::full([2, 1], 1u8)?, Tensor::full([2, 2], 2u8)?);
/// assert_eq!(concat(1, &[&left, &right])?.to_vec()?, [1, 2, 2, 1, 2, 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias("cat", "concatenate"))]
pub fn concat<T: Element>(axis: usize, parts: &[impl AsRef<TensorRef<T>>]) -> Result<Tensor<T>> {
    join(
        axis,
        &Vec::from_iter(parts.iter().map(|part| part.as_ref().as_dyn())),
    )
}

/// Joins `parts` along a new axis, which is inserted at position `axis`. The parts must all have
/// the same shape. It fails like [`concat`](fn@concat).
pub fn stack<T: Element>(axis: usize, parts: &[impl AsRef<TensorRef<T>>]) -> Result<Tensor<T>> {
    let mut raised = Vec::with_capacity(parts.len());
    for part in parts.iter().map(AsRef::as_ref) {
        parts[0]
            .as_ref()
            .layout()
            .ensure_same_shape(part.layout())?;
        raised.push(part.as_dyn().into_unsqueezed(axis)?);
    }
    join(axis, &raised)
}

/// The parts have elements of type `T`.
fn join<T: Element>(axis: usize, parts: &[DynView<'_>]) -> Result<Tensor<T>> {
    let shape = joined_shape(axis, parts)?;
    current::on_context(parts[0].context(), |stream| {
        let mut joined = Tensor::empty_on(stream, &shape)?;
        if !joined.is_empty() {
            // SAFETY: it was made for these parts.
            unsafe { kernels::join(stream, joined.as_dyn_mut(), axis, parts) }?;
        }
        Ok(joined)
    })
}

/// Checks that there are parts and that they fit together, and returns the shape of the whole.
pub(crate) fn joined_shape(axis: usize, parts: &[DynView<'_>]) -> Result<Vec<usize>> {
    let first = parts
        .first()
        .ok_or_else(|| invalid("there are no tensors to join"))?;
    first.layout.len_of(axis)?;
    let mut shape = first.shape().to_vec();
    let mut total = 0usize;
    for part in parts {
        shape[axis] = part.shape().get(axis).copied().unwrap_or(0);
        if shape != part.shape() {
            return Err(shape_mismatch(first.shape(), part.shape()));
        }
        total = total.saturating_add(shape[axis]);
    }
    shape[axis] = total;
    Ok(shape)
}
