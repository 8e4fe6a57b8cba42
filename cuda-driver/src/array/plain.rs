//! Arrays of one level.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUarray};

use super::{ArrayDescriptor, Storage};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::engine::resource::Resource;
use crate::region::{Area, Extent, Offset, Place, Region, RegionMut};

/// Texels in device memory: a whole array, one level of a mipmapped array, or one plane of a planar
/// one.
///
/// It may be used on any stream and dropped at any time. Levels and planes keep their parent's
/// memory alive, and work on them is ordered as if it used all that memory. The driver waits for
/// the device when it destroys an array, so a drop leaves that to a later call, such as
/// [`Context::synchronize`].
pub struct Array {
    pub(super) raw: Handle<CUarray>,
    descriptor: ArrayDescriptor,
    /// A level or a plane, which ends with its parent.
    pub(super) is_part: bool,
    pub(crate) storage: Storage,
}

impl Array {
    /// Creates an array. Its memory is not cleared.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it is empty or the device cannot make it;
    /// [`Error::OutOfMemory`] or [`Error::SizeOverflow`].
    #[doc(alias("cuArrayCreate", "cuArray3DCreate", "cuArrayDestroy"))]
    pub fn new(context: &Arc<Context>, descriptor: ArrayDescriptor) -> Result<Self> {
        let full = descriptor.to_raw()?;
        let flat = CUDA_ARRAY_DESCRIPTOR {
            Width: full.Width,
            Height: full.Height,
            Format: full.Format,
            NumChannels: full.NumChannels,
        };
        // SAFETY: the descriptors are valid for reading, and the other pointer is the output.
        let create = || unsafe {
            let raw = match (full.Depth, full.Flags) {
                (0, 0) => query!(cu_array_create(_, &flat)),
                _ => query!(cu_array_3d_create(_, &full)),
            };
            Handle::non_null(raw?, "array")
        };
        // SAFETY: runs once, after the last user of the array and all work on it.
        let destroy = |raw: Handle<CUarray>| unsafe { call!(cu_array_destroy(raw.get())) };
        let (raw, storage) =
            Storage::create(context, descriptor, descriptor.bytes()?, create, destroy)?;
        Ok(Self {
            raw,
            descriptor,
            is_part: false,
            storage,
        })
    }

    /// An array that `resource` keeps valid, and by whose history its uses are ordered.
    ///
    /// # Safety
    /// `raw` is an array of the allocation's context, until the allocation is released.
    pub(crate) unsafe fn over(raw: CUarray, resource: Arc<Resource>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::describe(raw, Storage::over(resource), true) }
    }

    /// # Safety
    /// `raw` is an array that lives as long as the storage.
    pub(super) unsafe fn describe(raw: CUarray, storage: Storage, is_part: bool) -> Result<Self> {
        let raw = Handle::non_null(raw, "array")?;
        let active = storage.context().enter()?;
        // SAFETY: the caller's promise, and the only pointer is the output.
        let descriptor = unsafe { query!(cu_array_3d_get_descriptor(_, raw.get())) }?;
        drop(active);
        let descriptor = ArrayDescriptor::from_raw(&descriptor);
        Ok(Self {
            raw,
            descriptor,
            is_part,
            storage,
        })
    }

    /// Its shape, format and flags.
    #[doc(alias = "cuArray3DGetDescriptor")]
    pub fn descriptor(&self) -> ArrayDescriptor {
        self.descriptor
    }

    /// The size of its region: in texels, or in blocks for a compressed format.
    pub fn extent(&self) -> Extent {
        self.descriptor.extent()
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.storage.context()
    }

    /// All its elements as a region, for copies.
    ///
    /// # Errors
    /// [`Error::TypeMismatch`] unless `T` has the [size](super::Format::element_size) of an
    /// element. [`Error::InvalidArgument`] for a planar format, or if the memory is not yet mapped.
    pub fn region<T: Pod>(&self) -> Result<Region<'_, T>> {
        // SAFETY: the area is this array's, and its elements have the size of `T`.
        Ok(unsafe { Region::new(self.area::<T>()?) })
    }

    /// All its elements as a mutable region, for copies and fills. It fails like
    /// [`region`](Self::region).
    pub fn region_mut<T: Pod>(&mut self) -> Result<RegionMut<'_, T>> {
        // SAFETY: the area is this array's, and its elements have the size of `T`.
        Ok(unsafe { RegionMut::new(self.area::<T>()?) })
    }

    fn area<T>(&self) -> Result<Area<'_>> {
        let ArrayDescriptor { shape, format, .. } = self.descriptor;
        self.storage.ensure_mapped()?;
        let element_size = format.element_size().ok_or_else(|| {
            Error::invalid(format!(
                "{format:?} has no elements of a known size; use the array's planes"
            ))
        })?;
        if element_size != size_of::<T>() {
            let (expected, found) = (type_name::<T>(), format.name());
            return Err(Error::TypeMismatch { expected, found });
        }
        Ok(Area {
            resource: Some(&self.storage.resource),
            place: Place::Array {
                raw: self.raw,
                origin: Offset::default(),
                shape,
                is_compressed: format.is_block_compressed(),
            },
            extent: self.extent(),
            element_size,
        })
    }

    /// One plane of a planar format, as an array that shares this one's memory. For
    /// [`NV12`](super::Format::NV12), 0 is the luma and 1 the chroma.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if it has no such plane.
    #[doc(alias("cuArrayGetPlane", "cuArrayGetDescriptor"))]
    pub fn plane(&self, index: u32) -> Result<Self> {
        let (_held, _active) = (self.storage.hold()?, self.context().enter()?);
        // SAFETY: the array is alive, and the only pointer is the output.
        let raw = match unsafe { query!(cu_array_get_plane(_, self.raw.get(), index)) } {
            Err(error) if error.status() == Some(Status::InvalidValue) => {
                let format = self.descriptor.format;
                return Err(Error::invalid(format!(
                    "an array of {format:?} has no plane {index}"
                )));
            }
            raw => Handle::non_null(raw?, "plane")?,
        };
        if !self.descriptor.shape.is_flat() {
            // SAFETY: a plane lives as long as its array.
            return unsafe { Self::describe(raw.get(), self.storage.clone(), true) };
        }
        // SAFETY: the plane is alive, and the only pointer is the output.
        let flat = unsafe { query!(cu_array_get_descriptor(_, raw.get())) }?;
        let descriptor = ArrayDescriptor::from_raw(&CUDA_ARRAY3D_DESCRIPTOR {
            Width: flat.Width,
            Height: flat.Height,
            Format: flat.Format,
            NumChannels: flat.NumChannels,
            ..self.descriptor.to_raw()?
        });
        let storage = self.storage.clone();
        Ok(Self {
            raw,
            descriptor,
            is_part: true,
            storage,
        })
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array")
            .field("descriptor", &self.descriptor)
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
