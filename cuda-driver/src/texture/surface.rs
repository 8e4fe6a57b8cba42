//! Surface objects.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUsurfObject;

use super::object::Object;
use super::{Resource, TextureSource};
use crate::array::{Array, ArrayFlags};
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::kernel::{Argument, AsArgument};

const RULES: &str = "the driver refuses a surface over an array of this format";

/// Unfiltered access to an array. Pass `&surface` to a kernel that only reads it, and
/// `&mut surface` to one that writes. In the kernel, the x coordinate counts bytes.
///
/// It may be dropped at any time.
pub struct Surface(Object);

impl Surface {
    /// Creates a surface, in the context that owns its array.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the array lacks [`ArrayFlags::SURFACE`], or is not yet mapped.
    #[doc(alias("cuSurfObjectCreate", "cuSurfObjectDestroy"))]
    pub fn new(array: &mut Array) -> Result<Self> {
        if !array.descriptor().flags.contains(ArrayFlags::SURFACE) {
            return Err(Error::invalid(
                "a surface needs an array that was made with ArrayFlags::SURFACE",
            ));
        }
        let source = TextureSource::from(&*array);
        // SAFETY: the description is valid for reading, and names a live array.
        let create = || unsafe { query!(cu_surf_object_create(_, &source.raw)) };
        // SAFETY: runs once, after the last launch that uses the handle.
        let destroy = |raw| unsafe { call!(cu_surf_object_destroy(raw)) };
        Object::new(&source, RULES, create, destroy).map(Self)
    }

    /// The array behind it.
    #[doc(alias = "cuSurfObjectGetResourceDesc")]
    pub fn resource(&self) -> Result<Resource> {
        // SAFETY: the handle is alive, and the only pointer is the output.
        unsafe {
            self.0
                .resource(|raw| query!(cu_surf_object_get_resource_desc(_, raw)))
        }
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.0.context()
    }

    /// The raw handle, valid while the surface lives, for a struct or a table. Declare its use with
    /// [`Argument::reads_surface`] or [`Argument::writes_surface`].
    pub fn as_raw(&self) -> CUsurfObject {
        self.0.raw
    }
}

impl AsArgument for &Surface {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        self.0.argument(Access::Read)
    }
}

impl AsArgument for &mut Surface {
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        self.0.argument(Access::Write)
    }
}

impl<'a> Argument<'a> {
    /// Declares that the kernel reads `surface` through a handle that it finds elsewhere, such as
    /// in a struct. Nothing is passed to the kernel for it.
    pub fn reads_surface(surface: &'a Surface) -> Self {
        surface.0.used_by(Self::ABSENT, Access::Read)
    }

    /// Declares that the kernel may write `surface` through a handle that it finds elsewhere, such
    /// as in a struct. Nothing is passed to the kernel for it.
    pub fn writes_surface(surface: &'a mut Surface) -> Self {
        surface.0.used_by(Self::ABSENT, Access::Write)
    }
}

impl fmt::Debug for Surface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Surface")
            .field("raw", &self.as_raw())
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
