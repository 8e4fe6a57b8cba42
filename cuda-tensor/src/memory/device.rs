//! Fills, copies and casts that stay on devices.

use cuda_driver::{Context, Stream};

use crate::kernels::{self, Source, Target};
use crate::layout::Layout;
use crate::{DynTensor, Element, Error, Result, Tensor, TensorRef, current};

/// # Filling, copying and casting
impl<T: Element> TensorRef<T> {
    /// Queues a write of `value` to every element.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_tensor::{Tensor, s};
    ///
    /// let mut tensor = Tensor::<u8>::zeros([2, 3])?;
    /// tensor.slice_mut(s![.., 1])?.fill(9)?;
    /// assert_eq!(tensor.to_vec()?, [0, 9, 0, 0, 9, 0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fill(&mut self, value: T) -> Result<()> {
        let stream = self.stream()?;
        match self.as_buffer_mut() {
            Some(mut buffer) => stream.fill(&mut buffer, value),
            None => kernels::fill(&stream, self.as_dyn_mut(), bytemuck::bytes_of(&value)),
        }
    }

    /// Queues a copy from a tensor of the same shape. Both may have any strides, and `src` may be
    /// on any device.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`] if the shapes differ. Nothing is written then.
    pub fn copy_from(&mut self, src: &TensorRef<T>) -> Result<()> {
        self.cast_from(src)
    }

    /// Queues a copy from a tensor of the same shape, converting each element as
    /// [`cast`](Self::cast) does. It fails like [`copy_from`](Self::copy_from).
    pub fn cast_from<U: Element>(&mut self, src: &TensorRef<U>) -> Result<()> {
        cast_into(&self.stream()?, self.as_dyn_mut(), &src.as_dyn())
    }

    /// Creates a row-major tensor of the same shape, on the same device. Its memory is not cleared.
    pub fn empty_like(&self) -> Result<Tensor<T>> {
        self.empty_beside(self.shape())
    }

    /// Copies the elements into a new row-major tensor on the same device.
    pub fn try_clone(&self) -> Result<Tensor<T>> {
        self.cast()
    }

    /// Copies a view's elements into a new tensor in row-major order.
    ///
    /// It always copies, like [`try_clone`](Self::try_clone). To copy only when necessary, use
    /// [`Tensor::into_contiguous`].
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let matrix = cuda_tensor::Tensor::from_host(&[1, 2, 3, 4, 5, 6], [2, 3])?;
    /// let turned = matrix.transpose(0, 1)?.contiguous()?;
    /// assert_eq!((turned.shape(), turned.strides()), (&[3, 2][..], &[2, 1][..]));
    /// assert_eq!(turned.to_vec()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn contiguous(&self) -> Result<Tensor<T>> {
        self.try_clone()
    }

    /// Copies the elements into a new row-major tensor on the device with this number.
    ///
    /// Where the two devices are linked, the first copy [enables peer
    /// access](Context::enable_peer_access), so that the data does not pass through the host.
    ///
    /// # Errors
    /// [`Error::NoSuchDevice`] if there is no such device, and [`Error::OutOfMemory`] if it is
    /// full.
    pub fn to_device(&self, ordinal: usize) -> Result<Tensor<T>> {
        let mut copy =
            current::on_device(ordinal, |stream| Tensor::empty_on(stream, self.shape()))?;
        copy.copy_from(self)?;
        Ok(copy)
    }

    /// Converts each element to `U`, into a new row-major tensor.
    ///
    /// Numbers convert as they do with Rust's `as`: integers wrap, and floats saturate into
    /// integers, with NaN giving 0. The half types round as the `half` crate does on x86-64, and
    /// FP8 saturates as the `float8` crate does. Converted to [`Bool`](crate::Bool), every number
    /// but zero is true.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let floats = cuda_tensor::Tensor::from_host(&[-1.0f32, 2.7, 300.0, f32::NAN], [4])?;
    /// assert_eq!(floats.cast::<u8>()?.to_vec()?, [0, 2, 255, 0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cast<U: Element>(&self) -> Result<Tensor<U>> {
        let mut result = self.empty_beside(self.shape())?;
        result.cast_from(self)?;
        Ok(result)
    }

    pub(crate) fn empty_beside<U: Element>(&self, shape: &[usize]) -> Result<Tensor<U>> {
        current::on_context(self.context(), |stream| Tensor::empty_on(stream, shape))
    }
}

/// Copies or casts on `stream`, by way of row-major copies where two contexts are involved.
pub(crate) fn cast_into(stream: &Stream, dst: Target<'_>, src: &Source<'_>) -> Result<()> {
    dst.layout.ensure_same_shape(&src.layout)?;
    let is_contiguous = |layout: &Layout| layout.contiguous_range().is_some();
    let converts = dst.dtype != src.dtype;
    if src.bytes.context() == dst.bytes.context() {
        if src.bytes.aliases(&dst.bytes) {
            // Another library has lent one tensor twice, so a kernel might meet its own writes.
            return staged(stream, src, |src| kernels::copy(stream, dst, src));
        }
        return kernels::copy(stream, dst, src);
    }

    open_direct_path(stream.context(), src.bytes.context());
    // Only a plain copy reaches another context's memory.
    let receive = |src: &Source<'_>| {
        if is_contiguous(&dst.layout) && !converts {
            return kernels::copy(stream, dst, src);
        }
        staged(stream, src, |src| kernels::copy(stream, dst, src))
    };
    if is_contiguous(&src.layout) {
        return receive(src);
    }
    let home = current::on_context(src.bytes.context(), |stream| Ok(stream.clone()))?;
    if home != *stream && (stream.is_capturing()? || home.is_capturing()?) {
        // Of the gather and the copy, one would run now and the other at each replay.
        let what = "a copy from a strided view on another device";
        return Err(Error::Capturing { what });
    }
    staged(&home, src, receive)
}

/// Runs `f` on a row-major copy of `src` that `stream` makes.
fn staged(
    stream: &Stream,
    src: &Source<'_>,
    f: impl FnOnce(&Source<'_>) -> Result<()>,
) -> Result<()> {
    let mut copy = DynTensor::empty_on(stream, src.dtype, src.shape())?;
    kernels::copy(stream, copy.as_dyn_mut(), src)?;
    f(&copy.as_dyn())
}

/// Without peer access the driver copies through the host, even between devices that are linked.
fn open_direct_path(reader: &Context, owner: &Context) {
    if reader.device() != owner.device() && !reader.has_peer_access(owner) {
        // Devices may be apart, or have all the peers that they can. The copy works all the same.
        let _ = reader.enable_peer_access(owner);
    }
}
