//! Copies to and from slices and vectors.

use bytemuck::Pod;

use super::streaming::{copy_for_device, copy_part};
use super::transfer_threads;
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::order::Access;
use crate::engine::resource::MemoryKind;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, Endpoint, Span, ensure_same_len};

pub(super) const UPLOAD: &str = "a copy from a slice or file";
pub(super) const DOWNLOAD: &str = "a copy to a slice or file";

/// Below this, waking threads costs more than they save.
const THREADED_FROM: usize = 4 << 20;

fn may_use_lanes<T>(span: &Span<T>) -> bool {
    span.resource().kind() != MemoryKind::Pinned && transfer_threads() > 1
}

pub(crate) fn is_worth_threads<T>(span: &Span<T>) -> bool {
    span.bytes() >= THREADED_FROM && may_use_lanes(span)
}

impl Stream {
    /// Copies a slice into a buffer. On return the slice may be changed or freed, and later work
    /// on any stream sees the data. Up to 256 KiB for device or managed memory is queued while the
    /// staging memory lasts; anything else waits for the stream.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with nothing written; [`Error::Capturing`] during a capture.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn copy_from_host<T: Pod>(&self, dst: &mut BufferRef<T>, src: &[T]) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        let (dst, bytes) = (&dst.span, dst.bytes());
        dst.resource().ensure_reachable(self.context())?;
        let src: &[u8] = if bytes == 0 {
            &[]
        } else {
            bytemuck::cast_slice(src)
        };
        let stage = |slot: &mut [u8]| {
            copy_for_device(slot, src);
            Ok(())
        };
        if self.upload_small(dst, stage)?.is_some() {
            return Ok(());
        }
        if is_worth_threads(dst) {
            let produce = |offset: usize, chunk: &mut [u8]| {
                let part = &src[offset..][..chunk.len()];
                // SAFETY: the chunk is that long, and borrowed exclusively.
                unsafe { copy_part(chunk.as_mut_ptr(), part, bytes) };
                Ok(())
            };
            return self.upload_large(dst, &produce);
        }
        self.submit_and_wait(UPLOAD, &[dst.usage(Access::Write)], |stream| {
            // SAFETY: both sides are this long, and the copy is over before the borrow is.
            unsafe {
                self.enqueue_copy(
                    Endpoint::of(dst),
                    Endpoint::slice(src.as_ptr()),
                    bytes,
                    stream,
                )
            }
        })
    }

    /// Waits for the stream, and copies a buffer into a slice.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`], with nothing written; [`Error::Capturing`] during a capture.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn copy_to_host<T: Pod>(&self, dst: &mut [T], src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        // SAFETY: the slice is this long and borrowed exclusively, and any bytes are a valid `T`.
        unsafe { self.download(dst.as_mut_ptr().cast(), &src.span) }
    }

    /// As [`copy_to_host`](Self::copy_to_host), into a new vector.
    ///
    /// # Errors
    /// Also [`Error::OutOfHostMemory`].
    pub fn to_vec<T: Pod>(&self, src: &BufferRef<T>) -> Result<Vec<T>> {
        let (mut vec, requested) = (Vec::<T>::new(), src.bytes());
        vec.try_reserve_exact(src.len())
            .map_err(|_| Error::OutOfHostMemory { requested })?;
        prefer_huge_pages(vec.as_mut_ptr().cast(), requested);
        // SAFETY: the capacity is this long, and a download that succeeds has written all of it.
        unsafe {
            self.download(vec.as_mut_ptr().cast(), &src.span)?;
            vec.set_len(src.len());
        }
        Ok(vec)
    }

    /// # Safety
    /// `dst` is valid for writing the span's bytes, and nothing else uses it during the call.
    unsafe fn download<T>(&self, dst: *mut u8, src: &Span<T>) -> Result<()> {
        src.resource().ensure_reachable(self.context())?;
        let (shared_dst, bytes) = (Handle::new(dst), src.bytes());
        let consume = move |offset: usize, chunk: &[u8]| {
            // SAFETY: chunks lie within the copy and are disjoint, so threads do not collide.
            unsafe { copy_part(shared_dst.get().add(offset), chunk, bytes) };
            Ok(())
        };
        if self.download_small(src, |slot| consume(0, slot))?.is_some() {
            return Ok(());
        }
        // The driver stages downloads badly enough that even one lane beats it.
        if may_use_lanes(src) {
            return self.download_large(src, dst.addr(), &consume);
        }
        self.submit_and_wait(DOWNLOAD, &[src.usage(Access::Read)], |stream| {
            // SAFETY: both sides are this long, and the copy is over before the borrow is.
            unsafe { self.enqueue_copy(Endpoint::slice(dst), Endpoint::of(src), bytes, stream) }
        })
    }
}

/// Page faults are what limits a download into new memory, and huge pages have 512 times fewer.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.addr().next_multiple_of(HUGE_PAGE) - start.addr();
    let whole_pages = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole_pages != 0 {
        // SAFETY: the advice changes no contents and no mapping, so it is harmless on any range.
        unsafe {
            libc::madvise(
                start.wrapping_add(skipped).cast(),
                whole_pages,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: *mut u8, _: usize) {}
