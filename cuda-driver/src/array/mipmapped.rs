//! Arrays with levels of detail.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUmipmappedArray;

use super::{Array, ArrayDescriptor, Storage};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::Context;
use crate::engine::resource::Resource;

/// A chain of [arrays](Array), called levels, each half as large along every axis as the one
/// before. All levels have the same number of layers and faces.
pub struct MipmappedArray {
    pub(super) raw: Handle<CUmipmappedArray>,
    descriptor: ArrayDescriptor,
    levels: u32,
    /// It belongs to a graphics resource or to external memory.
    pub(super) is_part: bool,
    pub(crate) storage: Storage,
}

impl MipmappedArray {
    /// Creates a mipmapped array with `levels` levels. The descriptor is that of level 0. The
    /// memory is not cleared.
    ///
    /// # Errors
    /// Those of [`Array::new`], and [`Error::InvalidArgument`] unless `levels` lies between 1 and
    /// [`Shape::max_levels`](super::Shape::max_levels).
    #[doc(alias("cuMipmappedArrayCreate", "cuMipmappedArrayDestroy"))]
    pub fn new(context: &Arc<Context>, descriptor: ArrayDescriptor, levels: u32) -> Result<Self> {
        let (full, shape) = (descriptor.to_raw()?, descriptor.shape);
        if !(1..=shape.max_levels()).contains(&levels) {
            return Err(Error::invalid(format!(
                "{shape:?} has 1 to {} levels, not {levels}",
                shape.max_levels()
            )));
        }
        let axes = 1 + u32::from(full.Height > 1) + u32::from(shape.is_volume());
        let first = descriptor.bytes()?;
        let bytes = (0..levels)
            .map(|level| first.unbounded_shr(level * axes))
            .sum();
        // SAFETY: the descriptor is valid for reading, and the other pointer is the output.
        let create = || unsafe {
            Handle::non_null(
                query!(cu_mipmapped_array_create(_, &full, levels))?,
                "array",
            )
        };
        // SAFETY: runs once, after the last user of the array and all work on it.
        let destroy =
            |raw: Handle<CUmipmappedArray>| unsafe { call!(cu_mipmapped_array_destroy(raw.get())) };
        let (raw, storage) = Storage::create(context, descriptor, bytes, create, destroy)?;
        Ok(Self {
            raw,
            descriptor,
            levels,
            is_part: false,
            storage,
        })
    }

    /// An array that `resource` keeps valid, and by whose history its uses are ordered.
    ///
    /// # Safety
    /// `raw` is a mipmapped array of the allocation's context, until the allocation is released.
    pub(crate) unsafe fn over(raw: CUmipmappedArray, resource: Arc<Resource>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::describe(raw, Storage::over(resource), true) }
    }

    /// # Safety
    /// `raw` is a mipmapped array that lives as long as the storage.
    pub(super) unsafe fn describe(
        raw: CUmipmappedArray,
        storage: Storage,
        is_part: bool,
    ) -> Result<Self> {
        let raw = Handle::non_null(raw, "mipmapped array")?;
        // SAFETY: the caller's promise.
        let level = |index| unsafe { level_of(raw, &storage, index) };
        let descriptor = level(0)?.descriptor();
        // The driver tells the number of levels only by refusing the one after the last.
        let mut levels = 1;
        while levels < descriptor.shape.max_levels() {
            match level(levels) {
                Ok(_) => levels += 1,
                Err(error) if error.status() == Some(Status::InvalidValue) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(Self {
            raw,
            descriptor,
            levels,
            is_part,
            storage,
        })
    }

    /// The shape, format and flags of level 0.
    pub fn descriptor(&self) -> ArrayDescriptor {
        self.descriptor
    }

    /// The number of levels.
    pub fn levels(&self) -> u32 {
        self.levels
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.storage.context()
    }

    /// One level, as an array that shares this one's memory.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if there is no such level.
    #[doc(alias("cuMipmappedArrayGetLevel", "cuArray3DGetDescriptor"))]
    pub fn level(&self, index: u32) -> Result<Array> {
        if index >= self.levels {
            let range = index as usize..(index as usize).saturating_add(1);
            let len = self.levels as usize;
            return Err(Error::OutOfBounds { range, len });
        }
        // SAFETY: the array lives as long as its storage.
        unsafe { level_of(self.raw, &self.storage, index) }
    }
}

/// # Safety
/// `raw` lives as long as the storage.
unsafe fn level_of(raw: Handle<CUmipmappedArray>, storage: &Storage, index: u32) -> Result<Array> {
    let (_held, _active) = (storage.hold()?, storage.context().enter()?);
    // SAFETY: the caller's promise, and a level lives as long as its array.
    unsafe {
        let level = query!(cu_mipmapped_array_get_level(_, raw.get(), index))?;
        Array::describe(level, storage.clone(), true)
    }
}

impl fmt::Debug for MipmappedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MipmappedArray")
            .field("descriptor", &self.descriptor)
            .field("levels", &self.levels)
            .field("device", &self.context().device())
            .finish_non_exhaustive()
    }
}
