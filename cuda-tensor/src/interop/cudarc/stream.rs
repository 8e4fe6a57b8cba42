//! Streams to and from cudarc.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ::cudarc::driver::{CudaContext, CudaStream};
use cuda_driver::graph::Graph;
use cuda_driver::{Context, Device, Stream};

use super::cudarc_error;
use crate::{Error, Result, invalid, with_stream};

/// cudarc's handle cannot own our stream, so this list does until it alone has that handle.
/// A weak reference would not do: `Arc::into_inner` lets a handle outlive its `Arc`.
static LENT: Mutex<Vec<(Arc<CudaStream>, Stream)>> = Mutex::new(Vec::new());

/// The contexts in which we have made cudarc count a stream.
static COUNTING: Mutex<Vec<Weak<CudaContext>>> = Mutex::new(Vec::new());

fn lent() -> MutexGuard<'static, Vec<(Arc<CudaStream>, Stream)>> {
    let mut lent = LENT.lock().unwrap_or_else(PoisonError::into_inner);
    lent.retain_mut(|(theirs, _)| Arc::get_mut(theirs).is_none());
    lent
}

/// Lets go of the streams that cudarc no longer uses, and so of their hold on its context.
pub(crate) fn release_unused_streams() {
    drop(lent());
}

/// Wraps one of this crate's streams as a cudarc stream.
///
/// The stream and `context` stay alive for as long as cudarc uses them, and after that until the
/// next call of `lend_stream`, [`borrow_stream`] or [`reset_device`](crate::reset_device).
///
/// cudarc then starts to order its own slices between streams, as it does when it creates a stream
/// itself. It synchronizes the context once for that.
///
/// # Errors
/// [`Error::InvalidArgument`] unless both belong to the same
/// primary context. [`Error::Capturing`] during a capture, whose graph could outlive cudarc's
/// slices: lend the stream first, and then use [`capture`].
pub fn lend_stream(stream: &Stream, context: &Arc<CudaContext>) -> Result<Arc<CudaStream>> {
    let ours = our_context(context)?;
    if ours != *stream.context() {
        return Err(invalid("the stream does not belong to cudarc's context"));
    }
    if stream.is_capturing()? {
        let what = "lending a stream to cudarc (lend it first, and then use `cuda_tensor::cudarc::capture`)";
        return Err(Error::Capturing { what });
    }
    make_it_order_slices(context, &ours)?;
    // SAFETY: the stream is this context's, and the list keeps it alive. cudarc orders its slices
    // now that it counts the stream, and ours are lent only through `with_cudarc`.
    let theirs = unsafe { context.wrap_borrowed_stream(stream.as_raw().cast()) };
    cuda_driver::sys::shutdown::register(release_unused_streams);
    lent().push((theirs.clone(), stream.clone()));
    Ok(theirs)
}

/// Captures both tensor operations and the work that cudarc queues on `stream`, such as the calls
/// of a `CudaBlas` or an NCCL `Comm` that was made for that stream. In other respects it works like
/// [`crate::try_capture`].
///
/// Inside the closure, lend tensors on `stream` as usual. Run the same calls once before capturing,
/// so that cuBLAS and NCCL have made their first allocations. Other threads cannot use the stream
/// during the capture.
///
/// # Errors
/// Any error that the closure returns, and those of [`Stream::capture_in_place`] and
/// [`borrow_stream`].
///
/// # Safety
/// The graph keeps alive and orders only the tensors. Everything else that cudarc's work uses, such
/// as handles, communicators, modules and slices, must outlive the graph's last launch, and the
/// caller must order other work on it with each launch.
pub unsafe fn capture<R, E: From<Error>>(
    stream: &Arc<CudaStream>,
    record: impl FnOnce() -> Result<R, E>,
) -> Result<(Graph, R), E> {
    let ours = borrow_stream(stream)?;
    // SAFETY: the caller's promise.
    unsafe { ours.capture_in_place(|private| with_stream(private, record)) }
}

/// cudarc orders nothing unless it counts a stream that it made, and a borrowed one does not count.
pub(super) fn make_it_order_slices(theirs: &Arc<CudaContext>, ours: &Arc<Context>) -> Result<()> {
    let mut counting = COUNTING.lock().unwrap_or_else(PoisonError::into_inner);
    counting.retain(|context| context.strong_count() != 0);
    if !counting
        .iter()
        .any(|context| context.as_ptr() == Arc::as_ptr(theirs))
    {
        ours.with_current(|| count_one_more_stream(theirs, ours))??;
        counting.push(Arc::downgrade(theirs));
    }
    Ok(())
}

/// Has cudarc make a stream, which ends without its knowledge.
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

/// Wraps a cudarc stream as one of this crate's, which keeps it alive and never destroys it. For a
/// stream that came from [`lend_stream`], it returns the original.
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
