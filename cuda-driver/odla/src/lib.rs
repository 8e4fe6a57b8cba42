//! The ODLA memory API as a C library, `libcuda_odla`, declared in `include/ODLA/odla_memory.h`.
//!
//! The first call that needs the driver starts it. All memory is on device 0, in its primary
//! context, and copies are ordered with the legacy default stream as `cudaMemcpy` is.
//! Rust programs use `cuda-driver` instead.
//!
//! `CUDA_DRIVER_LIBRARY` names the driver's library, in place of the system's.

#![allow(non_snake_case, reason = "the names are ODLA's")]

mod blocks;
mod copy;
mod status;

use std::ffi::{c_int, c_void};
use std::ptr;

use blocks::Side;
pub use status::Status;
use status::{INVALID, guarded};

/// Allocates `size` bytes of device memory. `*ptr` is null for a size of 0, or on an error.
///
/// # Safety
/// `ptr` is null, or valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateDeviceMemory(ptr: *mut *mut c_void, size: usize) -> Status {
    // SAFETY: the caller's promise.
    unsafe { allocate(Side::Device, ptr, size) }
}

/// Allocates `size` zeroed bytes of pinned memory. `*ptr` is null for a size of 0, or on an error.
///
/// # Safety
/// `ptr` is null, or valid for a write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_AllocateHostMemory(ptr: *mut *mut c_void, size: usize) -> Status {
    // SAFETY: the caller's promise.
    unsafe { allocate(Side::Host, ptr, size) }
}

/// Waits for the device, and frees what [`odla_AllocateDeviceMemory`] gave. Null is allowed.
///
/// # Safety
/// The memory is not used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeDeviceMemory(ptr: *mut c_void) -> Status {
    guarded(|| blocks::free(Side::Device, ptr.addr()))
}

/// Waits for the device, and frees what [`odla_AllocateHostMemory`] gave. Null is allowed.
///
/// # Safety
/// The memory is not used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_FreeHostMemory(ptr: *mut c_void) -> Status {
    guarded(|| blocks::free(Side::Host, ptr.addr()))
}

/// Copies `size` bytes, and returns when that is complete. `kind` is 0 for host to host, 1 for
/// host to device, 2 for device to host and 3 for device to device.
///
/// # Safety
/// A pointer that is not null, and not from this library, is valid for `size` bytes. Nothing else
/// writes either range, or reads `dst`, during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn odla_CopyMemory(
    dst: *mut c_void,
    src: *const c_void,
    size: usize,
    kind: c_int,
) -> Status {
    guarded(|| {
        let sides = match kind {
            0 => (Side::Host, Side::Host),
            1 => (Side::Device, Side::Host),
            2 => (Side::Host, Side::Device),
            3 => (Side::Device, Side::Device),
            _ => return INVALID,
        };
        // SAFETY: the caller's promise.
        unsafe { copy::copy(dst.cast(), src.cast(), size, sides) }
    })
}

/// # Safety
/// `output` is null, or valid for a write.
unsafe fn allocate(side: Side, output: *mut *mut c_void, size: usize) -> Status {
    guarded(|| {
        if output.is_null() {
            return INVALID;
        }
        let allocated = blocks::allocate(side, size);
        // SAFETY: the caller's promise.
        unsafe { output.write(allocated.unwrap_or(ptr::null_mut()).cast()) };
        allocated.map(drop)
    })
}
