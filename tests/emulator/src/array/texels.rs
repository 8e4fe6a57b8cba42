//! Checked access to the bytes of rows, in arrays and in linear memory.

use std::slice;

use cuda_sys::{CUarray, CUdeviceptr, CUresult};

use super::create::Texels;
use super::format;
use crate::memory::Access;
use crate::schedule::Run;
use crate::state::Answer;

pub(super) const ILLEGAL_ADDRESS: CUresult = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

/// Fills `outside` from `stored` for a read, and the other way round for a write.
pub(super) fn exchange(stored: &mut [u8], outside: &mut [u8], access: Access) {
    match access {
        Access::Read => outside.copy_from_slice(stored),
        Access::Write => stored.copy_from_slice(outside),
    }
}

impl Run<'_> {
    pub(super) fn exchange_linear(
        &mut self,
        address: CUdeviceptr,
        bytes: &mut [u8],
        access: Access,
    ) -> Answer {
        let host = self.access_by_copy(address, bytes.len(), access)?;
        // SAFETY: the range was checked, and nothing else runs meanwhile.
        exchange(
            unsafe { slice::from_raw_parts_mut(host, bytes.len()) },
            bytes,
            access,
        );
        Ok(())
    }

    /// A part of one row that lies within the array, with x in bytes.
    pub(super) fn exchange_array(
        &mut self,
        array: CUarray,
        [x, y, z]: [usize; 3],
        bytes: &mut [u8],
        access: Access,
    ) -> Answer {
        let array = self.state.array(array).map_err(|_| ILLEGAL_ADDRESS)?;
        let (_, [pitch, rows, _]) = format::geometry(&array.descriptor)?;
        match array.texels {
            Texels::Block(start) => {
                self.exchange_linear(start + ((z * rows + y) * pitch + x) as u64, bytes, access)
            }
            Texels::Tiled { tiles, level } => tiles.exchange(self, level, [x, y, z], bytes, access),
            Texels::Planes(_) => Err(ILLEGAL_ADDRESS),
        }
    }
}
