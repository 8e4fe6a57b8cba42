//! Images in memory that another API allocated.

use std::sync::Arc;

use cuda_sys::CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC;

use super::ExternalMemory;
use crate::array::{ArrayDescriptor, MipmappedArray};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::resource::Resource;

impl ExternalMemory {
    /// Maps the image that starts `offset` bytes into the allocation. The descriptor is that of
    /// level 0; an image that the other API renders into needs
    /// [`COLOR_ATTACHMENT`](crate::array::ArrayFlags::COLOR_ATTACHMENT).
    ///
    /// # Errors
    /// [`Error::OutOfBounds`], in bytes, if level 0 cannot fit; [`Error::InvalidArgument`] for an
    /// empty shape, or a number of levels that it cannot have.
    ///
    /// # Safety
    /// The requirements of [`map_buffer`](Self::map_buffer) apply. The other API has bound an image
    /// at that offset, with optimal tiling and this shape, format and number of levels.
    #[doc(alias("cuExternalMemoryGetMappedMipmappedArray", "cuMipmappedArrayDestroy"))]
    pub unsafe fn map_mipmapped_array(
        &self,
        offset: usize,
        descriptor: ArrayDescriptor,
        levels: u32,
    ) -> Result<MipmappedArray> {
        let desc = CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC {
            offset: offset as u64,
            arrayDesc: descriptor.to_raw()?,
            numLevels: levels,
            ..Default::default()
        };
        let (shape, bytes) = (descriptor.shape, descriptor.bytes()?);
        if !(1..=shape.max_levels()).contains(&levels) {
            return Err(Error::invalid(format!(
                "{shape:?} has 1 to {} levels, not {levels}",
                shape.max_levels()
            )));
        }
        self.ensure_holds(offset, bytes)?;
        let _active = self.context().enter_relaxed()?;
        // SAFETY: the import is alive, and the array is destroyed once, after all work on it.
        unsafe {
            let raw = query!(cu_external_memory_get_mapped_mipmapped_array(
                _,
                self.as_raw(),
                &desc
            ))?;
            let raw = Handle::non_null(raw, "mipmapped array")?;
            let backing = self.backing(move || call!(cu_mipmapped_array_destroy(raw.get())));
            let resource = Resource::object(self.context(), backing);
            MipmappedArray::over(raw.get(), Arc::new(resource))
        }
    }
}
