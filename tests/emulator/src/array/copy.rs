//! Pitched allocations, and the copies in two and three dimensions.

use std::ffi::c_uint;

use cuda_sys::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUdeviceptr, CUmemorytype, CUresult, CUstream,
};

use super::region::{Operand, operands};
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

const PITCH_ALIGNMENT: usize = 512;

impl Call {
    pub(crate) unsafe fn cu_mem_alloc_pitch(
        &mut self,
        address: *mut CUdeviceptr,
        pitch: *mut usize,
        width: usize,
        height: usize,
        access_size: c_uint,
    ) -> Answer {
        ensure(matches!(access_size, 4 | 8 | 16), INVALID_VALUE)?;
        let padded = width.checked_next_multiple_of(PITCH_ALIGNMENT);
        let padded = padded.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        // SAFETY: the API's contract.
        unsafe {
            put(pitch, padded)?;
            self.cu_mem_alloc(address, padded.saturating_mul(height))
        }
    }

    unsafe fn copy_2d(
        &mut self,
        copy: *const CUDA_MEMCPY2D,
        any_pitch: bool,
        stream: Option<CUstream>,
    ) -> Answer {
        // SAFETY: the API's contract.
        let copy = unsafe { copy.as_ref() }.ok_or(INVALID_VALUE)?;
        let sides = operands!(copy, (0, 0), (0, 0));
        let on_device =
            |side: &Operand| side.is_array() || side.kind == CUmemorytype::CU_MEMORYTYPE_DEVICE;
        let is_aligned =
            |side: &Operand| side.is_array() || side.pitch.is_multiple_of(PITCH_ALIGNMENT);
        // The driver may refuse these, and so the emulator does.
        let may_fail = sides.iter().all(on_device) && !sides.iter().all(is_aligned);
        ensure(any_pitch || !may_fail, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe { self.copy_region(sides, [copy.WidthInBytes, copy.Height, 1], stream) }
    }

    unsafe fn copy_3d(&mut self, copy: *const CUDA_MEMCPY3D, stream: Option<CUstream>) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            let copy = copy.as_ref().ok_or(INVALID_VALUE)?;
            self.copy_region(
                operands!(copy),
                [copy.WidthInBytes, copy.Height, copy.Depth],
                stream,
            )
        }
    }

    unsafe fn copy_peer(
        &mut self,
        copy: *const CUDA_MEMCPY3D_PEER,
        stream: Option<CUstream>,
    ) -> Answer {
        // SAFETY: the API's contract.
        let copy = unsafe { copy.as_ref() }.ok_or(INVALID_VALUE)?;
        let mut sides = operands!(copy);
        sides[0].context = Some(self.context(copy.dstContext)?.id);
        sides[1].context = Some(self.context(copy.srcContext)?.id);
        // SAFETY: the API's contract.
        unsafe { self.copy_region(sides, [copy.WidthInBytes, copy.Height, copy.Depth], stream) }
    }
}

macro_rules! entry_points {
    ($($name:ident($params:ty $(, $stream:ident)?) = $shared:ident($($argument:expr),*);)*) => {
        impl Call {$(
            pub(crate) unsafe fn $name(&mut self, copy: *const $params $(, $stream: CUstream)?) -> Answer {
                // SAFETY: the API's contract.
                unsafe { self.$shared(copy, $($argument),*) }
            }
        )*}
    };
}

entry_points! {
    cu_memcpy_2d(CUDA_MEMCPY2D) = copy_2d(false, None);
    cu_memcpy_2d_unaligned(CUDA_MEMCPY2D) = copy_2d(true, None);
    cu_memcpy_2d_async(CUDA_MEMCPY2D, stream) = copy_2d(false, Some(stream));
    cu_memcpy_3d(CUDA_MEMCPY3D) = copy_3d(None);
    cu_memcpy_3d_async(CUDA_MEMCPY3D, stream) = copy_3d(Some(stream));
    cu_memcpy_3d_peer(CUDA_MEMCPY3D_PEER) = copy_peer(None);
    cu_memcpy_3d_peer_async(CUDA_MEMCPY3D_PEER, stream) = copy_peer(Some(stream));
}
