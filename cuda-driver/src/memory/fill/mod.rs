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

/// # Filling
impl Stream {
    /// Queues a write of `value` to every element of `dst`. Elements of any size work.
    ///
    /// # Errors
    /// [`Error::Unreachable`](crate::Error::Unreachable) for another device's memory, and
    /// [`Error::Busy`](crate::Error::Busy) if the host holds a [`ReadGuard`](crate::ReadGuard) or
    /// [`WriteGuard`](crate::WriteGuard) on it.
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
        let kind = dst.resource().kind();
        if let Some(memset) = Memset::new(start, bytes, element) {
            // SAFETY: the range is the span's, and the submission orders it.
            return self.submit(usages, |stream| unsafe { memset.enqueue(kind, stream) });
        }
        let kernel = Builtin::<Fill>::if_possible(self.context())?;
        let pattern = shortest_repeat(element);
        // SAFETY: the range is the span's, a whole number of patterns, and the submission orders it.
        self.submit(usages, |stream| unsafe {
            match &kernel {
                Some(kernel) if WIDTH.is_multiple_of(pattern.len()) => {
                    return kernel.fill(start, bytes, pattern, stream);
                }
                Some(kernel) => {
                    for (at, piece) in (start..).step_by(WIDTH).zip(pattern.chunks(WIDTH)) {
                        kernel.fill(at, piece.len(), piece, stream)?;
                    }
                }
                None => {
                    for (at, &byte) in (start..).zip(pattern) {
                        let memset = Memset::new(at, 1, &[byte]).expect("a byte is a word");
                        memset.enqueue(kind, stream)?;
                    }
                }
            }
            double(start, pattern.len(), bytes, stream)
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

/// Copies the first `filled` bytes onto the next, again and again until all are filled.
///
/// # Safety
/// The submission that gave `stream` writes the range.
unsafe fn double(
    start: CUdeviceptr,
    mut filled: usize,
    bytes: usize,
    stream: CUstream,
) -> Result<()> {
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
