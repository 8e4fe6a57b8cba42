//! Copies on the host that steer the processor's cache. Only x86-64 has more than a plain copy.

use std::ptr;

/// From here on a copy into a slot writes past the cache: the device is slow to fetch lines that a
/// core holds. Below it, that is much slower, as if the driver read the slot itself.
const LONG_FOR_DEVICE: usize = (24 << 10) + 1;
/// From here on a transfer has several threads, which would take lines from each other.
const LONG_TRANSFER: usize = super::chunks::THREADED_FROM;
const LINE: usize = 64;
const PAGE: usize = 4096;
/// How many pages a copy reads side by side.
const PAGES: usize = 4;

/// Copies into a slot that the device reads at once.
pub(super) fn copy_for_device(dst: &mut [u8], src: &[u8]) {
    if src.len() < LONG_FOR_DEVICE || !dst.as_ptr().addr().is_multiple_of(LINE) {
        return dst.copy_from_slice(src);
    }
    // So short a source is likely in the cache, and `copy_past_cache`'s prefetching would slow it.
    let ((dst_lines, dst_tail), (src_lines, src_tail)) =
        (dst.as_chunks_mut::<LINE>(), src.as_chunks::<LINE>());
    dst_tail.copy_from_slice(src_tail);
    for (to, from) in dst_lines.iter_mut().zip(src_lines) {
        // SAFETY: both are a line long, the destination is aligned, and the fence follows.
        unsafe { cache::stream_line(to.as_mut_ptr(), from.as_ptr()) };
    }
    cache::fence();
}

/// Takes the cache misses of a later [`copy_for_device`] now, while the device is busy.
pub(super) fn prepare_for_copy(dst: &[u8]) {
    if dst.len() < LONG_FOR_DEVICE {
        for line in dst.chunks(LINE) {
            cache::prefetch_near(line.as_ptr());
        }
    }
}

/// Copies one part of a transfer of `total` bytes. The C library would see only the part, and so
/// copy through the cache, at half the rate.
///
/// # Safety
/// `dst` is valid for writing `src.len()` bytes, none of which is in `src`.
pub(crate) unsafe fn copy_part(dst: *mut u8, src: &[u8], total: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if cache::CAN_STREAM && total >= LONG_TRANSFER && src.len() >= PAGE {
            copy_past_cache(dst, src);
        } else {
            ptr::copy_nonoverlapping(src.as_ptr(), dst, src.len());
        }
    }
}

/// A core's own prefetching stops at the end of a page, so this reads several side by side and asks
/// for the next.
///
/// # Safety
/// As [`copy_part`].
unsafe fn copy_past_cache(dst: *mut u8, src: &[u8]) {
    const BLOCK: usize = PAGES * PAGE;
    let (len, src) = (src.len(), src.as_ptr());
    let start = (dst.addr().wrapping_neg() % LINE).min(len);
    let [blocks_end, end] = [BLOCK, LINE].map(|unit| len - (len - start) % unit);
    // SAFETY: the caller's promise. The destination's lines in `start..end` are aligned, and the
    // fence comes before any other access to them.
    unsafe {
        let copy_line = |at: usize| {
            cache::prefetch_far(src.wrapping_add(at + BLOCK));
            cache::stream_line(dst.add(at), src.add(at));
        };
        ptr::copy_nonoverlapping(src, dst, start);
        for block in (start..blocks_end).step_by(BLOCK) {
            for line in (0..PAGE).step_by(LINE) {
                (0..PAGES).for_each(|page| copy_line(block + page * PAGE + line));
            }
        }
        (blocks_end..end).step_by(LINE).for_each(copy_line);
        cache::fence();
        ptr::copy_nonoverlapping(src.add(end), dst.add(end), len - end);
    }
}

#[cfg(target_arch = "x86_64")]
mod cache {
    use std::arch::x86_64::{
        __m128i, _MM_HINT_T0, _MM_HINT_T1, _mm_prefetch, _mm_sfence, _mm_stream_si128,
    };

    pub(super) const CAN_STREAM: bool = true;

    /// # Safety
    /// Both hold a line, `dst` is aligned to one, and [`fence`] comes before its next access.
    #[inline(always)]
    pub(super) unsafe fn stream_line(dst: *mut u8, src: *const u8) {
        // SAFETY: the caller's promise, and every x86-64 has SSE2.
        unsafe {
            let words = src.cast::<[__m128i; 4]>().read_unaligned();
            for (index, word) in words.into_iter().enumerate() {
                _mm_stream_si128(dst.cast::<__m128i>().add(index), word);
            }
        }
    }

    #[inline(always)]
    pub(super) fn fence() {
        // SAFETY: every x86-64 has SSE.
        unsafe { _mm_sfence() }
    }

    #[inline(always)]
    pub(super) fn prefetch_near(address: *const u8) {
        // SAFETY: every x86-64 has SSE, and a prefetch faults at no address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    pub(super) fn prefetch_far(address: *const u8) {
        // SAFETY: as above.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod cache {
    pub(super) const CAN_STREAM: bool = false;

    /// # Safety
    /// Both hold a line.
    pub(super) unsafe fn stream_line(dst: *mut u8, src: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { dst.copy_from_nonoverlapping(src, super::LINE) }
    }

    pub(super) fn fence() {}

    pub(super) fn prefetch_near(_: *const u8) {}

    pub(super) fn prefetch_far(_: *const u8) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks `copy` at every alignment of the destination, with untouched bytes on both sides.
    fn assert_copies(copy: impl Fn(&mut [u8], &[u8])) {
        let data: Vec<u8> = (0..20 * PAGE).map(|index| (index % 251) as u8).collect();
        for len in [0, 1, LINE - 1, 4 * PAGE, 8 * PAGE + LINE - 1, 19 * PAGE + 5] {
            for shift in 0..=LINE {
                let (src, mut found) = (&data[shift / 2..][..len], vec![255; len + 2 * LINE]);
                let mut expected = found.clone();
                expected[shift..][..len].copy_from_slice(src);
                copy(&mut found[shift..][..len], src);
                assert!(found == expected, "{len} bytes at {shift}");
            }
        }
    }

    #[test]
    fn every_copy_writes_exactly_its_bytes() {
        assert_copies(copy_for_device);
        for total in [0, LONG_TRANSFER] {
            // SAFETY: the two slices are distinct, and equally long.
            assert_copies(|dst, src| unsafe { copy_part(dst.as_mut_ptr(), src, total) });
        }
    }
}
