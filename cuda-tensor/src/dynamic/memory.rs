//! Copies, casts and fills of untyped tensors.
//!
//! A strided view reaches the host through a row-major tensor on the device, in halves if that
//! does not fit.

use super::{DynTensor, DynViewMut};
use crate::memory::cast_into;
use crate::{AnyTensor, DType, Element, Error, Result, Tensor, current};

for_readers! {
    "Copying and casting"

    /// Creates a row-major tensor of the same type and shape, on the same device. Its memory is not
    /// cleared.
    pub fn empty_like(&self) -> Result<DynTensor> {
        DynTensor::empty_on(&self.stream()?, self.dtype, self.shape())
    }

    /// Copies the elements into a new row-major tensor on the same device.
    pub fn try_clone(&self) -> Result<DynTensor> {
        self.cast(self.dtype)
    }

    /// Copies the elements into a new row-major tensor, even if they are contiguous already. It
    /// does the same as [`try_clone`](Self::try_clone).
    pub fn contiguous(&self) -> Result<DynTensor> {
        self.try_clone()
    }

    /// Copies the elements into a new row-major tensor on the device with this number. See
    /// [`TensorRef::to_device`](crate::TensorRef::to_device).
    pub fn to_device(&self, ordinal: usize) -> Result<DynTensor> {
        let mut copy = current::on_device(ordinal, |stream| {
            DynTensor::empty_on(stream, self.dtype, self.shape())
        })?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    /// Converts the elements to `dtype`, into a new row-major tensor.
    /// [`TensorRef::cast`](crate::TensorRef::cast) has the rules.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless [`DType::can_cast_to`] allows it.
    pub fn cast(&self, dtype: DType) -> Result<DynTensor> {
        self.dtype.ensure_casts_to(dtype)?;
        let mut result = DynTensor::empty_on(&self.stream()?, dtype, self.shape())?;
        result.cast_from(self)?;
        Ok(result)
    }

    /// Waits for the elements, and returns them as little-endian bytes in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if let Some(buffer) = self.as_buffer() {
            return self.stream()?.to_vec(&buffer);
        }
        match self.contiguous() {
            Err(Error::OutOfMemory { .. }) => {
                let requested = self.bytes();
                let mut out = Vec::new();
                out.try_reserve_exact(requested)
                    .map_err(|_| Error::OutOfHostMemory { requested })?;
                out.resize(requested, 0);
                self.copy_to_bytes(&mut out).map(|()| out)
            }
            staged => staged?.to_bytes(),
        }
    }

    /// Waits for the elements, and writes them to `out` as little-endian bytes in row-major order.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with both lengths in bytes, if `out` has the wrong size. Nothing
    /// is written then.
    pub fn copy_to_bytes(&self, out: &mut [u8]) -> Result<()> {
        ensure_same_len(self.bytes(), out.len())?;
        if let Some(buffer) = self.as_buffer() {
            return self.stream()?.copy_to_host(out, &buffer);
        }
        match self.contiguous() {
            Err(Error::OutOfMemory { .. }) => {
                let (axis, middle) = self.layout.middle();
                let (head, tail) = self.split_at(axis, middle)?;
                head.copy_to_bytes(&mut out[..head.bytes()])?;
                tail.copy_to_bytes(&mut out[head.bytes()..])
            }
            staged => staged?.copy_to_bytes(out),
        }
    }
}

for_writers! {
    "Filling and copying into it"

    /// Queues a write of `value` to every element, converted as [`cast`](Self::cast) does.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the tensor's type has no casts. To fill such a tensor,
    /// [reinterpret](Self::reinterpret_mut) it as bytes.
    pub fn fill<T: Element>(&mut self, value: T) -> Result<()> {
        if self.dtype == T::DTYPE {
            return self.view_mut()?.fill(value);
        }
        let mut scalar = Tensor::empty_on(&self.stream()?, &[])?;
        scalar.fill(value)?;
        let scalar = scalar.as_dyn().cast(self.dtype)?;
        self.copy_from(&scalar.broadcast(self.shape())?)
    }

    /// Queues a copy from a typed or untyped tensor of the same shape, with any strides and on any
    /// device.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the shapes differ, and [`Error::TypeMismatch`] if the element
    /// types do. Nothing is written then.
    pub fn copy_from(&mut self, src: &(impl AnyTensor + ?Sized)) -> Result<()> {
        src.as_dyn().dtype.ensure_is(self.dtype)?;
        self.cast_from(src)
    }

    /// Queues a copy from a tensor of the same shape, converting each element to this tensor's type
    /// as [`cast`](Self::cast) does.
    pub fn cast_from(&mut self, src: &(impl AnyTensor + ?Sized)) -> Result<()> {
        let src = src.as_dyn();
        src.dtype.ensure_casts_to(self.dtype)?;
        cast_into(&self.stream()?, self.as_dyn_mut(), &src)
    }

    /// Sets the elements from little-endian bytes in row-major order. The slice needs no alignment,
    /// and may be changed as soon as the call returns.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with both lengths in bytes, if `data` has the wrong size. Nothing
    /// is written then.
    pub fn copy_from_bytes(&mut self, data: &[u8]) -> Result<()> {
        ensure_same_len(data.len(), self.bytes())?;
        upload(self.as_dyn_mut(), data)
    }
}

fn upload(mut dst: DynViewMut<'_>, data: &[u8]) -> Result<()> {
    let stream = dst.stream()?;
    if let Some(mut buffer) = dst.as_buffer_mut() {
        return stream.copy_from_host(&mut buffer, data);
    }
    match dst.empty_like() {
        Err(Error::OutOfMemory { .. }) => {
            let (axis, middle) = dst.layout.middle();
            let (head, tail) = dst.into_split_at(axis, middle)?;
            let (first, second) = data.split_at(head.bytes());
            upload(head, first)?;
            upload(tail, second)
        }
        staged => {
            let mut staged = staged?;
            upload(staged.as_dyn_mut(), data)?;
            dst.copy_from(&staged)
        }
    }
}

fn ensure_same_len(src: usize, dst: usize) -> Result<()> {
    match src == dst {
        true => Ok(()),
        false => Err(Error::LengthMismatch { src, dst }),
    }
}
