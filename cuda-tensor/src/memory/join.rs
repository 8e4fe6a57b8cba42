//! Tensors made of several others.

use crate::layout::shape_mismatch;
use crate::{Element, Result, Tensor, TensorRef, invalid};

/// A new tensor of `parts`, one after another along `axis`, on the device of the first.
///
/// # Errors
/// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch) if they differ in any other axis;
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) without parts, or without that axis.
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
    let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
    let first = parts
        .first()
        .ok_or_else(|| invalid("there are no tensors to join"))?;
    first.layout().len_of(axis)?;
    let mut shape = first.shape().to_vec();
    let mut lens = Vec::with_capacity(parts.len());
    for part in &parts {
        shape[axis] = part.shape().get(axis).copied().unwrap_or(0);
        if shape != part.shape() {
            return Err(shape_mismatch(first.shape(), part.shape()));
        }
        lens.push(shape[axis]);
    }
    shape[axis] = lens.iter().fold(0, |sum, &len| sum.saturating_add(len));

    let mut joined = first.empty_beside(&shape)?;
    for (mut place, part) in joined.split_mut(axis, lens)?.into_iter().zip(parts) {
        place.copy_from(part)?;
    }
    Ok(joined)
}

/// As [`concat`](fn@concat), along a new axis at this position. The parts must have one shape.
pub fn stack<T: Element>(axis: usize, parts: &[impl AsRef<TensorRef<T>>]) -> Result<Tensor<T>> {
    let raised = parts.iter().map(|part| {
        let part = part.as_ref();
        parts[0]
            .as_ref()
            .layout()
            .ensure_same_shape(part.layout())?;
        part.unsqueeze(axis)
    });
    concat(axis, &raised.collect::<Result<Vec<_>>>()?)
}
