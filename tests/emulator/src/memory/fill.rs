//! The memset calls.

use std::ffi::{c_uchar, c_uint, c_ushort};
use std::slice;

use cuda_sys::{CUDA_MEMSET_NODE_PARAMS, CUdeviceptr, CUstream};

use super::{Access, MAX_PITCH};
use crate::graph::Parameters;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

pub(crate) struct Fill {
    address: CUdeviceptr,
    pitch: usize,
    row_bytes: usize,
    rows: usize,
    element: Vec<u8>,
}

impl Work for Fill {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        for row in 0..self.rows {
            let address = self.address + (row * self.pitch) as u64;
            let host = run.access(address, self.row_bytes, Access::Write)?;
            // SAFETY: the range was checked, and nothing else runs meanwhile.
            let bytes = unsafe { slice::from_raw_parts_mut(host, self.row_bytes) };
            repeat(bytes, &self.element);
        }
        Ok(Progress::Done)
    }

    fn parameters(&self) -> Option<Parameters> {
        let mut value = [0; 4];
        value[..self.element.len()].copy_from_slice(&self.element);
        Some(Parameters::Fill(CUDA_MEMSET_NODE_PARAMS {
            dst: self.address,
            pitch: self.pitch,
            value: u32::from_le_bytes(value),
            elementSize: self.element.len() as u32,
            width: self.row_bytes / self.element.len(),
            height: self.rows,
        }))
    }
}

/// Repeats `pattern` by doubling, which is fast without optimisation too.
fn repeat(bytes: &mut [u8], pattern: &[u8]) {
    let mut filled = pattern.len().min(bytes.len());
    bytes[..filled].copy_from_slice(&pattern[..filled]);
    while filled < bytes.len() {
        let step = filled.min(bytes.len() - filled);
        bytes.copy_within(..step, filled);
        filled += step;
    }
}

impl Call {
    /// The checked work of a memset of `height` rows of `width` elements.
    fn fill_work(
        &mut self,
        address: CUdeviceptr,
        pitch: usize,
        element: &[u8],
        [width, rows]: [usize; 2],
    ) -> Answer<Fill> {
        let (row_bytes, export) = (width.saturating_mul(element.len()), self.export);
        let rows = if width == 0 { 0 } else { rows };
        if rows != 0 {
            let is_aligned = |bytes: usize| bytes.is_multiple_of(element.len());
            let pitch_fits = is_aligned(pitch) && (row_bytes..=MAX_PITCH).contains(&pitch);
            ensure(
                is_aligned(address as usize) && (rows == 1 || pitch_fits),
                INVALID_VALUE,
            )?;
            let bytes = (rows - 1).saturating_mul(pitch).saturating_add(row_bytes);
            self.block(export, address, bytes)?;
        }
        let element = element.to_vec();
        Ok(Fill {
            address,
            pitch,
            row_bytes,
            rows,
            element,
        })
    }
}

macro_rules! memsets {
    ($($linear:ident $rows:ident $word:ty;)*) => {
        impl Call {$(
            pub(crate) fn $linear(
                &mut self,
                address: CUdeviceptr,
                word: $word,
                count: usize,
                stream: CUstream,
            ) -> Answer {
                self.$rows(address, 0, word, count, 1, stream)
            }

            pub(crate) fn $rows(
                &mut self,
                address: CUdeviceptr,
                pitch: usize,
                word: $word,
                width: usize,
                height: usize,
                stream: CUstream,
            ) -> Answer {
                self.stream(stream)?;
                match self.fill_work(address, pitch, &word.to_le_bytes(), [width, height])? {
                    Fill { rows: 0, .. } => Ok(()),
                    fill => self.enqueue(stream, fill).map(drop),
                }
            }
        )*}
    };
}

memsets! {
    cu_memset_d8_async cu_memset_d2d8_async c_uchar;
    cu_memset_d16_async cu_memset_d2d16_async c_ushort;
    cu_memset_d32_async cu_memset_d2d32_async c_uint;
}
