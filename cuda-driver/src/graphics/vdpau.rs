//! VDPAU's video and output surfaces.
//!
//! Create a context from a [`VdpauDevice`], register each surface with it once, and
//! [map](crate::Stream::with_mapped) the surface for each frame. None of this has been tested on
//! real hardware.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::{GraphicsResource, MapAccess};
use crate::base::error::Result;
use crate::base::process;
use crate::device::Device;
use crate::engine::context::{Context, ContextFlags};

/// `VdpGetProcAddress`.
pub type GetProcAddress = unsafe extern "C" fn(u32, u32, *mut *mut c_void) -> c_int;

/// A `VdpDevice`, with the function that came with it.
#[derive(Clone, Copy, Debug)]
pub struct VdpauDevice {
    raw: u32,
    get_proc_address: GetProcAddress,
}

impl VdpauDevice {
    /// Wraps the device and the function that `vdp_device_create_x11` returned.
    ///
    /// # Safety
    /// The device outlives this value, its copies and the contexts made from them.
    pub unsafe fn borrow_raw(raw: u32, get_proc_address: GetProcAddress) -> Self {
        Self {
            raw,
            get_proc_address,
        }
    }

    /// The CUDA device that it runs on. Not tested on real hardware.
    #[doc(alias = "cuVDPAUGetDevice")]
    pub fn device(self) -> Result<Device> {
        process::start()?;
        // SAFETY: the VDPAU device is alive, and the only pointer is the output.
        let raw = unsafe {
            query!(cu_vdpau_get_device(
                _,
                self.raw,
                Some(self.get_proc_address)
            ))
        };
        Device::from_raw(raw.map_err(super::explain)?)
    }

    /// Creates a context on that device. Surfaces can be registered only with such a context. Not
    /// tested on real hardware.
    #[doc(alias = "cuVDPAUCtxCreate")]
    pub fn create_context(self, flags: ContextFlags) -> Result<Arc<Context>> {
        let (device, flags) = (self.device()?, flags.to_raw()?);
        let function = Some(self.get_proc_address);
        // SAFETY: the VDPAU device is alive, and the new context is ours alone.
        unsafe {
            let raw = query!(cu_vdpau_ctx_create(
                _,
                flags,
                device.as_raw(),
                self.raw,
                function
            ))?;
            Context::adopt_created(raw, device)
        }
    }
}

/// Registers a `VdpVideoSurface`. Its [layers](super::Mapped::array) are the top field's luma, the
/// bottom field's luma, and their chroma in the same order. Not tested on real hardware.
///
/// # Safety
/// The surface belongs to the device that made `context`, and the caller follows the rules listed
/// under [`GraphicsResource`].
#[doc(alias = "cuGraphicsVDPAURegisterVideoSurface")]
pub unsafe fn register_video_surface(
    context: &Arc<Context>,
    surface: u32,
    access: MapAccess,
) -> Result<GraphicsResource> {
    // SAFETY: the caller's promise.
    unsafe {
        GraphicsResource::register(context, access, || {
            query!(cu_graphics_vdpau_register_video_surface(
                _,
                surface,
                access.to_raw()
            ))
        })
    }
}

/// Registers a `VdpOutputSurface`, which has one layer. Not tested on real hardware.
///
/// # Safety
/// The surface belongs to the device that made `context`, and the caller follows the rules listed
/// under [`GraphicsResource`].
#[doc(alias = "cuGraphicsVDPAURegisterOutputSurface")]
pub unsafe fn register_output_surface(
    context: &Arc<Context>,
    surface: u32,
    access: MapAccess,
) -> Result<GraphicsResource> {
    // SAFETY: the caller's promise.
    unsafe {
        GraphicsResource::register(context, access, || {
            query!(cu_graphics_vdpau_register_output_surface(
                _,
                surface,
                access.to_raw()
            ))
        })
    }
}
