//! Copies to and from the host.

use crate::{Element, Error, Result, TensorRef, current};

/// # Copying to and from the host
impl<T: Element> TensorRef<T> {
    /// Sets the elements from a slice in row-major order. The slice may be changed as soon as the
    /// call returns.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the lengths differ, and [`Error::Capturing`] during a capture.
    /// Nothing is written then.
    pub fn copy_from_host(&mut self, data: &[T]) -> Result<()> {
        self.layout().ensure_takes(data.len())?;
        let stream = self.stream()?;
        if let Some(mut buffer) = self.as_buffer_mut() {
            return stream.copy_from_host(&mut buffer, data);
        }
        let bytes = bytemuck::cast_slice(data);
        self.as_dyn_mut().copy_from_bytes(bytes)
    }

    /// Waits for the elements, and writes them to a slice in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the lengths differ, and [`Error::Capturing`] during a capture.
    /// Nothing is written then.
    pub fn copy_to_host(&self, out: &mut [T]) -> Result<()> {
        let (src, dst) = (self.len(), out.len());
        if src != dst {
            return Err(Error::LengthMismatch { src, dst });
        }
        if let Some(buffer) = self.as_buffer() {
            return current::on_context(self.context(), |stream| stream.copy_to_host(out, &buffer));
        }
        self.as_dyn().copy_to_bytes(bytemuck::cast_slice_mut(out))
    }

    /// Waits for the elements, and returns them as a vector in row-major order.
    ///
    /// # Errors
    /// [`Error::OutOfHostMemory`] if the vector cannot be allocated, and [`Error::Capturing`]
    /// during a capture.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        if let Some(buffer) = self.as_buffer() {
            return current::on_context(self.context(), |stream| stream.to_vec(&buffer));
        }
        match self.contiguous() {
            Err(Error::OutOfMemory { .. }) => {
                let (mut out, requested) = (Vec::new(), self.bytes());
                out.try_reserve_exact(self.len())
                    .map_err(|_| Error::OutOfHostMemory { requested })?;
                out.resize(self.len(), T::zeroed());
                self.copy_to_host(&mut out).map(|()| out)
            }
            staged => staged?.to_vec(),
        }
    }

    /// Waits for one element, and returns it. A tensor of rank 0 takes `[]`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless `index` has one entry for each axis, within that axis's
    /// length.
    pub fn get(&self, index: impl AsRef<[usize]>) -> Result<T> {
        let position = self.layout().position_of(index.as_ref())?;
        let (element, mut out) = (
            self.whole_storage().slice(position..=position)?,
            [T::zeroed()],
        );
        current::on_context(self.context(), |stream| {
            stream.copy_to_host(&mut out, &element)
        })?;
        Ok(out[0])
    }
}
