//! EGL images, sync objects and streams. Any non-null handle names a stream, which hands each
//! frame over once, in order, and never waits.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_uint;
use std::ptr;
use std::sync::Arc;

use cuda_sys::*;

use super::resource::{Contents, Resource};
use crate::ViolationKind;
use crate::clock::Point;
use crate::objects::Object;
use crate::schedule::Nothing;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};

/// Frames, each with the point at which its last user is done.
type Frames = VecDeque<(CUeglFrame, Point)>;

#[derive(Default)]
struct Channel {
    presented: Frames,
    released: Frames,
    /// All that must live until the producer disconnects.
    ever_presented: Vec<CUeglFrame>,
}

#[derive(Default)]
struct Channels(HashMap<EGLStreamKHR, Channel>);

struct Connection(EGLStreamKHR);

struct Acquired(CUeglFrame);

impl Object for Connection {
    const WHAT: &'static str = "EGL stream connection";
}

impl Object for Acquired {
    const WHAT: &'static str = "EGL frame";
}

impl Call {
    pub(crate) unsafe fn cu_graphics_egl_register_image(
        &mut self,
        output: *mut CUgraphicsResource,
        image: EGLImageKHR,
        flags: c_uint,
    ) -> Answer {
        self.transcribe(format_args!("{image:?}, flags {flags}"));
        // SAFETY: the API's contract.
        unsafe { self.register_graphics_object(output, image.addr(), flags) }
    }

    pub(crate) unsafe fn cu_graphics_resource_get_mapped_egl_frame(
        &mut self,
        output: *mut CUeglFrame,
        handle: CUgraphicsResource,
        layer: c_uint,
        level: c_uint,
    ) -> Answer {
        ensure(layer == 0, INVALID_VALUE)?;
        if let Some(Acquired(frame)) = self.objects.find(handle.addr()) {
            // SAFETY: the API's contract.
            return unsafe { put(output, *frame) };
        }
        let Contents::Image(levels) = self.object::<Resource, _>(handle)?.contents else {
            return Err(INVALID_VALUE);
        };
        let (mut array, mut descriptor) = (ptr::null_mut(), CUDA_ARRAY3D_DESCRIPTOR::default());
        // SAFETY: both outputs are valid for the writes.
        unsafe {
            self.cu_mipmapped_array_get_level(&mut array, levels, level)?;
            self.cu_array_3d_get_descriptor(&mut descriptor, array)?;
        }
        let mut frame = CUeglFrame {
            width: descriptor.Width as c_uint,
            height: descriptor.Height as c_uint,
            planeCount: 1,
            numChannels: descriptor.NumChannels,
            frameType: CUeglFrameType::CU_EGL_FRAME_TYPE_ARRAY,
            eglColorFormat: CUeglColorFormat::CU_EGL_COLOR_FORMAT_ABGR,
            cuFormat: descriptor.Format,
            ..Default::default()
        };
        frame.frame.pArray = [array, ptr::null_mut(), ptr::null_mut()];
        // SAFETY: the API's contract.
        unsafe { put(output, frame) }
    }

    /// The sync object counts as signalled.
    pub(crate) unsafe fn cu_event_create_from_egl_sync(
        &mut self,
        output: *mut CUevent,
        sync: EGLSyncKHR,
        flags: c_uint,
    ) -> Answer {
        ensure(!sync.is_null() && flags < 2, INVALID_VALUE)?;
        self.transcribe(format_args!("{sync:?}, flags {flags}"));
        // SAFETY: the API's contract.
        unsafe { self.cu_event_create(output, flags | CUevent_flags::CU_EVENT_DISABLE_TIMING.0) }
    }

    pub(crate) unsafe fn cu_egl_stream_consumer_connect(
        &mut self,
        output: *mut CUeglStreamConnection,
        stream: EGLStreamKHR,
    ) -> Answer {
        let context = self.current()?;
        ensure(!stream.is_null(), INVALID_VALUE)?;
        self.area::<Channels>().0.entry(stream).or_default();
        // SAFETY: the API's contract.
        unsafe {
            put(
                output,
                self.objects.insert(Some(context), Connection(stream)),
            )
        }
    }

    pub(crate) unsafe fn cu_egl_stream_producer_connect(
        &mut self,
        output: *mut CUeglStreamConnection,
        stream: EGLStreamKHR,
        width: EGLint,
        height: EGLint,
    ) -> Answer {
        let has_consumer = self.area::<Channels>().0.contains_key(&stream);
        ensure(has_consumer && width > 0 && height > 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        unsafe { self.cu_egl_stream_consumer_connect(output, stream) }
    }

    pub(crate) unsafe fn cu_egl_stream_consumer_disconnect(
        &mut self,
        connection: *mut CUeglStreamConnection,
    ) -> Answer {
        // SAFETY: the API's contract.
        self.destroy_object::<Connection, _>(unsafe { *connection })
            .map(drop)
    }

    pub(crate) unsafe fn cu_egl_stream_producer_disconnect(
        &mut self,
        connection: *mut CUeglStreamConnection,
    ) -> Answer {
        // SAFETY: the API's contract.
        let Connection(stream) = self.destroy_object(unsafe { *connection })?;
        let channel = self.area::<Channels>().0.remove(&stream);
        for frame in channel.unwrap_or_default().ever_presented {
            // SAFETY: both members of the union are three pointers, and the output is valid.
            let lives = unsafe {
                let first = frame.frame.pArray[0];
                match frame.frameType {
                    CUeglFrameType::CU_EGL_FRAME_TYPE_PITCH => {
                        self.space.find(first as u64).is_some()
                    }
                    _ => self
                        .cu_array_3d_get_descriptor(&mut Default::default(), first)
                        .is_ok(),
                }
            };
            if !lives {
                let message = "a frame was freed before its producer disconnected";
                return Err(self.violation(ViolationKind::UseAfterFree, message));
            }
        }
        Ok(())
    }

    unsafe fn channel(&mut self, connection: *mut CUeglStreamConnection) -> Answer<&mut Channel> {
        // SAFETY: the API's contract.
        let stream = self.object::<Connection, _>(unsafe { *connection })?.0;
        let channel = self.area::<Channels>().0.get_mut(&stream);
        channel.ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)
    }

    /// Has `stream` wait for the frame's last user.
    fn take_frame(
        &mut self,
        next: Option<(CUeglFrame, Point)>,
        stream: CUstream,
    ) -> Answer<CUeglFrame> {
        let (frame, done) = next.ok_or(CUresult::CUDA_ERROR_LAUNCH_TIMEOUT)?;
        self.enqueue_after(stream, &[done], Arc::new(Nothing))?;
        Ok(frame)
    }

    pub(crate) unsafe fn cu_egl_stream_producer_present_frame(
        &mut self,
        connection: *mut CUeglStreamConnection,
        frame: CUeglFrame,
        stream: *mut CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        let (done, channel) =
            unsafe { (self.enqueue(*stream, Nothing)?, self.channel(connection)?) };
        channel.presented.push_back((frame, done));
        channel.ever_presented.push(frame);
        Ok(())
    }

    pub(crate) unsafe fn cu_egl_stream_consumer_acquire_frame(
        &mut self,
        connection: *mut CUeglStreamConnection,
        output: *mut CUgraphicsResource,
        stream: *mut CUstream,
        timeout: c_uint,
    ) -> Answer {
        let context = self.current()?;
        self.transcribe(format_args!("{timeout} us"));
        // SAFETY: the API's contract.
        unsafe {
            let next = self.channel(connection)?.presented.pop_front();
            let mut frame = self.take_frame(next, *stream)?;
            // As the driver renames it.
            if frame.eglColorFormat == CUeglColorFormat::CU_EGL_COLOR_FORMAT_YUV420_SEMIPLANAR {
                frame.eglColorFormat = CUeglColorFormat::CU_EGL_COLOR_FORMAT_YVU420_SEMIPLANAR;
            }
            put(output, self.objects.insert(Some(context), Acquired(frame)))
        }
    }

    pub(crate) unsafe fn cu_egl_stream_consumer_release_frame(
        &mut self,
        connection: *mut CUeglStreamConnection,
        handle: CUgraphicsResource,
        stream: *mut CUstream,
    ) -> Answer {
        let Acquired(frame) = self.destroy_object(handle)?;
        // SAFETY: the API's contract.
        let (done, channel) =
            unsafe { (self.enqueue(*stream, Nothing)?, self.channel(connection)?) };
        channel.released.push_back((frame, done));
        Ok(())
    }

    pub(crate) unsafe fn cu_egl_stream_producer_return_frame(
        &mut self,
        connection: *mut CUeglStreamConnection,
        output: *mut CUeglFrame,
        stream: *mut CUstream,
    ) -> Answer {
        // SAFETY: the API's contract.
        unsafe {
            let next = self.channel(connection)?.released.pop_front();
            put(output, self.take_frame(next, *stream)?)
        }
    }
}
