//! OpenGL buffers, textures and renderbuffers.
//!
//! Register an object once with [`register_buffer`] or [`register_image`], and
//! [map](crate::Stream::with_mapped) it for each frame. Each function here uses the OpenGL context
//! that is current on the calling thread.

use std::sync::Arc;

use cuda_sys::{CUGLDeviceList, GLenum};

use super::{DeviceList, GraphicsResource, ImageFlags, MapAccess, devices};
use crate::base::error::Result;
use crate::device::Device;
use crate::engine::context::Context;

/// The kinds of image that can be registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageTarget {
    /// `GL_TEXTURE_2D`.
    Texture2D,
    /// `GL_TEXTURE_3D`.
    Texture3D,
    /// `GL_TEXTURE_2D_ARRAY`.
    Texture2DArray,
    /// `GL_TEXTURE_RECTANGLE`.
    TextureRectangle,
    /// `GL_TEXTURE_CUBE_MAP`.
    TextureCubeMap,
    /// `GL_RENDERBUFFER`, without multisampling.
    Renderbuffer,
}

impl ImageTarget {
    fn to_raw(self) -> GLenum {
        match self {
            Self::Texture2D => 0x0DE1,
            Self::Texture3D => 0x806F,
            Self::Texture2DArray => 0x8C1A,
            Self::TextureRectangle => 0x84F5,
            Self::TextureCubeMap => 0x8513,
            Self::Renderbuffer => 0x8D41,
        }
    }
}

/// The CUDA devices that the current OpenGL context runs on. The list is empty for another maker's
/// GPU.
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if no such context is current.
#[doc(alias = "cuGLGetDevices")]
pub fn devices(list: DeviceList) -> Result<Vec<Device>> {
    let list = CUGLDeviceList(list.to_raw());
    // SAFETY: there is room for the count, and for this many devices.
    devices::collect(|count, devices, room| unsafe {
        call!(cu_gl_get_devices(count, devices, room, list))
    })
}

/// Registers the buffer object `name`.
///
/// # Errors
/// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if no OpenGL context is current;
/// [`Error::Driver`](crate::Error::Driver) if it has no such buffer.
///
/// # Safety
/// The caller follows the rules listed under [`GraphicsResource`].
#[doc(alias("cuGraphicsGLRegisterBuffer", "cuGraphicsUnregisterResource"))]
pub unsafe fn register_buffer(
    context: &Arc<Context>,
    name: u32,
    access: MapAccess,
) -> Result<GraphicsResource> {
    // SAFETY: the caller's promise.
    unsafe {
        GraphicsResource::register(context, access, || {
            query!(cu_graphics_gl_register_buffer(_, name, access.to_raw()))
        })
    }
}

/// Registers the texture or renderbuffer `name`, whose texels have one, two or four channels.
///
/// # Errors
/// Those of [`register_buffer`], which also cover a format or target that cannot be registered.
///
/// # Safety
/// The caller follows the rules listed under [`GraphicsResource`].
#[doc(alias = "cuGraphicsGLRegisterImage")]
pub unsafe fn register_image(
    context: &Arc<Context>,
    name: u32,
    target: ImageTarget,
    access: MapAccess,
    flags: ImageFlags,
) -> Result<GraphicsResource> {
    let (target, flags) = (target.to_raw(), access.to_raw() | flags.bits());
    // SAFETY: the caller's promise.
    unsafe {
        GraphicsResource::register(context, access, || {
            query!(cu_graphics_gl_register_image(_, name, target, flags))
        })
    }
}
