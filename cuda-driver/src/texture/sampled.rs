//! Texture objects.

use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::{CUDA_TEXTURE_DESC, CUtexObject};

use super::object::Object;
use super::{Resource, Sampler, TextureSource, TextureView};
use crate::base::error::Result;
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::kernel::{Argument, AsArgument};

const RULES: &str =
    "the driver refuses this texture: its memory may be planar, or beyond the device's limits";

/// Read-only, cached and filtered access to memory. Pass `&texture` to a kernel.
///
/// It sees the memory as it is at each launch, and may be dropped at any time.
pub struct Texture {
    object: Object,
    has_view: bool,
    /// The driver does not give it back.
    border_color: [f32; 4],
}

impl Texture {
    /// Creates a texture, in the context that owns its memory.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if the sampler does not suit the
    /// memory, or the memory is not yet mapped. [`Error::Busy`](crate::Error::Busy) if the host
    /// holds a [`WriteGuard`](crate::WriteGuard) on it.
    #[doc(alias("cuTexObjectCreate", "cuTexObjectDestroy"))]
    pub fn new<'a>(source: impl Into<TextureSource<'a>>, sampler: &Sampler) -> Result<Self> {
        let source = source.into();
        source.ensure_suits(sampler)?;
        let sampler = sampler.to_raw()?;
        let view = source.view.as_ref().map_or(ptr::null(), ptr::from_ref);
        // SAFETY: the descriptions are valid for reading, and name live memory.
        let create = || unsafe { query!(cu_tex_object_create(_, &source.raw, &sampler, view)) };
        // SAFETY: runs once, after the last launch that uses the handle.
        let destroy = |raw| unsafe { call!(cu_tex_object_destroy(raw)) };
        Ok(Self {
            object: Object::new(&source, RULES, create, destroy)?,
            has_view: source.view.is_some(),
            border_color: sampler.borderColor,
        })
    }

    /// The memory that it reads.
    #[doc(alias = "cuTexObjectGetResourceDesc")]
    pub fn resource(&self) -> Result<Resource> {
        // SAFETY: the handle is alive, and the only pointer is the output.
        unsafe {
            self.object
                .resource(|raw| query!(cu_tex_object_get_resource_desc(_, raw)))
        }
    }

    /// The sampler that it was made with.
    #[doc(alias = "cuTexObjectGetTextureDesc")]
    pub fn sampler(&self) -> Result<Sampler> {
        // SAFETY: the handle is alive, and the only pointer is the output.
        let ask = |raw| unsafe { query!(cu_tex_object_get_texture_desc(_, raw)) };
        Sampler::from_raw(&CUDA_TEXTURE_DESC {
            borderColor: self.border_color,
            ..self.object.query(ask)?
        })
    }

    /// The view that it was made with, if any.
    #[doc(alias = "cuTexObjectGetResourceViewDesc")]
    pub fn view(&self) -> Result<Option<TextureView>> {
        // SAFETY: the handle is alive, and the only pointer is the output.
        let ask = |raw| unsafe { query!(cu_tex_object_get_resource_view_desc(_, raw)) };
        let view = self
            .has_view
            .then(|| TextureView::from_raw(&self.object.query(ask)?));
        view.transpose()
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.object.context()
    }

    /// The raw handle, valid while the texture lives, for a struct or a table. Declare its use with
    /// [`Argument::reads_texture`].
    pub fn as_raw(&self) -> CUtexObject {
        self.object.raw
    }
}

impl AsArgument for &Texture {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        self.object.argument(Access::Read)
    }
}

impl<'a> Argument<'a> {
    /// Declares that the kernel reads `texture` through a handle that it finds elsewhere, such as
    /// in a struct. Nothing is passed to the kernel for it.
    pub fn reads_texture(texture: &'a Texture) -> Self {
        texture.object.used_by(Self::ABSENT, Access::Read)
    }
}

impl fmt::Debug for Texture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Texture")
            .field("raw", &self.as_raw())
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
