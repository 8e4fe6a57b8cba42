//! Copies of linear memory.

use std::ffi::c_void;
use std::slice;

use cuda_sys::{CUDA_MEMCPY3D, CUcontext, CUdeviceptr, CUmemorytype, CUstream};

use super::Access;
use super::space::is_device_address;
use crate::graph::Parameters;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure};

enum Source {
    Known(CUdeviceptr),
    /// The driver reads pageable memory before the call returns.
    Staged(Vec<u8>),
}

enum Destination {
    Known(CUdeviceptr),
    /// The call does not return until it is written.
    Pageable(*mut u8),
}

pub(crate) struct Copy {
    dst: Destination,
    src: Source,
    bytes: usize,
}

impl Work for Copy {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        let src = match &self.src {
            Source::Known(address) => run.access_by_copy(*address, self.bytes, Access::Read)?,
            Source::Staged(bytes) => bytes.as_ptr(),
        };
        let dst = match self.dst {
            Destination::Known(address) => {
                run.access_by_copy(address, self.bytes, Access::Write)?
            }
            Destination::Pageable(host) => host,
        };
        // SAFETY: both ranges were checked, or belong to a caller that is still waiting.
        unsafe { dst.copy_from(src, self.bytes) };
        Ok(Progress::Done)
    }

    fn parameters(&self) -> Option<Parameters> {
        let (&Destination::Known(dst), &Source::Known(src)) = (&self.dst, &self.src) else {
            return None;
        };
        let kind = |address| match is_device_address(address) {
            true => CUmemorytype::CU_MEMORYTYPE_DEVICE,
            false => CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        };
        Some(Parameters::Copy(CUDA_MEMCPY3D {
            srcMemoryType: kind(src),
            srcDevice: src,
            dstMemoryType: kind(dst),
            dstDevice: dst,
            WidthInBytes: self.bytes,
            Height: 1,
            Depth: 1,
            ..Default::default()
        }))
    }
}

impl Call {
    /// Whether the driver knows the range, as opposed to its being pageable memory.
    pub(crate) fn is_known(&mut self, address: CUdeviceptr, bytes: usize) -> Answer<bool> {
        ensure(address != 0, INVALID_VALUE)?;
        if !is_device_address(address) && self.space.find(address).is_none() {
            return Ok(false);
        }
        let export = self.export;
        self.block(export, address, bytes).map(|_| true)
    }

    pub(crate) unsafe fn cu_memcpy_async(
        &mut self,
        dst: CUdeviceptr,
        src: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.stream(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let waits = !self.is_known(dst, bytes)?;
        let dst = if waits {
            Destination::Pageable(dst as *mut u8)
        } else {
            Destination::Known(dst)
        };
        let src = if self.is_known(src, bytes)? {
            Source::Known(src)
        } else {
            // SAFETY: the API's contract.
            Source::Staged(unsafe { slice::from_raw_parts(src as *const u8, bytes) }.to_vec())
        };
        let done = self.enqueue(stream, Copy { dst, src, bytes })?;
        if waits { self.wait_for(&done) } else { Ok(()) }
    }

    /// For the calls that name a side as device memory.
    fn ensure_known(&mut self, address: CUdeviceptr, bytes: usize) -> Answer {
        ensure(bytes == 0 || self.is_known(address, bytes)?, INVALID_VALUE)
    }

    pub(crate) unsafe fn cu_memcpy_htod_async(
        &mut self,
        dst: CUdeviceptr,
        src: *const c_void,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.ensure_known(dst, bytes)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_async(dst, src as u64, bytes, stream) }
    }

    pub(crate) unsafe fn cu_memcpy_dtoh_async(
        &mut self,
        dst: *mut c_void,
        src: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.ensure_known(src, bytes)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_memcpy_async(dst as u64, src, bytes, stream) }
    }

    pub(crate) fn cu_memcpy_dtod_async(
        &mut self,
        dst: CUdeviceptr,
        src: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.ensure_known(dst, bytes)?;
        self.ensure_known(src, bytes)?;
        // SAFETY: neither side is pageable memory.
        unsafe { self.cu_memcpy_async(dst, src, bytes, stream) }
    }

    pub(crate) fn cu_memcpy_peer_async(
        &mut self,
        dst: CUdeviceptr,
        dst_context: CUcontext,
        src: CUdeviceptr,
        src_context: CUcontext,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.context(dst_context)?;
        self.context(src_context)?;
        self.cu_memcpy_dtod_async(dst, src, bytes, stream)
    }
}
