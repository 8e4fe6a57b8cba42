//! What an untyped tensor can say without calling the driver.

use std::fmt;
use std::sync::Arc;

use cuda_driver::Context;

use super::{DynTensor, DynView, DynViewMut};
use crate::{DType, TensorInfo};

for_readers! {
    "Shape, type and device"

    /// Its type, shape, strides, size and device.
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(self.dtype, &self.layout, self.device())
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// The position of the element whose indices are all zero, in elements from the start of the
    /// underlying buffer.
    pub fn offset(&self) -> usize {
        self.layout.offset()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The total size of the elements, in bytes.
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    /// Whether its elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout.contiguous_range().is_some()
    }

    /// The number of its device.
    pub fn device(&self) -> usize {
        self.bytes.device().ordinal()
    }

    /// The context that owns its memory.
    pub fn context(&self) -> &Arc<Context> {
        self.bytes.context()
    }
}

macro_rules! debug {
    ($($name:ident $(<$lifetime:lifetime>)?),*) => {$(
        /// Shows the type, shape and device, and copies nothing.
        impl fmt::Debug for $name$(<$lifetime>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.info().debug_as(stringify!($name), f)
            }
        }
    )*};
}

debug!(DynTensor, DynView<'_>, DynViewMut<'_>);
