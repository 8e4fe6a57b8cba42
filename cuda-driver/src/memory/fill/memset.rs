//! The fills that the driver does by itself.

use cuda_sys::{CU_STREAM_LEGACY, CUdeviceptr, CUstream};

use super::shortest_repeat;
use crate::base::error::Result;
use crate::engine::resource::MemoryKind;

/// A write of one word of 1, 2 or 4 bytes, over aligned rows.
#[derive(Clone, Copy)]
pub(crate) struct Memset {
    pub(crate) start: CUdeviceptr,
    pub(crate) pitch: usize,
    pub(crate) word: u32,
    pub(crate) word_size: usize,
    /// In words.
    pub(crate) width: usize,
    pub(crate) height: usize,
}

impl Memset {
    /// One row of `bytes`. `None` if no word repeats to give `element` there.
    pub(crate) fn new(start: CUdeviceptr, bytes: usize, element: &[u8]) -> Option<Self> {
        let pattern = shortest_repeat(element);
        let word_size = pattern.len();
        if !matches!(word_size, 1 | 2 | 4) || !start.is_multiple_of(word_size as u64) {
            return None;
        }
        let mut word = [0; 4];
        word[..word_size].copy_from_slice(pattern);
        Some(Self {
            start,
            pitch: bytes,
            word: u32::from_le_bytes(word),
            word_size,
            width: bytes / word_size,
            height: 1,
        })
    }

    /// `height` such rows. `None` if the pitch would misalign some.
    pub(crate) fn repeated(self, height: usize, pitch: usize) -> Option<Self> {
        match height {
            1 => Some(self),
            _ if pitch == self.pitch => Some(Self {
                pitch: pitch * height,
                width: self.width * height,
                ..self
            }),
            _ => pitch.is_multiple_of(self.word_size).then_some(Self {
                pitch,
                height,
                ..self
            }),
        }
    }

    /// # Safety
    /// The rows are memory of this kind, ordered by the submission that gave `stream`.
    pub(crate) unsafe fn enqueue(self, kind: MemoryKind, stream: CUstream) -> Result<()> {
        let (at, pitch, width, height) = (self.start, self.pitch, self.width, self.height);
        let (byte, half, word) = (self.word as u8, self.word as u16, self.word);
        // The calls without `Async` use the legacy stream, and wait for all but device memory.
        let legacy = stream == CU_STREAM_LEGACY && kind == MemoryKind::Device;
        // SAFETY: the caller's promise, and the rows are aligned to the word.
        unsafe {
            match (self.word_size, height, legacy) {
                (1, 1, true) => call!(cu_memset_d8(at, byte, width)),
                (2, 1, true) => call!(cu_memset_d16(at, half, width)),
                (_, 1, true) => call!(cu_memset_d32(at, word, width)),
                (1, 1, false) => call!(cu_memset_d8_async(at, byte, width, stream)),
                (2, 1, false) => call!(cu_memset_d16_async(at, half, width, stream)),
                (_, 1, false) => call!(cu_memset_d32_async(at, word, width, stream)),
                (1, _, true) => call!(cu_memset_d2d8(at, pitch, byte, width, height)),
                (2, _, true) => call!(cu_memset_d2d16(at, pitch, half, width, height)),
                (_, _, true) => call!(cu_memset_d2d32(at, pitch, word, width, height)),
                (1, ..) => call!(cu_memset_d2d8_async(at, pitch, byte, width, height, stream)),
                (2, ..) => call!(cu_memset_d2d16_async(
                    at, pitch, half, width, height, stream
                )),
                _ => call!(cu_memset_d2d32_async(
                    at, pitch, word, width, height, stream
                )),
            }
        }
    }
}
