//! A small Python extension that trades tensors with PyTorch and CuPy through DLPack.
//!
//! `cargo build --release --example extension` makes a C library, which needs no Python headers.
//! `tests/interop/extension.py` loads it with ctypes, and wraps its tensors in Python's protocol.
//!
//! Each function returns null or `false` on failure, and `extension_error` then says why.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr::NonNull;

use cuda_tensor::dlpack::{ConsumerStream, Import, stream_number};
use cuda_tensor::{DynTensor, Result, Tensor, current_stream};

thread_local! {
    static ERROR: RefCell<CString> = RefCell::default();
}

fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    let remember =
        |error: cuda_tensor::Error| ERROR.set(CString::new(error.to_string()).unwrap_or_default());
    work().map_err(remember).ok()
}

/// The message of this thread's latest failure, valid until its next one.
#[unsafe(no_mangle)]
pub extern "C" fn extension_error() -> *const c_char {
    ERROR.with_borrow(|message| message.as_ptr())
}

/// The number to pass to a producer's `__dlpack__`, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn extension_stream() -> i64 {
    attempt(current_stream).map_or(0, |stream| stream_number(&stream))
}

/// A new `f32` vector.
#[unsafe(no_mangle)]
pub extern "C" fn extension_full(len: usize, value: f32) -> Option<Box<DynTensor>> {
    attempt(|| Tensor::full([len], value)).map(|tensor| Box::new(tensor.into()))
}

/// Takes over a producer's tensor. One that cannot be written is copied.
///
/// # Safety
/// As [`Import::from_versioned`] or [`Import::from_legacy`], on [`extension_stream`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn extension_import(
    managed: NonNull<c_void>,
    is_versioned: bool,
) -> Option<Box<DynTensor>> {
    let import = || {
        let stream = current_stream()?;
        // SAFETY: the caller's promise.
        let import = unsafe {
            match is_versioned {
                true => Import::from_versioned(managed.cast(), &stream),
                false => Import::from_legacy(managed.cast(), &stream),
            }
        }?;
        let copy = |refusal: cuda_tensor::Recoverable<Import>| refusal.into_parts().1.to_tensor();
        import.into_tensor().or_else(copy)
    };
    attempt(import).map(Box::new)
}

/// Shares a tensor with a consumer.
///
/// # Safety
/// As [`ConsumerStream::from_number`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn extension_export(
    tensor: &mut DynTensor,
    stream: Option<&i64>,
    is_versioned: bool,
) -> Option<NonNull<c_void>> {
    // SAFETY: the caller's promise.
    let consumer = unsafe { ConsumerStream::from_number(stream.copied()) };
    let export = attempt(|| tensor.to_dlpack_mut(consumer?))?;
    Some(match is_versioned {
        true => export.into_versioned().cast(),
        false => export.into_legacy().cast(),
    })
}

/// A row-major copy.
#[unsafe(no_mangle)]
pub extern "C" fn extension_contiguous(tensor: &DynTensor) -> Option<Box<DynTensor>> {
    attempt(|| tensor.try_clone()).map(Box::new)
}

/// Sets every element of an `f32` tensor.
#[unsafe(no_mangle)]
pub extern "C" fn extension_fill(tensor: &mut DynTensor, value: f32) -> bool {
    attempt(|| tensor.view_mut()?.fill(value)).is_some()
}

/// The number of a tensor's device.
#[unsafe(no_mangle)]
pub extern "C" fn extension_device(tensor: &DynTensor) -> usize {
    tensor.device()
}

/// Drops a tensor. Its memory lives on while a consumer has it.
#[unsafe(no_mangle)]
pub extern "C" fn extension_free(_tensor: Box<DynTensor>) {}

/// Waits for the extension's stream, and runs the deleters of imports that were waiting for it.
#[unsafe(no_mangle)]
pub extern "C" fn extension_synchronize() -> bool {
    attempt(cuda_tensor::synchronize).is_some()
}
