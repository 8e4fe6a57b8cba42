//! Hints that move the pages of managed memory, or spare them the move.

use cuda_sys::{CU_STREAM_LEGACY, CUdeviceptr, Export};

use super::Location;
use crate::base::call::available;
use crate::base::error::Result;
use crate::engine::order::Access;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, is_always_accessible};

/// The largest page of a host that CUDA runs on. A discard is cut down to whole ones, so that it
/// cannot take a neighbour's bytes.
const PAGE: u64 = 64 << 10;

/// # Prefetching managed memory
impl Stream {
    /// Queues a move of these elements of managed memory to `to`, so that later work there has no
    /// page faults. Other streams are ordered around it as if it read the buffer.
    ///
    /// It is only a hint. It does nothing if the stream's device or the destination lacks
    /// concurrent managed access, as on Windows and Jetson.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the memory is not managed, and
    /// [`Error::Capturing`](crate::Error::Capturing) during a capture.
    #[doc(alias = "cuMemPrefetchAsync")]
    pub fn prefetch<T>(&self, buffer: &BufferRef<T>, to: impl Into<Location>) -> Result<()> {
        self.prefetch_batch(&[buffer], to)
    }

    /// Queues a [`prefetch`](Self::prefetch) of each buffer. From CUDA 13.0 on, that takes only one
    /// call to the driver.
    #[doc(alias = "cuMemPrefetchBatchAsync")]
    pub fn prefetch_batch<T>(
        &self,
        buffers: &[&BufferRef<T>],
        to: impl Into<Location>,
    ) -> Result<()> {
        const WHAT: &str = "prefetching";
        let to = to.into();
        (buffers.iter()).try_for_each(|buffer| buffer.ensure_managed(WHAT))?;
        let active = self.context().enter()?;
        self.refuse_capture(&active, WHAT)?;
        if !Location::Device(self.device()).moves_pages()? || !to.moves_pages()? {
            return Ok(());
        }
        let ranges = buffers
            .iter()
            .map(|buffer| (buffer.as_raw(), buffer.bytes()));
        let (mut starts, mut sizes) = without_empty(ranges);
        let usages = buffers.iter().map(|buffer| buffer.span.usage(Access::Read));
        let is_batch = starts.len() > 1 && self.takes(Export::cu_mem_prefetch_batch_async)?;
        let ordinal = to.as_ordinal(Export::cu_mem_prefetch_async);
        let mut location = to.to_raw()?;
        // SAFETY: the ranges are managed memory, which the submission keeps, and the arrays have the
        // lengths that are passed.
        self.submit_in(&active, &usages.collect::<Vec<_>>(), |stream| unsafe {
            if is_batch {
                return call!(cu_mem_prefetch_batch_async(
                    starts.as_mut_ptr(),
                    sizes.as_mut_ptr(),
                    starts.len(),
                    &mut location,
                    &mut 0,
                    1,
                    0,
                    stream
                ));
            }
            (starts.iter().zip(&sizes)).try_for_each(|(&start, &bytes)| match ordinal {
                Some(ordinal) => call!(cu_mem_prefetch_async(start, bytes, ordinal, stream)),
                None => call!(cu_mem_prefetch_async_v2(start, bytes, location, 0, stream)),
            })
        })
    }

    /// Tells the driver, in stream order, that the contents of these managed buffers are no longer
    /// needed. It can then drop their pages instead of moving them. Other streams are ordered
    /// around this as if it wrote the buffers.
    ///
    /// It is a hint, and applies to the pages that lie wholly within a buffer. It does nothing before
    /// CUDA 13.0, on the legacy stream, or where any device lacks concurrent access.
    ///
    /// # Errors
    /// Those of [`prefetch`](Self::prefetch).
    ///
    /// # Safety
    /// Each buffer is [prefetched](Self::prefetch) before it is used again. Until then its values may
    /// change from one read to the next, and the driver may lose what is written to it.
    #[doc(alias = "cuMemDiscardBatchAsync")]
    pub unsafe fn discard_batch<T>(&self, buffers: &mut [&mut BufferRef<T>]) -> Result<()> {
        const WHAT: &str = "discarding";
        (buffers.iter()).try_for_each(|buffer| buffer.ensure_managed(WHAT))?;
        let active = self.context().enter()?;
        self.refuse_capture(&active, WHAT)?;
        let (mut starts, mut sizes) = without_empty(buffers.iter().map(|buffer| {
            let start = buffer.as_raw().next_multiple_of(PAGE);
            let end = (buffer.as_raw() + buffer.bytes() as u64) / PAGE * PAGE;
            (start, end.saturating_sub(start) as usize)
        }));
        if starts.is_empty() || !self.takes(Export::cu_mem_discard_batch_async)? {
            return Ok(());
        }
        let usages = buffers
            .iter()
            .map(|buffer| buffer.span.usage(Access::Write));
        // SAFETY: the ranges are managed memory, which the submission keeps all other use away from,
        // and the arrays have this length.
        self.submit_in(&active, &usages.collect::<Vec<_>>(), |stream| unsafe {
            call!(cu_mem_discard_batch_async(
                starts.as_mut_ptr(),
                sizes.as_mut_ptr(),
                starts.len(),
                0,
                stream
            ))
        })
    }

    /// Whether the driver has this call for a batch, and allows it here.
    fn takes(&self, batch: Export) -> Result<bool> {
        Ok(available(batch) && self.queue().raw() != CU_STREAM_LEGACY && is_always_accessible()?)
    }
}

/// The starts and the sizes of those that have bytes, since the driver refuses the others.
fn without_empty(
    ranges: impl Iterator<Item = (CUdeviceptr, usize)>,
) -> (Vec<CUdeviceptr>, Vec<usize>) {
    ranges.filter(|&(_, bytes)| bytes != 0).unzip()
}
