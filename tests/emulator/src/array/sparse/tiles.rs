//! The memory of an array that is mapped after it is made.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use cuda_sys::{CUDA_ARRAY3D_DEFERRED_MAPPING, CUDA_ARRAY3D_DESCRIPTOR, CUDA_ARRAY3D_SPARSE};

use crate::ViolationKind;
use crate::array::format;
use crate::array::texels::{ILLEGAL_ADDRESS, exchange};
use crate::memory::{Access, History, Storage};
use crate::schedule::Run;
use crate::state::{Answer, INVALID_VALUE, ensure};

pub(super) const TILE_BYTES: usize = 64 << 10;

/// A level, and a tile's number along each axis. Layers count as z.
pub(super) type TileId = (u32, [usize; 3]);

/// Shared by the levels of one array. Races are found for the array as a whole.
#[derive(Clone)]
pub(in crate::array) struct Tiles {
    pub(super) descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    pub(super) levels: u32,
    pub(super) element: usize,
    /// With its width in bytes.
    pub(super) tile: [usize; 3],
    contents: Rc<RefCell<Contents>>,
}

#[derive(Default)]
struct Contents {
    /// Each with the token that marks its range of the pool as used.
    mapped: HashMap<TileId, (Storage, Rc<()>)>,
    history: History,
}

impl Tiles {
    /// `None` for an array that has its memory from the start.
    pub(in crate::array) fn new(
        descriptor: CUDA_ARRAY3D_DESCRIPTOR,
        levels: u32,
    ) -> Answer<Option<Self>> {
        if descriptor.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) == 0 {
            return Ok(None);
        }
        ensure(descriptor.Height != 0, INVALID_VALUE)?;
        let (element, _) = format::geometry(&descriptor)?;
        // The standard shapes: as near to a square or a cube as powers of two allow.
        let bits = (TILE_BYTES / element).ilog2();
        let [x, y, z] = match format::is_volume(&descriptor) {
            true => [bits.div_ceil(3), bits / 3, (bits + 1) / 3],
            false => [bits.div_ceil(2), bits / 2, 0],
        };
        let (tile, contents) = ([element << x, 1 << y, 1 << z], Rc::default());
        Ok(Some(Self {
            descriptor,
            levels,
            element,
            tile,
            contents,
        }))
    }

    pub(super) fn is_sparse(&self) -> bool {
        self.descriptor.Flags & CUDA_ARRAY3D_SPARSE != 0
    }

    /// With its width in bytes.
    pub(super) fn size(&self, level: u32) -> [usize; 3] {
        format::geometry(&format::level_of(self.descriptor, level))
            .expect("checked in `new`")
            .1
    }

    pub(super) fn first_tail_level(&self) -> u32 {
        let is_small = |&level: &u32| (0..3).any(|axis| self.size(level)[axis] < self.tile[axis]);
        (0..self.levels).find(is_small).unwrap_or(self.levels)
    }

    /// What the levels from `first` on take, in whole tiles.
    pub(super) fn bytes_from(&self, first: u32, one_layer: bool) -> usize {
        let layers = if one_layer && !format::is_volume(&self.descriptor) {
            self.size(0)[2]
        } else {
            1
        };
        let bytes = (first..self.levels).map(|level| self.size(level).iter().product::<usize>());
        (bytes.sum::<usize>() / layers).next_multiple_of(TILE_BYTES)
    }

    /// The tiles that a box touches.
    pub(super) fn covering(&self, level: u32, start: [usize; 3], end: [usize; 3]) -> Vec<TileId> {
        let [xs, ys, zs] = [0, 1, 2]
            .map(|axis| start[axis] / self.tile[axis]..end[axis].div_ceil(self.tile[axis]));
        let rows = zs.flat_map(|z| ys.clone().map(move |y| (y, z)));
        rows.flat_map(|(y, z)| xs.clone().map(move |x| (level, [x, y, z])))
            .collect()
    }

    /// Maps the tiles to poisoned memory, or without a token unmaps them.
    pub(super) fn set(&self, run: &mut Run<'_>, ids: &[TileId], token: Option<&Rc<()>>) -> Answer {
        let contents = &mut *self.contents.borrow_mut();
        run.touch(&mut contents.history, 0..1, Access::Write);
        for &id in ids {
            match token {
                Some(token) => contents
                    .mapped
                    .insert(id, (Storage::poisoned(TILE_BYTES)?, token.clone())),
                None => contents.mapped.remove(&id),
            };
        }
        Ok(())
    }

    pub(in crate::array) fn exchange(
        &self,
        run: &mut Run<'_>,
        level: u32,
        [mut x, y, z]: [usize; 3],
        mut bytes: &mut [u8],
        access: Access,
    ) -> Answer {
        let (contents, [width, height, depth]) = (&mut *self.contents.borrow_mut(), self.tile);
        run.touch(&mut contents.history, 0..1, access);
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at_mut(bytes.len().min(width - x % width));
            match contents
                .mapped
                .get(&(level, [x / width, y / height, z / depth]))
            {
                Some((storage, _)) => {
                    // SAFETY: the storage is this long, and nothing else runs meanwhile.
                    let tile =
                        unsafe { std::slice::from_raw_parts_mut(storage.start(), TILE_BYTES) };
                    let start = (z % depth * height + y % height) * width + x % width;
                    exchange(&mut tile[start..][..piece.len()], piece, access);
                }
                None if !self.is_sparse() => {
                    run.state.violation(
                        ViolationKind::UseAfterFree,
                        "an array is used while it is not mapped",
                    );
                    return Err(ILLEGAL_ADDRESS);
                }
                None if access == Access::Read => piece.fill(0),
                None => {}
            }
            (x, bytes) = (x + piece.len(), rest);
        }
        Ok(())
    }
}
