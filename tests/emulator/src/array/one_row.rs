//! The copies to and from arrays of one dimension.

use std::ffi::c_void;

use cuda_sys::{CUarray, CUdeviceptr, CUmemorytype, CUstream};

use super::region::Operand;
use crate::state::{Answer, Call};

fn array(array: CUarray, x: usize) -> Operand {
    Operand::array(array, [x, 0, 0])
}

fn device(address: CUdeviceptr) -> Operand {
    Operand::linear(CUmemorytype::CU_MEMORYTYPE_DEVICE, address, 0, 0)
}

fn host(address: *const c_void) -> Operand {
    Operand::linear(CUmemorytype::CU_MEMORYTYPE_HOST, address as u64, 0, 0)
}

macro_rules! entry_points {
    ($($name:ident($($parameter:ident: $type:ty),* $(; $stream:ident)?) = $dst:expr, $src:expr;)*) => {
        impl Call {$(
            pub(crate) unsafe fn $name(&mut self, $($parameter: $type,)* bytes: usize $(, $stream: CUstream)?) -> Answer {
                let stream = [$($stream)?].first().copied();
                // SAFETY: the API's contract.
                unsafe { self.copy_region([$dst, $src], [bytes, 1, 1], stream) }
            }
        )*}
    };
}

entry_points! {
    cu_memcpy_atoa(dst: CUarray, to: usize, src: CUarray, from: usize) = array(dst, to), array(src, from);
    cu_memcpy_atod(dst: CUdeviceptr, src: CUarray, x: usize) = device(dst), array(src, x);
    cu_memcpy_dtoa(dst: CUarray, x: usize, src: CUdeviceptr) = array(dst, x), device(src);
    cu_memcpy_atoh(dst: *mut c_void, src: CUarray, x: usize) = host(dst), array(src, x);
    cu_memcpy_htoa(dst: CUarray, x: usize, src: *const c_void) = array(dst, x), host(src);
    cu_memcpy_atoh_async(dst: *mut c_void, src: CUarray, x: usize; queue) = host(dst), array(src, x);
    cu_memcpy_htoa_async(dst: CUarray, x: usize, src: *const c_void; queue) = array(dst, x), host(src);
}
