//! The receiving end of an EGL stream.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};

use cuda_sys::{CUDA_EGL_INFINITE_TIMEOUT, CUeglStreamConnection};

use super::{Frame, timeout_or};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::engine::context::Context;
use crate::engine::stream::Stream;
use crate::graphics::explain;
use crate::graphics::lease::Lease;

/// Takes frames out of an `EGLStreamKHR`, such as a camera's. Dropping it disconnects.
pub struct Consumer {
    context: Arc<Context>,
    raw: Handle<CUeglStreamConnection>,
}

impl Consumer {
    /// Connects to `egl_stream`. The consumer must connect before the producer does.
    ///
    /// # Safety
    /// `egl_stream` outlives the result.
    #[doc(alias("cuEGLStreamConsumerConnect", "cuEGLStreamConsumerDisconnect"))]
    pub unsafe fn connect(context: &Arc<Context>, egl_stream: *mut c_void) -> Result<Self> {
        let egl_stream = Handle::non_null(egl_stream, "EGL stream")?.get();
        let _active = context.enter()?;
        // SAFETY: the caller's promise.
        let raw =
            unsafe { query!(cu_egl_stream_consumer_connect(_, egl_stream)) }.map_err(explain)?;
        Ok(Self {
            context: context.clone(),
            raw: Handle::new(raw),
        })
    }

    /// The context that frames arrive in.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The raw handle, valid while this consumer lives.
    pub fn as_raw(&self) -> CUeglStreamConnection {
        self.raw.get()
    }

    /// Waits for a frame and lends it to `f`. The frame is released after the work that `f` queues
    /// on it, even if `f` panics.
    ///
    /// If `timeout` passes and the EGL stream has `EGL_SUPPORT_REUSE_NV`, which is the default, `f`
    /// gets the last frame again. A timeout of `None`, or of more than 71 minutes, waits for ever.
    ///
    /// # Errors
    /// [`Error::TimedOut`](crate::Error::TimedOut) if no frame arrives in time, and the errors of
    /// [`Stream::with_mapped`].
    #[doc(alias("cuEGLStreamConsumerAcquireFrame", "cuEGLStreamConsumerReleaseFrame"))]
    #[doc(alias = "cuGraphicsResourceGetMappedEglFrame")]
    pub fn with_frame<R>(
        &mut self,
        stream: &Stream,
        timeout: Option<Duration>,
        f: impl FnOnce(&mut Frame<'_>) -> R,
    ) -> Result<R> {
        let micros = timeout.and_then(|timeout| timeout.as_micros().try_into().ok());
        let micros = micros.unwrap_or(CUDA_EGL_INFINITE_TIMEOUT);
        // SAFETY: the connection and the stream are alive, and the context is active.
        let acquire = |mut stream| unsafe {
            let (mut connection, mut resource) = (self.as_raw(), ptr::null_mut());
            call!(cu_egl_stream_consumer_acquire_frame(
                &mut connection,
                &mut resource,
                &mut stream,
                micros
            ))
            .map_err(|error| timeout_or(error, stream))?;
            Ok(resource)
        };
        let body = |lease: &Lease<'_>, resource| {
            // SAFETY: the frame is released only when the lease ends.
            Ok(f(&mut unsafe {
                Frame::of_resource(lease, resource, 0, 0)
            }?))
        };
        // SAFETY: as above, and the stream follows all use of the frame.
        let release = |mut stream, resource| unsafe {
            call!(cu_egl_stream_consumer_release_frame(
                &mut self.as_raw(),
                resource,
                &mut stream
            ))
        };
        Lease::run(&self.context, stream, acquire, body, release)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let raw = self.raw;
        // SAFETY: the connection is ours, and every frame has been released.
        self.context.dispose("an EGL consumer", move |_| unsafe {
            call!(cu_egl_stream_consumer_disconnect(&mut raw.get()))
        });
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("device", &self.context.device())
            .finish_non_exhaustive()
    }
}
