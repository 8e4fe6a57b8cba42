//! Fills and copies that stay on devices.

use crate::{Element, Error, Result, Tensor, TensorRef, current};

fn strided() -> Error {
    let what = "a strided copy or fill".into();
    Error::Unsupported { what }
}

impl<T: Element> TensorRef<T> {
    /// Queues a write of `value` to every element.
    pub fn fill(&mut self, value: T) -> Result<()> {
        let stream = self.stream()?;
        stream.fill(&mut *self.as_buffer_mut().ok_or_else(strided)?, value)
    }

    /// Queues a copy of a tensor of the same shape, from any device.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`], with nothing written.
    pub fn copy_from(&mut self, src: &TensorRef<T>) -> Result<()> {
        self.layout().ensure_same_shape(src.layout())?;
        let (stream, src) = (self.stream()?, src.as_buffer().ok_or_else(strided)?);
        stream.copy(&mut *self.as_buffer_mut().ok_or_else(strided)?, &src)
    }

    /// A new row-major tensor of the same shape on the same device, holding arbitrary bytes.
    pub fn empty_like(&self) -> Result<Tensor<T>> {
        current::on_context(self.context(), |stream| {
            Tensor::empty_on(stream, self.shape())
        })
    }

    /// A new row-major tensor with the same elements, on the same device.
    pub fn try_clone(&self) -> Result<Tensor<T>> {
        let mut copy = self.empty_like()?;
        copy.copy_from(self)?;
        Ok(copy)
    }
}
