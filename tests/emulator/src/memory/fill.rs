//! The memset calls.

use std::ffi::{c_uchar, c_uint, c_ushort};
use std::slice;

use cuda_sys::{CUdeviceptr, CUstream};

use super::Access;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

pub(crate) struct Fill {
    address: CUdeviceptr,
    bytes: usize,
    element: Vec<u8>,
}

impl Work for Fill {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let host = run.access(self.address, self.bytes, Access::Write)?;
        // SAFETY: the range was checked, and nothing else runs meanwhile.
        repeat(
            unsafe { slice::from_raw_parts_mut(host, self.bytes) },
            &self.element,
        );
        Ok(Progress::Done)
    }
}

/// Repeats `pattern` by doubling, which is fast without optimisation too.
pub(crate) fn repeat(bytes: &mut [u8], pattern: &[u8]) {
    let mut filled = pattern.len().min(bytes.len());
    bytes[..filled].copy_from_slice(&pattern[..filled]);
    while filled < bytes.len() {
        let step = filled.min(bytes.len() - filled);
        bytes.copy_within(..step, filled);
        filled += step;
    }
}

impl Call {
    fn fill(
        &mut self,
        address: CUdeviceptr,
        element: &[u8],
        count: usize,
        stream: CUstream,
    ) -> Answer {
        self.stream(stream)?;
        if count == 0 {
            return Ok(());
        }
        ensure(address.is_multiple_of(element.len() as u64), INVALID_VALUE)?;
        let (bytes, export) = (count.saturating_mul(element.len()), self.export);
        self.block(export, address, bytes)?;
        self.enqueue(
            stream,
            Fill {
                address,
                bytes,
                element: element.to_vec(),
            },
        )
        .map(drop)
    }

    pub(crate) fn cu_memset_d8_async(
        &mut self,
        address: CUdeviceptr,
        value: c_uchar,
        count: usize,
        stream: CUstream,
    ) -> Answer {
        self.fill(address, &[value], count, stream)
    }

    pub(crate) fn cu_memset_d16_async(
        &mut self,
        address: CUdeviceptr,
        value: c_ushort,
        count: usize,
        stream: CUstream,
    ) -> Answer {
        self.fill(address, &value.to_le_bytes(), count, stream)
    }

    pub(crate) fn cu_memset_d32_async(
        &mut self,
        address: CUdeviceptr,
        value: c_uint,
        count: usize,
        stream: CUstream,
    ) -> Answer {
        self.fill(address, &value.to_le_bytes(), count, stream)
    }
}
