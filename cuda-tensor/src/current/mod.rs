//! The calling thread's device and streams.
//!
//! Operations borrow their stream from here. A clone would write to a reference count that all
//! threads share, which costs more than a cached allocation does.

#[cfg(feature = "pyo3")]
mod guard;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::{iter, ptr};

use cuda_driver::graph::Graph;
use cuda_driver::{Context, Device, MemoryStatus, Result, Stream};

#[cfg(feature = "pyo3")]
pub(crate) use guard::StreamGuard;

/// One call of [`with_stream`], on that call's stack frame, or one guard.
struct Scope<'a> {
    stream: &'a Stream,
    outer: Cell<*const Scope<'static>>,
    outer_device: Cell<usize>,
}

thread_local! {
    static DEVICE: Cell<usize> = const { Cell::new(0) };
    static INNERMOST: Cell<*const Scope<'static>> = const { Cell::new(ptr::null()) };
    /// The shared streams of the primary contexts that this thread has used.
    static SHARED: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
}

/// Sets the device on which the calling thread creates new tensors. Existing tensors stay on their
/// devices, and a new thread starts with device 0.
///
/// # Errors
/// [`Error::NoSuchDevice`](crate::Error::NoSuchDevice) if there is no such device. The current
/// device is then unchanged.
pub fn set_device(ordinal: usize) -> Result<()> {
    Device::new(ordinal)?;
    DEVICE.set(ordinal);
    Ok(())
}

/// The number of the device on which the calling thread creates new tensors.
#[inline]
pub fn current_device() -> usize {
    DEVICE.get()
}

/// The stream on which this thread's tensor operations run, for the current device. Use it to
/// launch your own kernels. [`with_stream`] changes it.
pub fn current_stream() -> Result<Stream> {
    on_device(current_device(), |stream| Ok(stream.clone()))
}

/// Runs `f` with `stream` as this thread's current stream for that stream's device.
///
/// That device is also the current device until `f` returns. Calls may nest, and operations on
/// other devices keep their own streams. Outside any such call, all threads share one non-blocking
/// stream on each device.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::driver::Stream;
/// use cuda_tensor::{Tensor, current_stream, with_stream};
///
/// let side = Stream::new(current_stream()?.context())?;
/// let ones = with_stream(&side, || Tensor::full([4], 1u8))?;
/// assert_eq!(ones.to_vec()?, [1; 4]); // waits for the fill on `side`
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn with_stream<R>(stream: &Stream, f: impl FnOnce() -> R) -> R {
    let scope = Scope::inside_the_innermost(stream);
    INNERMOST.set(ptr::from_ref(&scope).cast());
    f()
}

impl<'a> Scope<'a> {
    fn inside_the_innermost(stream: &'a Stream) -> Self {
        Self {
            stream,
            outer: Cell::new(INNERMOST.get()),
            outer_device: Cell::new(DEVICE.replace(stream.device().ordinal())),
        }
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        INNERMOST.set(self.outer.get());
        DEVICE.set(self.outer_device.get());
    }
}

/// From the innermost outwards.
///
/// # Safety
/// No scope ends while the results are in use.
#[inline]
unsafe fn scopes<'a>() -> impl Iterator<Item = &'a Scope<'static>> {
    // SAFETY: a scope is linked only while it lives.
    let follow = |scope: *const Scope<'static>| unsafe { scope.as_ref() };
    iter::successors(follow(INNERMOST.get()), move |scope| {
        follow(scope.outer.get())
    })
}

/// Captures the tensor operations of a closure into a graph, instead of running them. Returns the
/// graph and the closure's result.
///
/// It calls [`Stream::capture`] on the current stream, and makes the capture's stream the current
/// one while the closure runs.
///
/// The graph keeps alive every tensor that it uses, including temporaries. A tensor that the
/// closure creates gets its values at each launch. Operations on other devices are not captured,
/// and run at once.
///
/// # Errors
/// Any error that the closure returns. Inside it, copies to and from the host return
/// [`Error::Capturing`](crate::Error::Capturing).
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{Tensor, capture, current_stream};
///
/// let mut input = Tensor::<u8>::zeros([2, 2])?;
/// let (graph, output) = capture(|| input.transpose(0, 1)?.cast::<f32>())?;
/// let step = graph.instantiate()?;
///
/// input.copy_from_host(&[1, 2, 3, 4])?;
/// current_stream()?.launch_graph(&step)?;
/// assert_eq!(output.to_vec()?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn capture<R>(record: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
    try_capture(record)
}

/// Captures like [`capture`], for a closure that has an error type of its own.
pub fn try_capture<R, E: From<crate::Error>>(
    record: impl FnOnce() -> Result<R, E>,
) -> Result<(Graph, R), E> {
    current_stream()?.try_capture(|private| with_stream(private, record))
}

/// Waits for the work on the [current stream](current_stream).
///
/// # Errors
/// [`Error::Fault`](crate::Error::Fault) if work has faulted, and
/// [`Error::Capturing`](crate::Error::Capturing) during a capture.
pub fn synchronize() -> Result<()> {
    on_device(current_device(), Stream::synchronize)
}

/// Reports how much memory the current device has, and how much of it this crate uses and caches.
///
/// ```
/// # cuda_emulator::install()?;
/// let tensor = cuda_tensor::Tensor::<f32>::empty([1024])?;
/// assert!(cuda_tensor::memory_status()?.allocated >= tensor.bytes());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn memory_status() -> Result<MemoryStatus> {
    on_device(current_device(), |stream| stream.context().memory_status())
}

/// Waits for the current device, and gives the memory of dropped tensors back to the driver.
pub fn trim() -> Result<()> {
    on_device(current_device(), |stream| stream.context().trim())
}

/// Loads this crate's kernels on the current device, and does what [`Context::preload`] does.
///
/// Without this call, the first operation that needs a kernel loads it, which waits for all work on
/// the device. After it, no fill, cast, copy, gather or join loads anything until the device is
/// [reset](reset_device). It takes about two seconds the first time on a machine, while the driver
/// compiles the kernels into its cache.
#[doc(alias("warm_up", "warmup"))]
pub fn preload() -> Result<()> {
    on_device(current_device(), |stream| {
        crate::kernels::preload(stream.context())?;
        stream.context().preload()
    })
}

/// Frees all memory that this process has in the current device's primary context. Older tensors,
/// on any thread, then return [`Error::DeviceReset`](crate::Error::DeviceReset), and are safe to
/// drop.
///
/// # Errors
/// [`Error::Busy`](crate::Error::Busy) while the device is in use. [`Device::reset`] lists the
/// cases.
pub fn reset_device() -> Result<()> {
    #[cfg(feature = "cudarc")]
    crate::cudarc::release_unused_streams();
    Device::new(current_device())?.reset()
}

/// Runs `f` with the stream for new tensors on `device`.
#[inline]
pub(crate) fn on_device<R>(device: usize, f: impl FnOnce(&Stream) -> Result<R>) -> Result<R> {
    let suits = |context: &Context| context.device().ordinal() == device && !context.is_reset();
    on_stream(device, suits, || Device::new(device)?.primary_context(), f)
}

/// Runs `f` with the stream for tensors that belong to `context`.
#[inline]
pub(crate) fn on_context<R>(
    context: &Arc<Context>,
    f: impl FnOnce(&Stream) -> Result<R>,
) -> Result<R> {
    let suits = |other: &Context| *other == **context;
    on_stream(context.device().ordinal(), suits, || Ok(context.clone()), f)
}

#[inline]
fn on_stream<R>(
    device: usize,
    suits: impl Fn(&Context) -> bool,
    context: impl FnOnce() -> Result<Arc<Context>>,
    f: impl FnOnce(&Stream) -> Result<R>,
) -> Result<R> {
    // SAFETY: the scopes belong to calls that enclose this one.
    let chosen = unsafe { scopes() }
        .map(|scope| scope.stream)
        .find(|stream| stream.device().ordinal() == device);

    // The list is gone while the thread's other thread-locals drop.
    let list = SHARED.try_with(ptr::from_ref).ok();
    // SAFETY: the thread cannot destroy the list during this call, which the borrow ends with.
    let list = list.and_then(|list| unsafe { &*list }.try_borrow().ok());
    let known = || list.as_ref()?.iter().find(|stream| suits(stream.context()));

    let found;
    let stream = match chosen.or_else(known) {
        Some(stream) => stream,
        None => {
            drop(list);
            found = remember_shared_stream(&context()?)?;
            &found
        }
    };
    f(stream)
}

#[cold]
fn remember_shared_stream(context: &Arc<Context>) -> Result<Stream> {
    let stream = context.shared_stream()?;
    // Any other context must be able to end when its user drops it.
    if context.is_primary() {
        let _ = SHARED.try_with(|list| {
            if let Ok(mut list) = list.try_borrow_mut() {
                list.retain(|known| known.device() != stream.device());
                list.push(stream.clone());
            }
        });
    }
    Ok(stream)
}
