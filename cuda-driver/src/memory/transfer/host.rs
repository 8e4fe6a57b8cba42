//! Copies to and from slices and vectors.

use bytemuck::Pod;
use cuda_sys::CUpointer_attribute as Attribute;

use super::bus::Way;
use super::chunks::{Chunks, Grain, THREADED_FROM};
use super::large::{Idle, Targets, pinned_start};
use super::streaming::{copy_for_device, copy_part};
use super::{DOWNLOAD, Staging, UPLOAD, transfer_threads, workers};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::Active;
use crate::engine::order::Access;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, Endpoint, Span, ensure_same_len};

/// What the driver makes of a slice.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostMemory {
    /// It stages the slice, as it knows nothing of its start.
    Pageable,
    /// The slice lies within one pinned, registered or managed range, and needs no staging.
    Known,
    /// The slice starts in such a range and runs past its end, so the driver refuses to copy it.
    Straddling,
}

impl HostMemory {
    pub(crate) fn of(_: &Active<'_>, start: *const u8, bytes: usize) -> Result<Self> {
        let mut attributes = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        // The values have up to eight bytes, and every platform with CUDA is little-endian.
        let mut values = [0u64; 3];
        let mut outputs = values
            .each_mut()
            .map(|value| std::ptr::from_mut(value).cast());
        let (names, outputs) = (attributes.as_mut_ptr(), outputs.as_mut_ptr());
        let address = start.addr() as u64;
        // SAFETY: both arrays have three entries, and the address is not followed.
        unsafe { call!(cu_pointer_get_attributes(3, names, outputs, address)) }?;
        let [kind, range_start, range_bytes] = values;
        let range_end = range_start.saturating_add(range_bytes);
        Ok(match kind {
            0 => Self::Pageable,
            _ if range_start <= address && address + bytes as u64 <= range_end => Self::Known,
            _ => Self::Straddling,
        })
    }
}

impl Idle<'_> {
    /// Whether the driver's own copy is the better one between the span and a slice.
    fn leaves_to_driver<T>(&self, span: &Span<T>, slice: *const u8, way: Way) -> Result<bool> {
        if span.bytes() == 0 || pinned_start(span).is_some() {
            return Ok(false);
        }
        Staging::of(self.stream.context()).traffic.note(way);
        Ok(match HostMemory::of(self.active, slice, span.bytes())? {
            HostMemory::Known => true,
            HostMemory::Straddling => false,
            HostMemory::Pageable => {
                span.bytes() < THREADED_FROM
                    || transfer_threads() == 1
                    || !self.pipeline().is_pinned()
            }
        })
    }
}

/// Copies on the host, with as many threads as are worth it.
///
/// # Safety
/// `dst` is valid for writing `src.len()` bytes, and nothing else uses them during the call.
pub(crate) unsafe fn copy_on_threads(dst: *mut u8, src: &[u8]) {
    let chunks = Chunks::new(src.len(), Grain::Fine);
    let dst = Handle::new(dst);
    let copied = workers::share(chunks.piece_count(), chunks.threads, &|piece| {
        let range = chunks.piece(piece);
        // SAFETY: the caller's promise, and pieces are disjoint.
        unsafe { copy_part(dst.get().add(range.start), &src[range], src.len()) };
        Ok(())
    });
    copied.expect("no piece can fail");
}

/// Also for elements of no size, which `bytemuck` refuses to cast.
pub(crate) fn bytes_of<T: Pod>(elements: &[T]) -> &[u8] {
    match size_of::<T>() {
        0 => &[],
        _ => bytemuck::cast_slice(elements),
    }
}

/// # Copying to and from the host
impl Stream {
    /// Copies a slice into a buffer. When the call returns, you may change or free the slice, and
    /// later work on any stream sees the data.
    ///
    /// A copy of up to 256 KiB into device or managed memory is normally queued without waiting.
    /// The call waits for the stream's earlier work if the copy is larger, if the buffer is pinned,
    /// or if the stream has used up its share of the pinned staging memory.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the lengths differ, and [`Error::Capturing`] during a capture.
    /// Nothing is written then.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn copy_from_host<T: Pod>(&self, dst: &mut BufferRef<T>, src: &[T]) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        let dst = &dst.span;
        dst.resource().ensure_reachable(self.context())?;
        let src = bytes_of(src);
        let stage = |slot: &mut [u8]| {
            copy_for_device(slot, src);
            Ok(())
        };
        if self.upload_small(dst, stage)?.is_some() {
            return Ok(());
        }
        let produce = |offset: usize, piece: &mut [u8]| {
            // SAFETY: the piece is that long, and borrowed exclusively.
            unsafe { copy_part(piece.as_mut_ptr(), &src[offset..][..piece.len()], src.len()) };
            Ok(())
        };
        self.once_idle(UPLOAD, &[dst.usage(Access::Write)], |idle| {
            if idle.leaves_to_driver(dst, src.as_ptr(), Way::Up)? {
                let from = Endpoint::slice(src.as_ptr());
                // SAFETY: both sides are this long, and the copy is over before the borrow is.
                return unsafe { self.enqueue_copy(Endpoint::of(dst), from, src.len(), idle.raw) };
            }
            // SAFETY: there is one target, and the submission claims it.
            unsafe { idle.upload(&Targets::one(dst), Grain::Fine, &produce) }
        })
    }

    /// Copies a buffer into a slice. The call waits for the stream's earlier work and for the copy.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the lengths differ, and [`Error::Capturing`] during a capture.
    /// Nothing is written then.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn copy_to_host<T: Pod>(&self, dst: &mut [T], src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        // SAFETY: the slice is this long and borrowed exclusively, and any bytes are a valid `T`.
        unsafe { self.download(dst.as_mut_ptr().cast(), &src.span) }
    }

    /// Copies a buffer into a new vector. The call waits for the stream's earlier work and for the
    /// copy.
    ///
    /// # Errors
    /// [`Error::OutOfHostMemory`] if the vector cannot be allocated, and [`Error::Capturing`]
    /// during a capture.
    pub fn to_vec<T: Pod>(&self, src: &BufferRef<T>) -> Result<Vec<T>> {
        let mut vec = Vec::<T>::new();
        let requested = src.bytes();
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
        let shared_dst = Handle::new(dst);
        let bytes = src.bytes();
        let consume = move |offset: usize, piece: &[u8]| {
            // SAFETY: pieces lie within the copy and are disjoint, so threads do not collide.
            unsafe { copy_part(shared_dst.get().add(offset), piece, bytes) };
            Ok(())
        };
        if self.download_small(src, |slot| consume(0, slot))?.is_some() {
            return Ok(());
        }
        self.once_idle(DOWNLOAD, &[src.usage(Access::Read)], |idle| {
            if idle.leaves_to_driver(src, dst, Way::Down)? {
                let to = Endpoint::slice(dst);
                // SAFETY: both sides are this long, and the copy is over before the borrow is.
                return unsafe { self.enqueue_copy(to, Endpoint::of(src), bytes, idle.raw) };
            }
            let grain = Grain::Coarse {
                host_address: dst.addr(),
            };
            // SAFETY: the submission claims the span.
            unsafe { idle.download(src, grain, &consume) }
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
