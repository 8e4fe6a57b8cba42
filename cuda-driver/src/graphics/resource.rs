//! Registered objects of a graphics API.

use std::fmt;
use std::sync::Arc;

use cuda_sys::{CUgraphicsMapResourceFlags, CUgraphicsRegisterFlags, CUgraphicsResource};

use crate::base::call::{Handle, Ownership};
use crate::base::error::Result;
use crate::engine::context::Context;

/// What streams do with a resource while it is mapped. The driver uses it to save copies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MapAccess {
    /// They read and write it.
    #[default]
    ReadWrite,
    /// They only read it. If they write an image anyway, its texels become arbitrary.
    ReadOnly,
    /// They overwrite all of it, so its earlier contents need not be kept.
    WriteDiscard,
}

impl MapAccess {
    /// Registration has flags of the same values.
    pub(super) fn to_raw(self) -> u32 {
        type Flags = CUgraphicsMapResourceFlags;
        match self {
            Self::ReadWrite => Flags::CU_GRAPHICS_MAP_RESOURCE_FLAGS_NONE.0,
            Self::ReadOnly => Flags::CU_GRAPHICS_MAP_RESOURCE_FLAGS_READ_ONLY.0,
            Self::WriteDiscard => Flags::CU_GRAPHICS_MAP_RESOURCE_FLAGS_WRITE_DISCARD.0,
        }
    }
}

bitflags::bitflags! {
    /// What a registered image is for, beyond copies and textures.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ImageFlags: u32 {
        /// Kernels may write it through a [`Surface`](crate::texture::Surface).
        const SURFACE = CUgraphicsRegisterFlags::CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST.0;
        /// Kernels may gather from it.
        const TEXTURE_GATHER = CUgraphicsRegisterFlags::CU_GRAPHICS_REGISTER_FLAGS_TEXTURE_GATHER.0;
    }
}

/// A buffer or image of a graphics API that streams can use inside
/// [`Stream::with_mapped`](crate::Stream::with_mapped). Registering is slow, so keep it.
///
/// The functions that register a resource are `unsafe`, and their callers must follow these rules:
///
/// - The object stays alive, with the same storage, until the resource is dropped.
/// - The graphics API does not use the object while it is mapped.
/// - For OpenGL, a context that has the object is current on each thread that maps or drops the
///   resource.
pub struct GraphicsResource {
    context: Arc<Context>,
    raw: Handle<CUgraphicsResource>,
    access: MapAccess,
    ownership: Ownership,
}

impl GraphicsResource {
    /// # Safety
    /// `register` gives a new resource of the current context, under the type's contract.
    #[cfg(any(
        feature = "d3d",
        feature = "egl",
        feature = "opengl",
        feature = "vdpau"
    ))]
    pub(super) unsafe fn register(
        context: &Arc<Context>,
        access: MapAccess,
        register: impl FnOnce() -> Result<CUgraphicsResource>,
    ) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        let raw = register().map_err(super::explain)?;
        // SAFETY: the caller's promise.
        let mut resource = unsafe { Self::from_raw(raw, context.clone()) }?;
        resource.access = access;
        Ok(resource)
    }

    /// Takes ownership of a raw resource, and unregisters it on drop.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and nothing else will unregister
    /// the resource.
    #[doc(alias = "cuGraphicsUnregisterResource")]
    pub unsafe fn from_raw(raw: CUgraphicsResource, context: Arc<Context>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut resource = unsafe { Self::borrow_raw(raw, context) }?;
        resource.ownership = Ownership::Owned;
        Ok(resource)
    }

    /// Uses a resource that another library registered, and never unregisters it.
    ///
    /// # Safety
    /// `raw` is a resource of `context` that may be read and written, and that outlives the result.
    /// The rules listed for this type hold, and nothing else maps or unmaps the resource while it
    /// is mapped through the result.
    pub unsafe fn borrow_raw(raw: CUgraphicsResource, context: Arc<Context>) -> Result<Self> {
        Ok(Self {
            context,
            raw: Handle::non_null(raw, "graphics resource")?,
            access: MapAccess::ReadWrite,
            ownership: Ownership::Borrowed,
        })
    }

    /// The raw handle, valid while this resource lives.
    pub fn as_raw(&self) -> CUgraphicsResource {
        self.raw.get()
    }

    /// Gives up ownership and returns the raw handle, without unregistering the resource.
    pub fn into_raw(mut self) -> CUgraphicsResource {
        self.ownership = Ownership::Borrowed;
        self.as_raw()
    }

    /// The context that it is registered with.
    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// What streams may do with it.
    pub fn access(&self) -> MapAccess {
        self.access
    }

    /// Changes what streams may do with it, from the next mapping on.
    #[doc(alias = "cuGraphicsResourceSetMapFlags")]
    pub fn set_access(&mut self, access: MapAccess) -> Result<()> {
        let _active = self.context.enter()?;
        // SAFETY: the resource is alive.
        unsafe {
            call!(cu_graphics_resource_set_map_flags(
                self.as_raw(),
                access.to_raw()
            ))
        }?;
        self.access = access;
        Ok(())
    }
}

impl Drop for GraphicsResource {
    fn drop(&mut self) {
        if self.ownership == Ownership::Owned {
            let raw = self.raw;
            // Not left to a later call, by which the graphics API's object may be gone.
            self.context.dispose("a graphics resource", move |_| {
                // SAFETY: the resource is ours, and every scope that used it has ended.
                unsafe { call!(cu_graphics_unregister_resource(raw.get())) }
            });
        }
    }
}

impl fmt::Debug for GraphicsResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphicsResource")
            .field("device", &self.context.device())
            .field("access", &self.access)
            .finish_non_exhaustive()
    }
}
