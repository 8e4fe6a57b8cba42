//! Setting every element of a buffer, on the device.

mod kernel;
mod memset;

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUstream};

use super::BufferRef;
use super::builtin::Builtin;
use crate::base::error::Result;
use crate::engine::order::Access;
use crate::engine::stream::Stream;
pub(crate) use kernel::Fill;
use kernel::WIDTH;
pub(crate) use memset::Memset;

impl Stream {
    /// Queues a write of `value` to every element, whatever its size.
    ///
    /// # Errors
    /// [`Error::Unreachable`](crate::Error::Unreachable) for another device's memory;
    /// [`Error::Busy`](crate::Error::Busy) under a host guard.
    #[doc(alias("cuMemsetD8Async", "cuMemsetD16Async", "cuMemsetD32Async"))]
    #[doc(alias("cuMemsetD8", "cuMemsetD16", "cuMemsetD32"))]
    pub fn fill<T: Pod>(&self, dst: &mut BufferRef<T>, value: T) -> Result<()> {
        let dst = &dst.span;
        dst.resource().ensure_reachable(self.context())?;
        let (start, bytes) = (dst.address(), dst.bytes());
        let (usages, element) = (&mut [dst.usage(Access::Write)], bytemuck::bytes_of(&value));
        if bytes == 0 {
            return self.submit(usages, |_| Ok(()));
        }
        if let Some(memset) = Memset::new(start, bytes, element) {
            let kind = dst.resource().kind();
            // SAFETY: the range is the span's, and the submission orders it.
            return self.submit(usages, |stream| unsafe { memset.enqueue(kind, stream) });
        }
        let kernel = Builtin::<Fill>::of(self.context())?;
        let pattern = shortest_repeat(element);
        // SAFETY: the range is the span's, a whole number of patterns, and the submission orders it.
        self.submit(usages, |stream| unsafe {
            if WIDTH.is_multiple_of(pattern.len()) {
                kernel.fill(start, bytes, pattern, stream)
            } else {
                seed_and_double(&kernel, start, bytes, pattern, stream)
            }
        })
    }
}

/// The shortest start of `element` that, repeated, gives it. Zero of any type is one byte.
fn shortest_repeat(element: &[u8]) -> &[u8] {
    let repeats = |&period: &usize| {
        element.len().is_multiple_of(period)
            && element[period..] == element[..element.len() - period]
    };
    let mut periods = [1, 2, 4, 8, WIDTH]
        .into_iter()
        .filter(|&period| period < element.len());
    &element[..periods.find(repeats).unwrap_or(element.len())]
}

/// Writes the first element, then copies the filled part onto the next until all is filled.
///
/// # Safety
/// The range holds whole elements, and the submission that gave `stream` writes it.
unsafe fn seed_and_double(
    kernel: &Builtin<Fill>,
    start: CUdeviceptr,
    bytes: usize,
    element: &[u8],
    stream: CUstream,
) -> Result<()> {
    let mut filled = 0;
    for piece in element.chunks(WIDTH) {
        // SAFETY: the caller's range holds at least one element.
        unsafe { kernel.fill(start + filled as u64, piece.len(), piece, stream) }?;
        filled += piece.len();
    }
    while filled < bytes {
        let step = filled.min(bytes - filled);
        // SAFETY: both parts lie in the caller's range, and do not overlap.
        unsafe {
            call!(cu_memcpy_dtod_async(
                start + filled as u64,
                start,
                step,
                stream
            ))
        }?;
        filled += step;
    }
    Ok(())
}
