//! Untyped tensors made of several others.

use super::{DynTensor, DynView};
use crate::memory::joined_shape;
use crate::{AnyTensor, Result, kernels};

/// # Joining
impl DynTensor {
    /// Joins `parts` one after another along `axis`, as [`concat`](fn@crate::concat) does.
    ///
    /// # Errors
    /// Also [`Error::TypeMismatch`](crate::Error::TypeMismatch) if their types differ.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_tensor::{DType, DynTensor};
    ///
    /// let gate = DynTensor::zeros(DType::BF16, [8, 4])?;
    /// let up = DynTensor::zeros(DType::BF16, [8, 4])?;
    /// assert_eq!(DynTensor::concat(0, [&gate, &up])?.shape(), [16, 4]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn concat<'a, T: AnyTensor + ?Sized + 'a>(
        axis: usize,
        parts: impl IntoIterator<Item = &'a T>,
    ) -> Result<Self> {
        join(axis, &Vec::from_iter(parts.into_iter().map(T::as_dyn)))
    }

    /// Joins `parts` along a new axis, as [`stack`](crate::stack) does. It fails like
    /// [`concat`](Self::concat).
    pub fn stack<'a, T: AnyTensor + ?Sized + 'a>(
        axis: usize,
        parts: impl IntoIterator<Item = &'a T>,
    ) -> Result<Self> {
        let parts = Vec::from_iter(parts.into_iter().map(T::as_dyn));
        let mut raised = Vec::with_capacity(parts.len());
        for part in &parts {
            parts[0].layout.ensure_same_shape(&part.layout)?;
            raised.push(part.unsqueeze(axis)?);
        }
        join(axis, &raised)
    }
}

fn join(axis: usize, parts: &[DynView<'_>]) -> Result<DynTensor> {
    let shape = joined_shape(axis, parts)?;
    let dtype = parts[0].dtype;
    for part in parts {
        part.dtype.ensure_is(dtype)?;
    }
    let stream = parts[0].stream()?;
    let mut joined = DynTensor::empty_on(&stream, dtype, &shape)?;
    if !joined.is_empty() {
        // SAFETY: it was made for these parts, and has their type.
        unsafe { kernels::join(&stream, joined.as_dyn_mut(), axis, parts) }?;
    }
    Ok(joined)
}
