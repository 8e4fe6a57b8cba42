//! Closures that a stream runs on the host.

use std::ffi::c_void;
use std::sync::Arc;

use cuda_sys::{CUhostFn, CUresult, CUstream};

use crate::base::error::Result;
use crate::base::sync::{Mutex, lock};
use crate::base::user_code::run_callback;
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

type Repeatable = Mutex<Box<dyn FnMut() + Send>>;

/// A closure that a graph calls at each replay.
pub(crate) struct Callback {
    data: *const Repeatable,
    resource: Arc<Resource>,
}

impl Callback {
    pub(crate) fn new(context: &Arc<Context>, closure: impl FnMut() + Send + 'static) -> Self {
        let closure: Arc<Repeatable> = Arc::new(Mutex::new(Box::new(closure)));
        Self {
            data: Arc::as_ptr(&closure),
            resource: Resource::keeping(context, closure),
        }
    }

    /// What the driver calls with [`data`](Self::data).
    pub(crate) fn function(&self) -> CUhostFn {
        /// # Safety
        /// `data` is that of a callback whose resource is alive.
        unsafe extern "C" fn call(data: *mut c_void) {
            // SAFETY: the resource keeps the closure until the work that lists it is done.
            let closure = unsafe { &*data.cast::<Repeatable>() };
            run_callback(|| lock(closure)());
        }
        Some(call)
    }

    pub(crate) fn data(&self) -> *mut c_void {
        self.data.cast_mut().cast()
    }

    /// Owns the closure. Work that calls it must list this as written.
    pub(crate) fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }
}

/// # Host callbacks
impl Stream {
    /// Runs `callback` on a thread of the driver, after the stream's earlier work and before its
    /// later work. In a capture, the graph owns the callback and runs it at each launch.
    ///
    /// Inside the callback, calls into this crate return
    /// [`Error::InCallback`](crate::Error::InCallback), and handles that it drops are released by a
    /// later call. A panic is caught and logged. The callback holds up other callbacks, so it must
    /// not wait for any work that was queued after it.
    ///
    /// If earlier work faults, the callback is dropped without being called, so a channel or guard
    /// that it owns wakes whoever waits for it. A callback that a graph owns is not dropped in that
    /// case.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// use cuda_driver::{Device, Stream};
    ///
    /// let stream = Stream::new(&Device::new(0)?.primary_context()?)?;
    /// let (done, finished) = std::sync::mpsc::channel();
    /// stream.launch_host_fn(move || done.send("idle").unwrap_or_default())?;
    /// assert_eq!(finished.recv()?, "idle");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(alias = "cuLaunchHostFunc")]
    pub fn launch_host_fn(&self, callback: impl FnMut() + Send + 'static) -> Result<()> {
        if !self.is_capturing()? {
            return self.launch_host_fn_once(callback);
        }
        let callback = Callback::new(self.context(), callback);
        let usage = Usage::new(callback.resource(), Access::Write);
        // SAFETY: the stream is alive, and the capture keeps the closure through the usage.
        self.submit(&[usage], |stream| unsafe {
            call!(cu_launch_host_func(
                stream,
                callback.function(),
                callback.data()
            ))
        })
    }

    /// Runs a closure that can be called only once, under the rules of
    /// [`launch_host_fn`](Self::launch_host_fn).
    ///
    /// # Errors
    /// [`Error::Capturing`](crate::Error::Capturing) in a capture.
    #[doc(alias = "cuStreamAddCallback")]
    pub fn launch_host_fn_once<F: FnOnce() + Send + 'static>(&self, callback: F) -> Result<()> {
        // Unlike a host function, this kind of callback is also called after a fault.
        /// # Safety
        /// `data` is a `Box<F>` that nothing else will use.
        unsafe extern "C" fn call<F: FnOnce()>(_: CUstream, status: CUresult, data: *mut c_void) {
            // SAFETY: the box below, which the driver passes to exactly one call.
            let callback = unsafe { Box::from_raw(data.cast::<F>()) };
            run_callback(move || {
                if status == CUresult::CUDA_SUCCESS {
                    callback();
                }
            });
        }
        let mut unqueued = Some(Box::new(callback));
        let active = self.context().enter()?;
        self.refuse_capture(&active, "a callback that can run only once")?;
        self.submit(&[], |stream| {
            let data = unqueued.take().map_or(std::ptr::null_mut(), Box::into_raw);
            // SAFETY: the stream is alive. The box is the driver's, unless the call fails.
            unsafe {
                call!(cu_stream_add_callback(
                    stream,
                    Some(call::<F>),
                    data.cast(),
                    0
                ))
                .inspect_err(|_| unqueued = Some(Box::from_raw(data)))
            }
        })
    }
}
