//! EGL images, streams and sync objects. Their handles are the pointers that EGL returns.
//!
//! You work on a [`Frame`], which is lent to a closure. A [`Consumer`] lends each frame that it
//! takes out of an EGL stream, such as a camera's. A [`Producer`] lends a frame to draw into, and
//! then puts it into an EGL stream. An [`Image`] lends the contents of an `EGLImageKHR`.

mod color;
mod consumer;
mod format;
mod frame;
mod image;
mod producer;

pub use color::ColorFormat;
pub use consumer::Consumer;
pub use format::{FrameFormat, FrameStorage};
pub use frame::Frame;
pub use image::{Image, event_from_sync};
pub use producer::Producer;

use cuda_sys::CUstream;

use crate::base::call::is_ready;
use crate::base::error::Error;
use crate::base::status::Status;

/// EGL streams report a time-out with the status of a kernel that ran too long, which is a fault.
/// Whether `stream` still answers tells the two apart.
///
/// # Safety
/// `stream` is alive and its context active.
unsafe fn timeout_or(error: Error, stream: CUstream) -> Error {
    if error.status() != Some(Status::LaunchTimeout) {
        return error;
    }
    // SAFETY: the caller's promise.
    let answer = is_ready(unsafe { call!(cu_stream_query(stream)) });
    answer.err().unwrap_or(Error::TimedOut)
}
