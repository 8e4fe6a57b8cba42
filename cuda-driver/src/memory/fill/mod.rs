//! Setting every element of a buffer, on the device.

mod kernel;

use bytemuck::Pod;
use cuda_sys::{CUdeviceptr, CUstream};

use super::BufferRef;
use crate::order::Access;
use crate::{Result, Stream};
use kernel::{FillKernel, WIDTH};

impl Stream {
    /// Queues a write of `value` to every element, whatever its size.
    ///
    /// # Errors
    /// [`Error::Unreachable`](crate::Error::Unreachable) for another device's memory;
    /// [`Error::Busy`](crate::Error::Busy) under a host guard.
    #[doc(alias("cuMemsetD8Async", "cuMemsetD16Async", "cuMemsetD32Async"))]
    pub fn fill<T: Pod>(&self, dst: &mut BufferRef<T>, value: T) -> Result<()> {
        let dst = &dst.span;
        dst.allocation().ensure_reachable(self.context())?;
        let (start, bytes) = (dst.address(), dst.bytes());
        let pattern = shortest_repeat(bytemuck::bytes_of(&value));
        let fits_memset =
            matches!(pattern.len(), 1 | 2 | 4) && start.is_multiple_of(pattern.len() as u64);
        // Loaded out here, because loading may wait for the device.
        let kernel = if fits_memset || bytes == 0 {
            None
        } else {
            Some(FillKernel::of(self.context())?)
        };
        // SAFETY: the range is the span's, a whole number of patterns, and the submission orders it.
        self.submit(&mut [dst.usage(Access::Write)], |stream| unsafe {
            match kernel {
                _ if bytes == 0 => Ok(()),
                None => memset(start, bytes, pattern, stream),
                Some(kernel) if WIDTH.is_multiple_of(pattern.len()) => {
                    kernel.launch(start, bytes, pattern, stream)
                }
                Some(kernel) => seed_and_double(kernel, start, bytes, pattern, stream),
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

unsafe fn memset(start: CUdeviceptr, bytes: usize, pattern: &[u8], stream: CUstream) -> Result<()> {
    // SAFETY: the caller vouches for the range, and for its alignment to the pattern.
    unsafe {
        match *pattern {
            [a, b, c, d] => call!(cu_memset_d32_async(
                start,
                u32::from_le_bytes([a, b, c, d]),
                bytes / 4,
                stream
            )),
            [a, b] => call!(cu_memset_d16_async(
                start,
                u16::from_le_bytes([a, b]),
                bytes / 2,
                stream
            )),
            _ => call!(cu_memset_d8_async(start, pattern[0], bytes, stream)),
        }
    }
}

/// Writes the first element, then copies the filled part onto the next until all is filled.
unsafe fn seed_and_double(
    kernel: FillKernel,
    start: CUdeviceptr,
    bytes: usize,
    element: &[u8],
    stream: CUstream,
) -> Result<()> {
    let mut filled = 0;
    for piece in element.chunks(WIDTH) {
        // SAFETY: the caller's range holds at least one element.
        unsafe { kernel.launch(start + filled as u64, piece.len(), piece, stream) }?;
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
