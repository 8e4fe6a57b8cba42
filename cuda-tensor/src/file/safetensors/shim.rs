//! Reads of rows from a file, one after the other, until the transfer engine takes them as one job.

use std::fs::File;
use std::io::Read;

use cuda_driver::{BufferViewMut, Result, Stream};

use crate::file::input::ReadFrom;

const HOST_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct UploadBatch<'a>(Vec<(BufferViewMut<'a, u8>, &'a File, u64, usize, u64)>);

impl<'a> UploadBatch<'a> {
    pub(super) fn new() -> Self {
        Self::default()
    }

    pub(super) fn bypass_page_cache(&mut self, _: bool) {}

    pub(super) fn add_file_rows(
        &mut self,
        dst: BufferViewMut<'a, u8>,
        file: &'a File,
        offset: u64,
        row_bytes: usize,
        stride: u64,
    ) -> Result<()> {
        self.0.push((dst, file, offset, row_bytes, stride));
        Ok(())
    }
}

pub(super) trait UploadInTurn {
    fn upload_batch(&self, batch: UploadBatch<'_>) -> Result<()>;
}

impl UploadInTurn for Stream {
    fn upload_batch(&self, batch: UploadBatch<'_>) -> Result<()> {
        for (mut dst, file, offset, row_bytes, stride) in batch.0 {
            let step = (HOST_BYTES / row_bytes).max(1) * row_bytes;
            for start in (0..dst.len()).step_by(step) {
                let len = step.min(dst.len() - start);
                let mut dst = dst.slice_mut(start..start + len)?;
                let offset = offset + (start / row_bytes) as u64 * stride;
                if len == row_bytes {
                    self.copy_from_file(&mut dst, file, offset)?;
                    continue;
                }
                let mut rows = vec![0; len];
                for (index, row) in (0..).zip(rows.chunks_mut(row_bytes)) {
                    ReadFrom(file, offset + index * stride).read_exact(row)?;
                }
                self.copy_from_host(&mut dst, &rows)?;
            }
        }
        Ok(())
    }
}
