//! What memory an array needs.

use cuda_sys::{CU_ARRAY_SPARSE_PROPERTIES_SINGLE_MIPTAIL, CUDA_ARRAY_SPARSE_PROPERTIES};

use crate::array::{Array, ArrayFlags, MipmappedArray};
use crate::base::error::{Error, Result};
use crate::region::Extent;

/// How a [sparse](ArrayFlags::SPARSE) array is cut into tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SparseProperties {
    /// The texels of one tile.
    pub tile: Extent,
    /// The first level of the mip tail: the levels smaller than a tile, which are mapped together.
    pub first_tail_level: u32,
    /// The size of a mip tail, or 0 if there is none.
    pub tail_bytes: usize,
    /// Whether all layers share one mip tail.
    pub has_single_tail: bool,
}

/// What an array with [deferred mapping](ArrayFlags::DEFERRED_MAPPING) takes from its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MemoryRequirements {
    /// The size in bytes.
    pub bytes: usize,
    /// The alignment of its start.
    pub alignment: usize,
}

impl SparseProperties {
    fn from_raw(raw: CUDA_ARRAY_SPARSE_PROPERTIES) -> Self {
        let tile = [
            raw.tileExtent.width,
            raw.tileExtent.height,
            raw.tileExtent.depth,
        ];
        Self {
            tile: tile.map(|texels| texels.max(1) as usize).into(),
            first_tail_level: raw.miptailFirstLevel,
            tail_bytes: raw.miptailSize as usize,
            has_single_tail: raw.flags & CU_ARRAY_SPARSE_PROPERTIES_SINGLE_MIPTAIL != 0,
        }
    }
}

pub(super) fn ensure_made_with(flag: ArrayFlags, found: ArrayFlags, is_part: bool) -> Result<()> {
    if found.intersects(flag) && !is_part {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "this needs an array that was made with {flag:?}, and no level or plane of one"
    )))
}

macro_rules! properties {
    ($name:ident, $sparse:ident = $sparse_name:literal, $needs:ident = $needs_name:literal) => {
        impl $name {
            /// How it is cut into tiles.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`] unless it is a whole array with [`ArrayFlags::SPARSE`].
            #[doc(alias = $sparse_name)]
            pub fn sparse_properties(&self) -> Result<SparseProperties> {
                ensure_made_with(ArrayFlags::SPARSE, self.descriptor().flags, self.is_part)?;
                let _active = self.context().enter()?;
                // SAFETY: the array is alive, and the only pointer is the output.
                unsafe { query!($sparse(_, self.as_raw())) }.map(SparseProperties::from_raw)
            }

            /// The memory that mapping this array takes. Needs CUDA 11.6.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`] unless it is a whole array with
            /// [`ArrayFlags::DEFERRED_MAPPING`].
            #[doc(alias = $needs_name)]
            pub fn memory_requirements(&self) -> Result<MemoryRequirements> {
                let flags = self.descriptor().flags;
                ensure_made_with(ArrayFlags::DEFERRED_MAPPING, flags, self.is_part)?;
                let _active = self.context().enter()?;
                let device = self.context().device().as_raw();
                // SAFETY: the array is alive, and the only pointer is the output.
                let raw = unsafe { query!($needs(_, self.as_raw(), device)) }?;
                Ok(MemoryRequirements {
                    bytes: raw.size,
                    alignment: raw.alignment,
                })
            }
        }
    };
}

properties!(
    Array,
    cu_array_get_sparse_properties = "cuArrayGetSparseProperties",
    cu_array_get_memory_requirements = "cuArrayGetMemoryRequirements"
);
properties!(
    MipmappedArray,
    cu_mipmapped_array_get_sparse_properties = "cuMipmappedArrayGetSparseProperties",
    cu_mipmapped_array_get_memory_requirements = "cuMipmappedArrayGetMemoryRequirements"
);
