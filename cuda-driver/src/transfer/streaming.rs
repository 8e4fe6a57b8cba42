//! Copying into a slot that the device reads at once.

/// Writes past the cache where that pays: the device is slow to fetch lines that a core holds.
#[cfg(target_arch = "x86_64")]
pub(super) fn copy_for_device(dst: &mut [u8], src: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    const WORTHWHILE_FROM: usize = 32 << 10;

    if src.len() < WORTHWHILE_FROM || !dst.as_ptr().cast::<__m128i>().is_aligned() {
        return dst.copy_from_slice(src);
    }
    let ((dst_words, dst_tail), (src_words, src_tail)) =
        (dst.as_chunks_mut::<16>(), src.as_chunks::<16>());
    dst_tail.copy_from_slice(src_tail);
    // SAFETY: every x86-64 has SSE2, each word is 16 bytes and the destination's are aligned.
    // The fence orders the streaming stores before any other access.
    unsafe {
        for (to, from) in dst_words.iter_mut().zip(src_words) {
            _mm_stream_si128(
                to.as_mut_ptr().cast(),
                _mm_loadu_si128(from.as_ptr().cast()),
            );
        }
        _mm_sfence();
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy_for_device(dst: &mut [u8], src: &[u8]) {
    dst.copy_from_slice(src);
}
