//! EGL images and sync objects, which the driver takes on Tegra devices.

use std::ffi::c_void;
use std::sync::Arc;

use cuda_sys::CUevent_flags;

use super::Frame;
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::event::{Event, EventFlags};
use crate::engine::stream::{Stream, drain};
use crate::graphics::lease::Lease;
use crate::graphics::{GraphicsResource, MapAccess, explain};

/// A registered `EGLImageKHR`. Not tested on real hardware.
#[derive(Debug)]
pub struct Image(GraphicsResource);

impl Image {
    /// Registers `image`.
    ///
    /// # Safety
    /// `image` outlives the result. Other APIs' work on it is over before each
    /// [`with_frame`](Self::with_frame), as after `glFinish`, and none starts during one.
    #[doc(alias = "cuGraphicsEGLRegisterImage")]
    pub unsafe fn register(
        context: &Arc<Context>,
        image: *mut c_void,
        access: MapAccess,
    ) -> Result<Self> {
        let image = Handle::non_null(image, "EGL image")?.get();
        // SAFETY: the caller's promise.
        unsafe {
            GraphicsResource::register(context, access, || {
                query!(cu_graphics_egl_register_image(_, image, access.to_raw()))
            })
        }
        .map(Self)
    }

    /// The context that it is registered with.
    pub fn context(&self) -> &Arc<Context> {
        self.0.context()
    }

    /// The raw handle of its registration, valid while this image lives.
    pub fn as_raw(&self) -> cuda_sys::CUgraphicsResource {
        self.0.as_raw()
    }

    /// Lends one mipmap level of one layer or cube face to `f`. For a plain image, pass 0 for both.
    /// Nothing orders other APIs with the work on the frame, so this call waits for `stream` and
    /// for all that work.
    ///
    /// # Errors
    /// Those of [`Stream::with_mapped`].
    #[doc(alias = "cuGraphicsResourceGetMappedEglFrame")]
    pub fn with_frame<R>(
        &mut self,
        stream: &Stream,
        layer: u32,
        level: u32,
        f: impl FnOnce(&mut Frame<'_>) -> R,
    ) -> Result<R> {
        let body = |lease: &Lease<'_>, ()| {
            // SAFETY: the image is registered, and borrowed for longer than the lease.
            let mut frame = unsafe { Frame::of_resource(lease, self.as_raw(), layer, level) }?;
            Ok(f(&mut frame))
        };
        // SAFETY: the stream is alive.
        let wait = |raw, ()| unsafe { drain(&stream.context().enter()?, raw) };
        Lease::run(self.context(), stream, |_| Ok(()), body, wait)
    }
}

/// Creates an event that is complete once the `EGLSyncKHR` is signalled. Not tested on real
/// hardware.
///
/// # Errors
/// [`Error::InvalidArgument`] for a flag other than [`EventFlags::BLOCKING_SYNC`].
///
/// # Safety
/// `sync` outlives every use of the event other than dropping it, and the event is never recorded.
#[doc(alias = "cuEventCreateFromEGLSync")]
pub unsafe fn event_from_sync(
    context: &Arc<Context>,
    sync: *mut c_void,
    flags: EventFlags,
) -> Result<Event> {
    let sync = Handle::non_null(sync, "EGL sync")?.get();
    let flags = match flags {
        EventFlags::BLOCKING_SYNC => CUevent_flags::CU_EVENT_BLOCKING_SYNC,
        _ if flags.is_empty() => CUevent_flags::CU_EVENT_DEFAULT,
        _ => {
            return Err(Error::invalid(
                "an event from an EGL sync can have no flag but `BLOCKING_SYNC`",
            ));
        }
    };
    let _active = context.enter()?;
    // SAFETY: the caller's promise, and the new event is ours alone.
    unsafe {
        let raw = query!(cu_event_create_from_egl_sync(_, sync, flags.0)).map_err(explain)?;
        Event::from_raw(raw, context.clone())
    }
}
