//! Streams to and from cudarc.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ::cudarc::driver::{CudaContext, CudaStream};
use cuda_driver::{Context, Device, Stream};

use super::cudarc_error;
use crate::{Error, Result, invalid};

/// cudarc's handle cannot own our stream, so this list does until it alone has that handle.
/// A weak reference would not do: `Arc::into_inner` lets a handle outlive its `Arc`.
static LENT: Mutex<Vec<(Arc<CudaStream>, Stream)>> = Mutex::new(Vec::new());

fn lent() -> MutexGuard<'static, Vec<(Arc<CudaStream>, Stream)>> {
    let mut lent = LENT.lock().unwrap_or_else(PoisonError::into_inner);
    lent.retain_mut(|(theirs, _)| Arc::get_mut(theirs).is_none());
    lent
}

/// Lets go of the streams that cudarc no longer uses, and so of their hold on its context.
pub(crate) fn release_unused_streams() {
    drop(lent());
}

/// Our stream as one of cudarc's. It stays alive, and so does `context`, for as long as cudarc uses
/// it, and until the next `lend_stream`, [`borrow_stream`] or [`reset_device`](crate::reset_device).
///
/// As when it makes a stream itself, cudarc starts to order its own slices between streams, and
/// synchronizes the context once for that.
///
/// # Errors
/// [`Error::InvalidArgument`] unless both belong to the same
/// primary context. [`Error::Capturing`] during a capture, whose graph could outlive cudarc's
/// slices. To capture cuBLAS on our tensors, give it [`Stream::as_raw`] inside
/// [`with_ptr`](crate::TensorRef::with_ptr).
pub fn lend_stream(stream: &Stream, context: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    let ours = our_context(context)?;
    if ours != *stream.context() {
        return Err(invalid("the stream does not belong to cudarc's context"));
    }
    if stream.is_capturing()? {
        let what = "lending a stream to cudarc";
        return Err(Error::Capturing { what });
    }
    ours.with_current(|| count_one_more_stream(context, &ours))??;
    // SAFETY: the stream is this context's, and the list keeps it alive. cudarc orders its slices
    // now that it counts the stream, and ours are lent only through `with_cudarc`.
    let theirs = unsafe { context.wrap_borrowed_stream(stream.as_raw().cast()) };
    cuda_driver::sys::shutdown::register(release_unused_streams);
    lent().push((theirs.clone(), stream.clone()));
    Ok(theirs)
}

/// cudarc orders nothing until it counts a stream that it made, and a borrowed one does not count.
/// So it makes one, which ends without its knowledge.
fn count_one_more_stream(theirs: &Arc<CudaContext>, ours: &Arc<Context>) -> Result<()> {
    if let Some(counted) = Arc::into_inner(theirs.new_stream().map_err(cudarc_error)?) {
        let counted = ManuallyDrop::new(counted);
        // SAFETY: `counted` is never used or dropped, so its context and handle are released once.
        unsafe {
            drop(Stream::from_raw(counted.cu_stream().cast(), ours.clone()));
            drop(ptr::read(counted.context()));
        }
    }
    Ok(())
}

/// cudarc's stream as one of ours, which keeps it alive and never destroys it. One that came from
/// [`lend_stream`] gives the original.
///
/// # Errors
/// [`Error::InvalidArgument`] unless its context is a primary one.
pub fn borrow_stream(stream: &Arc<CudaStream>) -> Result<Stream> {
    let context = our_context(stream.context())?;
    let is_it = |(theirs, _): &&(Arc<_>, _)| Arc::ptr_eq(theirs, stream);
    if let Some((_, original)) = lent().iter().find(is_it) {
        return Ok(original.clone());
    }
    // SAFETY: the stream is this context's, and the clone keeps it alive.
    Ok(unsafe { Stream::from_foreign(stream.cu_stream().cast(), context, stream.clone()) })
}

/// Only a primary context is certain to outlive the handles of both sides.
fn our_context(theirs: &CudaContext) -> Result<Arc<Context>> {
    let ours = Device::new(theirs.ordinal())?.primary_context()?;
    if ours.as_raw() != theirs.cu_ctx().cast() {
        return Err(invalid(
            "cudarc's context is not the device's primary one; make it with `CudaContext::new`",
        ));
    }
    Ok(ours)
}
