//! Copies to and from the host. A strided view goes through a contiguous tensor on the device.

use crate::{Element, Error, Result, TensorRef, current};

impl<T: Element> TensorRef<T> {
    /// Sets the elements, in row-major order, from a slice. On return the slice may be changed.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with nothing written; [`Error::Capturing`] during a capture.
    pub fn copy_from_host(&mut self, data: &[T]) -> Result<()> {
        self.layout().ensure_takes(data.len())?;
        let stream = self.stream()?;
        if let Some(mut buffer) = self.as_buffer_mut() {
            return stream.copy_from_host(&mut buffer, data);
        }
        let mut staged = self.empty_like()?;
        staged.copy_from_host(data)?;
        self.copy_from(&staged)
    }

    /// Waits for the elements, and writes them to a slice in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with nothing written; [`Error::Capturing`] during a capture.
    pub fn copy_to_host(&self, out: &mut [T]) -> Result<()> {
        let (src, dst) = (self.len(), out.len());
        if src != dst {
            return Err(Error::LengthMismatch { src, dst });
        }
        match self.as_buffer() {
            Some(buffer) => {
                current::on_context(self.context(), |stream| stream.copy_to_host(out, &buffer))
            }
            None => self.try_clone()?.copy_to_host(out),
        }
    }

    /// As [`copy_to_host`](Self::copy_to_host), into a new vector.
    ///
    /// # Errors
    /// Also [`Error::OutOfHostMemory`].
    pub fn to_vec(&self) -> Result<Vec<T>> {
        match self.as_buffer() {
            Some(buffer) => current::on_context(self.context(), |stream| stream.to_vec(&buffer)),
            None => self.try_clone()?.to_vec(),
        }
    }
}
