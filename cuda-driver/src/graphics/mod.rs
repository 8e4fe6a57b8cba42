//! Using the buffers and images of OpenGL, EGL, VDPAU and Direct3D. They need the features
//! `opengl`, `egl`, `vdpau` and `d3d`.
//!
//! Register an object of the graphics API once, which gives a [`GraphicsResource`]. Whenever
//! streams should use it, map it for the length of a closure with
//! [`Stream::with_mapped`](crate::Stream::with_mapped). For Vulkan and Direct3D 12, see
//! [`external`](crate::external).
//!
//! ```no_run
//! # #[cfg(feature = "opengl")]
//! # fn draw(stream: &cuda_driver::Stream, vertex_buffer: u32) -> cuda_driver::Result<()> {
//! use cuda_driver::graphics::{MapAccess, opengl};
//!
//! // SAFETY: the buffer and its context outlive the resource, which stays on this thread.
//! let mut vertices =
//!     unsafe { opengl::register_buffer(stream.context(), vertex_buffer, MapAccess::WriteDiscard) }?;
//! stream.with_mapped(&mut vertices, |mapped| stream.fill(&mut mapped.buffer_mut()?, 0.0f32))??;
//! // OpenGL commands from here on see the zeros.
//! # Ok(()) }
//! ```

#[cfg(feature = "d3d")]
mod direct3d;
#[cfg(feature = "egl")]
pub mod egl;
#[cfg(feature = "opengl")]
pub mod opengl;
#[cfg(feature = "vdpau")]
pub mod vdpau;

#[cfg(any(feature = "d3d", feature = "opengl"))]
mod devices;
mod lease;
mod mapped;
mod resource;

#[cfg(any(feature = "d3d", feature = "opengl"))]
pub use devices::DeviceList;
#[cfg(feature = "d3d")]
pub use direct3d::{d3d9, d3d10, d3d11};
pub use mapped::Mapped;
pub use resource::{GraphicsResource, ImageFlags, MapAccess};

use crate::base::error::Error;
use crate::base::status::Status;

/// Puts the driver's refusals into words that say what to mend.
fn explain(error: Error) -> Error {
    // Every driver that we support is new enough, but each system has only its own graphics APIs.
    if let Error::DriverTooOld { what, .. } = error {
        return Error::unsupported(what);
    }
    Error::invalid(match error.status() {
        Some(Status::InvalidGraphicsContext) => {
            "the graphics API's context is not current on this thread, or not on an NVIDIA GPU"
        }
        Some(Status::NotMappedAsPointer) => "the resource is an image, not a buffer",
        Some(Status::NotMappedAsArray) => "the resource is a buffer, not an image",
        _ => return error,
    })
}
