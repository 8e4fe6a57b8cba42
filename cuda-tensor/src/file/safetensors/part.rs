//! A tensor of a checkpoint, or a slice of one, that has not been read yet.

use std::fmt;

use super::{Entry, LoadPlan};
use crate::file::input::Input;
use crate::layout::Layout;
use crate::{DType, DynTensor, Error, Result, Slice, invalid};

/// A selection from one tensor of a [`Checkpoint`](super::Checkpoint), and the type to load it as.
///
/// [`Checkpoint::part`](super::Checkpoint::part) selects the whole tensor. Each method here narrows
/// or converts the selection, as a view would. The file is read only by a [`LoadPlan`] or by
/// [`load`](Self::load). A bad axis, range or cast returns an [`Error::InvalidArgument`] that names
/// the tensor.
#[derive(Clone)]
pub struct Part<'a> {
    name: &'a str,
    pub(super) input: &'a Input,
    pub(super) entry: &'a Entry,
    /// In stored elements from the entry's offset on. Its axes are in the file's order.
    pub(super) layout: Layout,
    pub(super) stored: DType,
    dtype: DType,
}

impl<'a> Part<'a> {
    pub(super) fn whole(name: &'a str, entry: &'a Entry, input: &'a Input) -> Result<Self> {
        let (stored, shape) = entry.loaded_as();
        let layout = Layout::row_major(&shape, stored.size());
        Ok(Self {
            name,
            input,
            entry,
            layout: layout.map_err(|error| input.invalid(format!("tensor `{name}`: {error}")))?,
            stored,
            dtype: stored,
        })
    }

    /// The name of its tensor in the checkpoint.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The type that it loads as.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The shape that it loads as.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// Selects a range or a position along each axis, as
    /// [`TensorRef::slice`](crate::TensorRef::slice) does.
    pub fn slice(&self, slices: impl AsRef<[Slice]>) -> Result<Self> {
        self.with_layout(self.layout.slice(slices.as_ref()))
    }

    /// Selects a range or a position along one axis.
    pub fn slice_axis(&self, axis: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.with_layout(self.layout.slice_axis(axis, slice))
    }

    /// Divides `axis` into `count` consecutive slices and selects the one at `index`, as one rank
    /// of a tensor-parallel model needs. The slices' lengths differ by at most one, and the longer
    /// ones come first.
    pub fn shard(&self, axis: usize, index: usize, count: usize) -> Result<Self> {
        if index >= count {
            return Err(self.mistake(format!("there is no shard {index} among {count}")));
        }
        let len = self
            .layout
            .len_of(axis)
            .map_err(|error| self.named(error))?;
        let start = |index: usize| index * (len / count) + index.min(len % count);
        self.slice_axis(axis, start(index)..start(index + 1))
    }

    /// Gives the selection another shape with the same elements, as
    /// [`TensorRef::reshape`](crate::TensorRef::reshape) does. A later slice can then take the same
    /// range from each block of a fused weight.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.with_layout(self.layout.reshape(shape.as_ref(), self.stored.size()))
    }

    /// Converts the stored elements on the device, as [`TensorRef::cast`](crate::TensorRef::cast)
    /// does. It replaces an earlier cast. A tensor of an [unknown type](Entry::dtype) cannot be
    /// cast.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if self.entry.dtype().is_none() && dtype != self.stored {
            let unknown = self.entry.stored_type();
            return Err(self.mistake(format!("there is no cast from {unknown} to {dtype}")));
        }
        let possible = self.stored.ensure_casts_to(dtype);
        possible.map_err(|error| self.named(error))?;
        Ok(Self { dtype, ..*self })
    }

    /// Loads it onto the current device. For many parts, one [`LoadPlan`] is quicker.
    ///
    /// # Errors
    /// Those of [`LoadPlan::run`].
    pub fn load(&self) -> Result<DynTensor> {
        let mut tensor = DynTensor::empty(self.dtype, self.shape())?;
        let mut plan = LoadPlan::new();
        plan.add_into(&mut tensor, self.clone())?;
        plan.run()?;
        Ok(tensor)
    }

    fn with_layout(&self, layout: Result<Layout>) -> Result<Self> {
        let layout = layout.map_err(|error| self.named(error))?;
        Ok(Self { layout, ..*self })
    }

    fn named(&self, error: Error) -> Error {
        match error {
            Error::InvalidArgument { reason } => self.mistake(reason),
            other => self.mistake(other),
        }
    }

    pub(super) fn mistake(&self, reason: impl fmt::Display) -> Error {
        invalid(format!("tensor `{}`: {reason}", self.name))
    }
}

impl fmt::Debug for Part<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part")
            .field("name", &self.name)
            .field("dtype", &self.dtype)
            .field("shape", &self.shape())
            .finish()
    }
}
