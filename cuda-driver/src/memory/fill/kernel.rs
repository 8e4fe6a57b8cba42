//! The kernel behind fills that no memset can do.

use std::ffi::CStr;

use bytemuck::bytes_of;
use cuda_sys::{CUdeviceptr, CUstream};

use crate::base::error::{Error, Result};
use crate::memory::builtin::{Builtin, Source};

const THREADS: u32 = 128;
const WORDS_PER_THREAD: usize = 2;

/// The longest pattern of one launch.
pub(super) const WIDTH: usize = 16;

pub(crate) struct Fill;

impl Source for Fill {
    const PTX: &str = concat!(include_str!("fill.ptx"), "\0");
    const NAME: &CStr = c"cuda_driver_fill";
}

impl Builtin<Fill> {
    /// Repeats `pattern` from `start` on.
    ///
    /// # Safety
    /// The stream may write that range. The pattern's length divides [`WIDTH`], or equals `bytes`.
    pub(super) unsafe fn fill(
        &self,
        start: CUdeviceptr,
        bytes: usize,
        pattern: &[u8],
        stream: CUstream,
    ) -> Result<()> {
        let mut word = [0; WIDTH];
        for (index, &byte) in pattern.iter().cycle().take(WIDTH).enumerate() {
            word[(start as usize + index) % WIDTH] = byte;
        }
        let word = u128::from_le_bytes(word);
        let words_per_block = THREADS as usize * WORDS_PER_THREAD;
        let values = [
            start,
            bytes as u64,
            word as u64,
            (word >> 64) as u64,
            words_per_block as u64,
        ];
        let blocks = i32::try_from(bytes.div_ceil(words_per_block * WIDTH));
        let blocks = blocks.map_err(|_| Error::unsupported("a fill of more than 8 TiB"))? as u32;
        // SAFETY: the arguments are those of fill.cu, which writes only the caller's range.
        unsafe { self.launch(blocks, THREADS, values.each_ref().map(bytes_of), stream) }
    }
}
