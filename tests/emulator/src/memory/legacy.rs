//! The copies and memsets without `Async`. They use the legacy stream, and wait unless all their
//! memory is on devices.

use std::ffi::{c_uchar, c_uint, c_ushort, c_void};

use cuda_sys::{CU_STREAM_LEGACY as LEGACY, CUcontext, CUdeviceptr};

use super::space::is_device_address;
use crate::state::{Answer, Call};

impl Call {
    /// Ends a call that has queued its work on these addresses.
    pub(crate) fn finish_legacy(&mut self, addresses: &[CUdeviceptr]) -> Answer {
        if addresses.iter().all(|&address| is_device_address(address)) {
            return Ok(());
        }
        self.cu_stream_synchronize(LEGACY)
    }

    pub(crate) unsafe fn cu_memcpy(
        &mut self,
        dst: CUdeviceptr,
        src: CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_async(dst, src, bytes, LEGACY) }?;
        self.finish_legacy(&[dst, src])
    }

    pub(crate) unsafe fn cu_memcpy_htod(
        &mut self,
        dst: CUdeviceptr,
        src: *const c_void,
        bytes: usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_htod_async(dst, src, bytes, LEGACY) }?;
        // From pageable memory it returns once the bytes are staged.
        match self.space.find(src as u64) {
            Some(_) => self.finish_legacy(&[src as u64]),
            None => Ok(()),
        }
    }

    pub(crate) unsafe fn cu_memcpy_dtoh(
        &mut self,
        dst: *mut c_void,
        src: CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_dtoh_async(dst, src, bytes, LEGACY) }?;
        self.finish_legacy(&[dst as u64])
    }

    pub(crate) fn cu_memcpy_dtod(
        &mut self,
        dst: CUdeviceptr,
        src: CUdeviceptr,
        bytes: usize,
    ) -> Answer {
        self.cu_memcpy_dtod_async(dst, src, bytes, LEGACY)
    }

    pub(crate) fn cu_memcpy_peer(
        &mut self,
        dst: CUdeviceptr,
        dst_context: CUcontext,
        src: CUdeviceptr,
        src_context: CUcontext,
        bytes: usize,
    ) -> Answer {
        self.cu_memcpy_peer_async(dst, dst_context, src, src_context, bytes, LEGACY)
    }
}

macro_rules! memsets {
    ($($linear:ident $linear_async:ident $rows:ident $rows_async:ident $word:ty;)*) => {
        impl Call {$(
            pub(crate) fn $linear(&mut self, at: CUdeviceptr, word: $word, count: usize) -> Answer {
                self.$linear_async(at, word, count, LEGACY)?;
                self.finish_legacy(&[at])
            }

            pub(crate) fn $rows(
                &mut self,
                at: CUdeviceptr,
                pitch: usize,
                word: $word,
                width: usize,
                height: usize,
            ) -> Answer {
                self.$rows_async(at, pitch, word, width, height, LEGACY)?;
                self.finish_legacy(&[at])
            }
        )*}
    };
}

memsets! {
    cu_memset_d8 cu_memset_d8_async cu_memset_d2d8 cu_memset_d2d8_async c_uchar;
    cu_memset_d16 cu_memset_d16_async cu_memset_d2d16 cu_memset_d2d16_async c_ushort;
    cu_memset_d32 cu_memset_d32_async cu_memset_d2d32 cu_memset_d2d32_async c_uint;
}
