//! What a tensor can say without calling the driver.

use std::fmt;
use std::sync::Arc;

use cuda_driver::Context;

use crate::layout::Layout;
use crate::{DType, Element, TensorRef};

/// A description of a tensor, from [`TensorRef::info`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TensorInfo {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The step along each axis, in elements.
    pub strides: Vec<isize>,
    /// The number of elements.
    pub len: usize,
    /// The total size of the elements, in bytes.
    pub bytes: usize,
    /// The number of its device, as [`set_device`](crate::set_device) takes it.
    pub device: usize,
}

impl TensorInfo {
    pub(crate) fn new(dtype: DType, layout: &Layout, device: usize) -> Self {
        Self {
            dtype,
            shape: layout.shape().to_vec(),
            strides: layout.strides().to_vec(),
            len: layout.len(),
            bytes: layout.len() * dtype.size(),
            device,
        }
    }

    pub(crate) fn debug_as(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(&format!("{name}<{}>", self.dtype))
            .field("shape", &self.shape)
            .field("strides", &self.strides)
            .field("device", &self.device)
            .finish()
    }
}

/// # Shape, type and device
impl<T: Element> TensorRef<T> {
    /// Its type, shape, strides, size and device.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let info = cuda_tensor::Tensor::<f32>::empty([2, 3])?.info();
    /// assert_eq!((info.shape, info.strides, info.bytes), (vec![2, 3], vec![3, 1], 24));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn info(&self) -> TensorInfo {
        TensorInfo::new(T::DTYPE, self.layout(), self.device())
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        T::DTYPE
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.layout().strides()
    }

    /// The number of axes.
    #[doc(alias = "ndim")]
    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout().len()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The total size of the elements, in bytes.
    pub fn bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// Whether its elements lie in row-major order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.layout().contiguous_range().is_some()
    }

    /// The number of its device.
    pub fn device(&self) -> usize {
        self.whole_storage().device().ordinal()
    }

    /// The context that owns its memory.
    pub fn context(&self) -> &Arc<Context> {
        self.whole_storage().context()
    }
}
