//! Parts of an array, and the units in which they are mapped.

use cuda_sys::{CUarrayMapInfo, CUarraySparseSubresourceType as Subresource};

use super::{SparseProperties, TilePool};
use crate::array::Shape;
use crate::base::error::{Error, Result};
use crate::region::{Extent, Offset};

/// The part of an array that [`Stream::map_array`](crate::Stream::map_array) maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArrayPart {
    /// The whole array. This is the only choice for an array with deferred mapping.
    Whole,
    /// Whole tiles of one level.
    Tiles {
        /// The mipmap level, which is 0 unless the array is mipmapped.
        level: u32,
        /// Where the part starts, in texels. It must lie on the edge of a tile. In a layered array,
        /// z counts layers.
        offset: Offset,
        /// The part's size in texels. It must end at the edge of a tile or of the level.
        extent: Extent,
    },
    /// The levels that are smaller than a tile.
    MipTail {
        /// The layer whose tail is meant. It is 0 unless each layer has a tail of its own.
        layer: usize,
    },
}

impl ArrayPart {
    /// [`Tiles`](Self::Tiles) of level 0.
    pub fn tiles(offset: impl Into<Offset>, extent: impl Into<Extent>) -> Self {
        let (offset, extent) = (offset.into(), extent.into());
        Self::Tiles {
            level: 0,
            offset,
            extent,
        }
    }
}

/// What is mapped as one piece.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    Whole,
    Tile { level: u32, offset: Offset },
    Tail { layer: usize },
}

/// The units of a sparse array.
pub(super) struct Tiling {
    pub(super) shape: Shape,
    pub(super) levels: u32,
    pub(super) properties: SparseProperties,
}

impl Tiling {
    pub(super) fn units(&self, part: ArrayPart) -> Result<Vec<Unit>> {
        match part {
            ArrayPart::Tiles {
                level,
                offset,
                extent,
            } => self.tiles(level, offset, extent),
            ArrayPart::MipTail { layer } if layer < self.tails() => Ok(vec![Unit::Tail { layer }]),
            ArrayPart::MipTail { layer } => Err(Error::invalid(format!(
                "the array has {} mip tails, and so none for layer {layer}",
                self.tails()
            ))),
            ArrayPart::Whole => {
                let mut units: Vec<_> = (0..self.tails())
                    .map(|layer| Unit::Tail { layer })
                    .collect();
                for level in 0..self.tiled_levels() {
                    units.extend(self.tiles(level, Offset::default(), self.extent(level))?);
                }
                Ok(units)
            }
        }
    }

    fn tiles(&self, level: u32, offset: Offset, extent: Extent) -> Result<Vec<Unit>> {
        if level >= self.tiled_levels() {
            return Err(Error::invalid(format!(
                "level {level} has no tiles: the array has {} levels before its mip tail",
                self.tiled_levels()
            )));
        }
        let whole = self.extent(level);
        whole.ensure_contains(offset, extent)?;
        let [xs, ys, zs] = [0, 1, 2].map(|axis| {
            let (start, step) = (offset.to_array()[axis], self.tile().to_array()[axis]);
            let end = start + extent.to_array()[axis];
            let ends_on_edge = end.is_multiple_of(step) || end == whole.to_array()[axis];
            (start.is_multiple_of(step) && ends_on_edge).then(|| (start..end).step_by(step))
        });
        let (Some(xs), Some(ys), Some(zs)) = (xs, ys, zs) else {
            return Err(Error::invalid(format!(
                "{extent:?} at {offset:?} is no whole number of tiles of {:?}",
                self.tile()
            )));
        };
        let rows = zs.flat_map(|z| ys.clone().map(move |y| (y, z)));
        let offsets = rows.flat_map(|(y, z)| xs.clone().map(move |x| Offset { x, y, z }));
        Ok(offsets.map(|offset| Unit::Tile { level, offset }).collect())
    }

    pub(super) fn bytes(&self, unit: Unit) -> usize {
        match unit {
            Unit::Tail { .. } => self.properties.tail_bytes,
            _ => TilePool::TILE_BYTES,
        }
    }

    pub(super) fn describe(&self, unit: Unit, info: &mut CUarrayMapInfo) {
        match unit {
            Unit::Whole => {}
            Unit::Tail { layer } => {
                info.subresourceType = Subresource::CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_MIPTAIL;
                info.subresource.miptail.layer = layer as u32;
                info.subresource.miptail.size = self.properties.tail_bytes as u64;
            }
            Unit::Tile { level, offset } => {
                let (whole, tile) = (self.extent(level), self.tile());
                let (z, layer) = if self.shape.is_volume() {
                    (offset.z, 0)
                } else {
                    (0, offset.z)
                };
                info.subresourceType = Subresource::CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_SPARSE_LEVEL;
                info.subresource.sparseLevel.level = level;
                info.subresource.sparseLevel.layer = layer as u32;
                info.subresource.sparseLevel.offsetX = offset.x as u32;
                info.subresource.sparseLevel.offsetY = offset.y as u32;
                info.subresource.sparseLevel.offsetZ = z as u32;
                info.subresource.sparseLevel.extentWidth =
                    tile.width.min(whole.width - offset.x) as u32;
                info.subresource.sparseLevel.extentHeight =
                    tile.height.min(whole.height - offset.y) as u32;
                info.subresource.sparseLevel.extentDepth =
                    tile.depth.min(whole.depth - offset.z) as u32;
            }
        }
    }

    fn tile(&self) -> Extent {
        let Extent {
            width,
            height,
            depth,
        } = self.properties.tile;
        [
            width,
            height,
            if self.shape.is_volume() { depth } else { 1 },
        ]
        .into()
    }

    fn extent(&self, level: u32) -> Extent {
        let Extent {
            width,
            height,
            depth,
        } = self.shape.extent();
        let halved = |texels: usize| (texels >> level).max(1);
        let depth = if self.shape.is_volume() {
            halved(depth)
        } else {
            depth
        };
        [halved(width), halved(height), depth].into()
    }

    fn tiled_levels(&self) -> u32 {
        match self.properties.tail_bytes {
            0 => self.levels,
            _ => self.properties.first_tail_level.min(self.levels),
        }
    }

    fn tails(&self) -> usize {
        match self.tiled_levels() == self.levels {
            true => 0,
            false if self.properties.has_single_tail || self.shape.is_volume() => 1,
            false => self.shape.extent().depth,
        }
    }
}
