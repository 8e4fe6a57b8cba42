//! Copies to and from the host.
//!
//! A strided view goes through a row-major tensor on the device, in halves if that does not fit.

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
        match self.empty_like() {
            Err(Error::OutOfMemory { .. }) => {
                let (axis, middle) = self.middle();
                let (mut head, mut tail) = self.split_at_mut(axis, middle)?;
                head.copy_from_host(&data[..data.len() - tail.len()])?;
                tail.copy_from_host(&data[head.len()..])
            }
            staged => {
                let mut staged = staged?;
                staged.copy_from_host(data)?;
                self.copy_from(&staged)
            }
        }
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
        if let Some(buffer) = self.as_buffer() {
            return current::on_context(self.context(), |stream| stream.copy_to_host(out, &buffer));
        }
        match self.contiguous() {
            Err(Error::OutOfMemory { .. }) => {
                let (axis, middle) = self.middle();
                let (head, tail) = self.split_at(axis, middle)?;
                head.copy_to_host(&mut out[..head.len()])?;
                tail.copy_to_host(&mut out[head.len()..])
            }
            staged => staged?.copy_to_host(out),
        }
    }

    /// As [`copy_to_host`](Self::copy_to_host), into a new vector.
    ///
    /// # Errors
    /// Also [`Error::OutOfHostMemory`].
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
    /// [`Error::InvalidArgument`] unless there is an index within each axis.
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

    /// The axis and index that cut its row-major order in two. It must have two elements or more.
    fn middle(&self) -> (usize, usize) {
        let axis = self.shape().iter().take_while(|&&len| len == 1).count();
        (axis, self.shape()[axis] / 2)
    }
}
