//! ndarray's arrays, of any layout.
//!
//! An array without gaps crosses the bus as it lies in memory, and is rearranged on the device.
//! Any other goes through a row-major copy on the host.

use ::ndarray::{ArrayD, ArrayRef, Dimension};

use super::foreign::reach;
use crate::layout::shape_mismatch;
use crate::{Element, Error, Result, Tensor, TensorRef, TensorView, TensorViewMut, invalid};

/// # Creating from an ndarray
impl<T: Element> Tensor<T> {
    /// Creates a row-major tensor on the current device, with a copy of an array or array view.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let array = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let tensor = cuda_tensor::Tensor::from_ndarray(&array.t())?;
    /// assert_eq!(tensor.to_vec()?, [1, 4, 2, 5, 3, 6]);
    /// assert_eq!(tensor.to_ndarray()?, array.t().into_dyn());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// Those of [`from_host`](Self::from_host).
    pub fn from_ndarray<D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self> {
        let mut tensor = Self::empty(array.shape())?;
        tensor.copy_from_ndarray(array)?;
        Ok(tensor)
    }
}

/// # Copying to and from ndarray
impl<T: Element> TensorRef<T> {
    /// Waits for the elements, and returns them as a row-major array.
    ///
    /// # Errors
    /// Those of [`to_vec`](Self::to_vec).
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?).map_err(|e| invalid(e.to_string()))
    }

    /// Sets the elements from an array of the same shape.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the shapes differ, in which case nothing is written, and the
    /// errors of [`copy_from_host`](Self::copy_from_host).
    pub fn copy_from_ndarray<D: Dimension>(&mut self, array: &ArrayRef<T, D>) -> Result<()> {
        let (shape, strides) = (array.shape(), array.strides());
        if self.shape() != shape {
            return Err(shape_mismatch(self.shape(), shape));
        }
        if let Some(row_major) = array.as_slice() {
            return self.copy_from_host(row_major);
        }
        if let Some(memory) = array.as_slice_memory_order() {
            let (staged, offset) = (
                self.stream()?.alloc_from_host(memory)?,
                reach(shape, strides).0,
            );
            return self.copy_from(&TensorView::from_strided_buffer(
                &staged, shape, strides, offset,
            )?);
        }
        let (mut gathered, requested) = (Vec::new(), self.bytes());
        gathered
            .try_reserve_exact(array.len())
            .map_err(|_| Error::OutOfHostMemory { requested })?;
        array.iter().for_each(|&element| gathered.push(element));
        self.copy_from_host(&gathered)
    }

    /// Waits for the elements, and writes them to an array of the same shape.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the shapes differ, in which case nothing is written, and the
    /// errors of [`to_vec`](Self::to_vec).
    pub fn copy_to_ndarray<D: Dimension>(&self, array: &mut ArrayRef<T, D>) -> Result<()> {
        let (shape, strides) = (self.shape(), array.strides().to_vec());
        if array.shape() != shape {
            return Err(shape_mismatch(array.shape(), shape));
        }
        if let Some(row_major) = array.as_slice_mut() {
            return self.copy_to_host(row_major);
        }
        if let Some(memory) = array.as_slice_memory_order_mut() {
            let (stream, offset) = (self.stream()?, reach(shape, &strides).0);
            let mut staged = stream.alloc(memory.len())?;
            TensorViewMut::from_strided_buffer(&mut staged, shape, strides, offset)?
                .copy_from(self)?;
            return stream.copy_to_host(memory, &staged);
        }
        array.assign(&self.to_ndarray()?);
        Ok(())
    }
}
