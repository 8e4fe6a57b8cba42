//! The host bytes behind emulated memory.

use std::alloc::{self, Layout};

use cuda_sys::CUresult;

use crate::state::Answer;

/// New memory holds this, which no test expects by accident.
const POISON: u8 = 0xA5;

pub(crate) struct Storage {
    start: *mut u8,
    layout: Layout,
}

impl Storage {
    pub(crate) fn poisoned(bytes: usize) -> Answer<Self> {
        let full = CUresult::CUDA_ERROR_OUT_OF_MEMORY;
        let layout = Layout::from_size_align(bytes.max(1), 512).map_err(|_| full)?;
        // SAFETY: the size is not zero.
        let start = unsafe { alloc::alloc(layout) };
        crate::state::ensure(!start.is_null(), full)?;
        // SAFETY: the block is new, and this long.
        unsafe { start.write_bytes(POISON, bytes) };
        Ok(Self { start, layout })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: allocated in `poisoned` with this layout.
        unsafe { alloc::dealloc(self.start, self.layout) };
    }
}
