//! Sparse arrays, and arrays with deferred mapping.

mod tiles;

use std::collections::HashMap;
use std::ffi::c_uint;
use std::ops::Range;
use std::rc::{Rc, Weak};
use std::slice;

use cuda_sys::{
    CU_MEM_CREATE_USAGE_TILE_POOL, CUDA_ARRAY_MEMORY_REQUIREMENTS, CUDA_ARRAY_SPARSE_PROPERTIES,
    CUarray, CUarrayMapInfo, CUarraySparseSubresourceType, CUdevice, CUmemGenericAllocationHandle,
    CUmemOperationType, CUmipmappedArray, CUresourcetype, CUstream,
};

use super::create::{Mipmap, Texels};
use super::format;
use crate::ViolationKind;
use crate::schedule::{Progress, Run, Work};
use crate::state::{Answer, Call, INVALID_VALUE, ensure, put};
pub(super) use tiles::Tiles;
use tiles::{TILE_BYTES, TileId};

/// The tiles of each pool that are mapped somewhere.
#[derive(Default)]
struct UsedTiles(HashMap<(CUmemGenericAllocationHandle, usize), Weak<()>>);

struct Mapping {
    tiles: Tiles,
    ids: Vec<TileId>,
    /// The pool and its tiles, unless this unmaps.
    memory: Option<(CUmemGenericAllocationHandle, Range<usize>)>,
}

impl Work for Mapping {
    fn run(&self, run: &mut Run<'_>) -> Answer<Progress> {
        self.tiles.set(run, &self.ids, None)?;
        let Some((pool, range)) = self.memory.clone() else {
            return Ok(Progress::Done);
        };
        let token = Rc::new(());
        for tile in range {
            let earlier = run
                .state
                .area::<UsedTiles>()
                .0
                .insert((pool, tile), Rc::downgrade(&token));
            if earlier.is_some_and(|earlier| earlier.strong_count() != 0) {
                let message =
                    format!("tile {tile} of a pool is mapped twice, and aliases are not modelled");
                run.state.violation(ViolationKind::Race, message);
            }
        }
        self.tiles
            .set(run, &self.ids, Some(&token))
            .map(|()| Progress::Done)
    }
}

impl Tiles {
    fn sparse_properties(&self) -> Answer<CUDA_ARRAY_SPARSE_PROPERTIES> {
        ensure(self.is_sparse(), INVALID_VALUE)?;
        let mut properties = CUDA_ARRAY_SPARSE_PROPERTIES::default();
        properties.tileExtent.width = (self.tile[0] / self.element) as u32;
        properties.tileExtent.height = self.tile[1] as u32;
        properties.tileExtent.depth = self.tile[2] as u32;
        properties.miptailSize = self.bytes_from(self.first_tail_level(), true) as u64;
        if self.levels > 1 {
            properties.miptailFirstLevel = self.first_tail_level();
        }
        Ok(properties)
    }

    fn memory_requirements(&self) -> Answer<CUDA_ARRAY_MEMORY_REQUIREMENTS> {
        ensure(!self.is_sparse(), INVALID_VALUE)?;
        Ok(CUDA_ARRAY_MEMORY_REQUIREMENTS {
            size: self.bytes_from(0, false),
            alignment: TILE_BYTES,
            ..Default::default()
        })
    }

    /// The tiles that a request names, and the bytes that they take from a pool.
    unsafe fn select(&self, info: &CUarrayMapInfo) -> Answer<(Vec<TileId>, usize)> {
        let levels_from = |first| {
            (first..self.levels).flat_map(|level| self.covering(level, [0; 3], self.size(level)))
        };
        if !self.is_sparse() {
            return Ok((levels_from(0).collect(), self.bytes_from(0, false)));
        }
        let (tail, is_volume) = (self.first_tail_level(), format::is_volume(&self.descriptor));
        if info.subresourceType
            == CUarraySparseSubresourceType::CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL
        {
            // SAFETY: the API's contract, by which the type says which field holds the value.
            let (part, bytes) = (
                unsafe { info.subresource.miptail },
                self.bytes_from(tail, true),
            );
            ensure((part.offset, part.size) == (0, bytes as u64), INVALID_VALUE)?;
            let ids =
                levels_from(tail).filter(|(_, [.., z])| is_volume || *z == part.layer as usize);
            return Ok((ids.collect(), bytes));
        }
        // SAFETY: as above.
        let part = unsafe { info.subresource.sparseLevel };
        ensure(part.level < tail, INVALID_VALUE)?;
        let scaled = |[x, y, z]: [u32; 3]| [x as usize * self.element, y as usize, z as usize];
        let start = scaled([part.offsetX, part.offsetY, part.offsetZ + part.layer]);
        let extent = scaled([part.extentWidth, part.extentHeight, part.extentDepth]);
        let (end, size) = (
            [0, 1, 2].map(|axis| start[axis] + extent[axis]),
            self.size(part.level),
        );
        let is_aligned = |axis: usize| {
            let ends_on_edge = end[axis] == size[axis] || end[axis].is_multiple_of(self.tile[axis]);
            start[axis].is_multiple_of(self.tile[axis]) && ends_on_edge && end[axis] <= size[axis]
        };
        ensure((0..3).all(is_aligned), INVALID_VALUE)?;
        let ids = self.covering(part.level, start, end);
        let bytes = ids.len() * TILE_BYTES;
        Ok((ids, bytes))
    }
}

impl Call {
    fn tiles_of_array(&mut self, handle: CUarray) -> Answer<Tiles> {
        let array = self.array(handle)?;
        match array.texels {
            Texels::Tiled { tiles, .. } if !array.is_part => Ok(tiles),
            _ => Err(INVALID_VALUE),
        }
    }

    fn tiles_of_mipmap(&mut self, handle: CUmipmappedArray) -> Answer<Tiles> {
        let first = self.object::<Mipmap, _>(handle)?.levels[0];
        match self.array(first)?.texels {
            Texels::Tiled { tiles, .. } => Ok(tiles),
            _ => Err(INVALID_VALUE),
        }
    }

    unsafe fn mapping(&mut self, info: &CUarrayMapInfo) -> Answer<Mapping> {
        ensure(
            info.deviceBitMask == 1 << self.current_device()?,
            INVALID_VALUE,
        )?;
        // SAFETY: the API's contract, by which each type says which field holds the value.
        let (tiles, (ids, bytes), pool) = unsafe {
            let tiles = match info.resourceType {
                CUresourcetype::CU_RESOURCE_TYPE_ARRAY => {
                    self.tiles_of_array(info.resource.array)?
                }
                _ => self.tiles_of_mipmap(info.resource.mipmap)?,
            };
            (tiles.clone(), tiles.select(info)?, info.memHandle.memHandle)
        };
        if info.memOperationType == CUmemOperationType::CU_MEM_OPERATION_TYPE_UNMAP {
            ensure(pool == 0, INVALID_VALUE)?;
            return Ok(Mapping {
                tiles,
                ids,
                memory: None,
            });
        }
        let ((pool_bytes, properties), start) = (self.physical_info(pool)?, info.offset as usize);
        let is_pool = u32::from(properties.allocFlags.usage) == CU_MEM_CREATE_USAGE_TILE_POOL;
        ensure(
            is_pool && start.is_multiple_of(TILE_BYTES) && start + bytes <= pool_bytes,
            INVALID_VALUE,
        )?;
        let memory = Some((pool, start / TILE_BYTES..(start + bytes) / TILE_BYTES));
        Ok(Mapping { tiles, ids, memory })
    }

    pub(crate) unsafe fn cu_mem_map_array_async(
        &mut self,
        infos: *mut CUarrayMapInfo,
        count: c_uint,
        stream: CUstream,
    ) -> Answer {
        ensure(!infos.is_null() && count != 0, INVALID_VALUE)?;
        // SAFETY: the API's contract.
        let mappings: Answer<Vec<_>> = unsafe {
            slice::from_raw_parts(infos, count as usize)
                .iter()
                .map(|info| self.mapping(info))
                .collect()
        };
        mappings?
            .into_iter()
            .try_for_each(|mapping| self.enqueue(stream, mapping).map(drop))
    }
}

macro_rules! queries {
    ($($sparse:ident $needs:ident $tiles:ident $handle:ty;)*) => {
        impl Call {$(
            pub(crate) unsafe fn $sparse(
                &mut self,
                properties: *mut CUDA_ARRAY_SPARSE_PROPERTIES,
                array: $handle,
            ) -> Answer {
                // SAFETY: the API's contract.
                unsafe { put(properties, self.$tiles(array)?.sparse_properties()?) }
            }

            pub(crate) unsafe fn $needs(
                &mut self,
                needs: *mut CUDA_ARRAY_MEMORY_REQUIREMENTS,
                array: $handle,
                device: CUdevice,
            ) -> Answer {
                self.ensure_device(device)?;
                // SAFETY: the API's contract.
                unsafe { put(needs, self.$tiles(array)?.memory_requirements()?) }
            }
        )*}
    };
}

queries! {
    cu_array_get_sparse_properties cu_array_get_memory_requirements
        tiles_of_array CUarray;
    cu_mipmapped_array_get_sparse_properties cu_mipmapped_array_get_memory_requirements
        tiles_of_mipmap CUmipmappedArray;
}
