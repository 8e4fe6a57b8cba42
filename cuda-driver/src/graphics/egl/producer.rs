//! The sending end of an EGL stream.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use cuda_sys::{CUeglFrame, CUeglStreamConnection, CUstream};

use super::format::PlaneShape;
use super::{Frame, FrameFormat, FrameStorage, timeout_or};
use crate::array::{Array, ArrayDescriptor, ArrayFlags};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::{Active, Context, Hold};
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;
use crate::graphics::explain;
use crate::graphics::lease::{Lease, ensure_same_context};

/// Puts frames into an `EGLStreamKHR`. Dropping it disconnects.
///
/// It owns the frames' memory, which the driver needs for as long as the connection lasts. While it
/// lives, a reset therefore returns [`Error::Busy`].
pub struct Producer {
    /// First, because the context cannot end while it is held.
    _hold: Hold,
    context: Arc<Context>,
    raw: Handle<CUeglStreamConnection>,
    format: FrameFormat,
    slots: Vec<Slot>,
}

/// An array or an address, and what keeps it alive.
type Plane = (Handle<*mut c_void>, Arc<Resource>);

/// The memory of one frame.
struct Slot {
    planes: Vec<Plane>,
    is_presented: bool,
}

impl Producer {
    /// Allocates `frames` frames, and connects to `egl_stream`, whose consumer must already be
    /// connected. A consumer may keep the latest frame, so you need two frames to make progress,
    /// and three for drawing and consuming to overlap.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for no frames, or a format that no frame can have;
    /// [`Error::OutOfMemory`].
    ///
    /// # Safety
    /// `egl_stream` outlives the result, and the consumer uses no frame after the result is dropped.
    #[doc(alias("cuEGLStreamProducerConnect", "cuEGLStreamProducerDisconnect"))]
    pub unsafe fn connect(
        context: &Arc<Context>,
        egl_stream: *mut c_void,
        format: FrameFormat,
        frames: usize,
    ) -> Result<Self> {
        let egl_stream = Handle::non_null(egl_stream, "EGL stream")?.get();
        let CUeglFrame {
            width,
            height,
            pitch,
            ..
        } = format.to_raw()?;
        if frames == 0 {
            return Err(Error::invalid("a producer needs at least one frame"));
        }
        let _active = context.enter_relaxed()?;
        let _hold = context.core.hold()?;
        let slots = (0..frames).map(|_| Slot::new(context, format, pitch as usize));
        let slots = slots.collect::<Result<_>>()?;
        let (width, height) = (width.cast_signed(), height.cast_signed());
        // SAFETY: the caller's promise.
        let raw = unsafe { query!(cu_egl_stream_producer_connect(_, egl_stream, width, height)) }
            .map_err(explain)?;
        Ok(Self {
            _hold,
            context: context.clone(),
            raw: Handle::new(raw),
            format,
            slots,
        })
    }

    /// The context that owns the frames.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The size and format of every frame.
    pub fn format(&self) -> FrameFormat {
        self.format
    }

    /// The raw handle, valid while this producer lives.
    pub fn as_raw(&self) -> CUeglStreamConnection {
        self.raw.get()
    }

    /// Lends a free frame to `draw`, and presents it after the work that `draw` queues on it. The
    /// frame is not cleared first. If `draw` fails or panics, nothing is presented.
    ///
    /// # Errors
    /// Those of `draw` and of [`Stream::with_mapped`]. [`Error::TimedOut`] if the consumer has all
    /// the frames: try again later.
    #[doc(alias("cuEGLStreamProducerPresentFrame", "cuEGLStreamProducerReturnFrame"))]
    pub fn present<R>(
        &mut self,
        stream: &Stream,
        draw: impl FnOnce(&mut Frame<'_>) -> Result<R>,
    ) -> Result<R> {
        let active = self.context.enter()?;
        ensure_same_context(&self.context, stream)?;
        stream.refuse_capture(&active, "presenting a frame")?;
        // SAFETY: the stream is alive and its context active.
        let slot = unsafe { free_slot(&mut self.slots, self.raw, stream.queue().raw()) }?;
        let frame = slot.describe(self.format)?;
        // The frame's own history orders one `draw` after another, and its release after the last.
        let note = || stream.submit(&slot.usages(), |_| Ok(()));
        // SAFETY: the planes are the slot's, and the consumer does not have them.
        let body = |lease: &Lease<'_>, ()| draw(&mut unsafe { Frame::new(lease, &frame) }?);
        let value = Lease::run(&self.context, stream, |_| note(), body, |_, ()| note())?;
        let (mut connection, mut stream) = (self.raw.get(), stream.queue().raw());
        // SAFETY: the connection and the stream are alive, and the planes outlive the connection.
        unsafe {
            call!(cu_egl_stream_producer_present_frame(
                &mut connection,
                frame,
                &mut stream
            ))
        }?;
        slot.is_presented = true;
        Ok(value)
    }
}

/// A frame that was never presented, or else one that the consumer has released.
///
/// # Safety
/// The connection and the stream are alive, and their context active.
unsafe fn free_slot(
    slots: &mut [Slot],
    connection: Handle<CUeglStreamConnection>,
    mut stream: CUstream,
) -> Result<&mut Slot> {
    if let Some(index) = slots.iter().position(|slot| !slot.is_presented) {
        return Ok(&mut slots[index]);
    }
    let (mut connection, mut frame) = (connection.get(), CUeglFrame::default());
    // SAFETY: the caller's promise. Both members of the frame's union are three pointers.
    let first_plane = unsafe {
        call!(cu_egl_stream_producer_return_frame(
            &mut connection,
            &mut frame,
            &mut stream
        ))
        .map_err(|error| timeout_or(error, stream))?;
        frame.frame.pPitch[0]
    };
    let slot = slots
        .iter_mut()
        .find(|slot| slot.planes[0].0.get() == first_plane);
    let slot =
        slot.ok_or_else(|| Error::invalid("the EGL stream returned a frame of another producer"))?;
    slot.is_presented = false;
    Ok(slot)
}

impl Slot {
    fn new(context: &Arc<Context>, format: FrameFormat, pitch: usize) -> Result<Self> {
        let active = context.enter_relaxed()?;
        let planes = format
            .planes(pitch)
            .into_iter()
            .map(|shape| match format.storage {
                FrameStorage::Array => array_plane(context, shape),
                FrameStorage::Pitched => pitched_plane(&active, context, shape),
            });
        Ok(Self {
            planes: planes.collect::<Result<_>>()?,
            is_presented: false,
        })
    }

    fn describe(&self, format: FrameFormat) -> Result<CUeglFrame> {
        let mut frame = format.to_raw()?;
        let start = |index| {
            self.planes
                .get(index)
                .map_or(ptr::null_mut(), |plane: &Plane| plane.0.get())
        };
        frame.frame.pPitch = [0, 1, 2].map(start);
        Ok(frame)
    }

    fn usages(&self) -> Vec<Usage<'_>> {
        let resources = self.planes.iter().map(|(_, resource)| resource);
        resources.map(|it| Usage::new(it, Access::Write)).collect()
    }
}

fn array_plane(context: &Arc<Context>, shape: PlaneShape) -> Result<Plane> {
    let descriptor = ArrayDescriptor::new(shape.size, shape.texel).with_flags(ArrayFlags::SURFACE);
    let array = Array::new(context, descriptor)?;
    Ok((
        Handle::new(array.as_raw().cast()),
        array.storage.resource.clone(),
    ))
}

/// Not from the pool, whose memory the driver cannot share.
fn pitched_plane(active: &Active<'_>, context: &Arc<Context>, shape: PlaneShape) -> Result<Plane> {
    let bytes = shape.pitch * shape.size[1];
    let resource = context.allocate_unpooled(active, bytes)?;
    let address = resource.address();
    Ok((Handle::new(address as *mut c_void), Arc::new(resource)))
}

impl Drop for Producer {
    fn drop(&mut self) {
        let (raw, slots) = (self.raw, mem::take(&mut self.slots));
        // SAFETY: the connection is ours. While it lasts, the frames must too.
        self.context.dispose("an EGL producer", move |_| unsafe {
            call!(cu_egl_stream_producer_disconnect(&mut raw.get()))
                .inspect_err(|_| mem::forget(slots))
        });
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer")
            .field("format", &self.format)
            .field("frames", &self.slots.len())
            .finish_non_exhaustive()
    }
}
