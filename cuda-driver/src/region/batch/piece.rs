//! The usual copy of a batch, in a form that is cheap to keep and that the kernel reads.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuda_sys::CUdeviceptr;

use crate::region::{Area, Place, RegionCopy};

/// Evenly spaced rows of bytes in linear memory. With one row, the pitches are zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Piece {
    pub(super) dst: CUdeviceptr,
    pub(super) src: CUdeviceptr,
    pub(super) width: u32,
    pub(super) rows: u32,
    pub(super) dst_pitch: u32,
    pub(super) src_pitch: u32,
}

// SAFETY: its fields are integers.
unsafe impl Zeroable for Piece {}
// SAFETY: as above, and they leave no padding.
unsafe impl Pod for Piece {}

impl Piece {
    #[inline]
    pub(super) fn row(dst: CUdeviceptr, src: CUdeviceptr, width: u32) -> Self {
        Self {
            dst,
            src,
            width,
            rows: 1,
            dst_pitch: 0,
            src_pitch: 0,
        }
    }

    /// `None` for arrays, volumes with gaps, and figures beyond 32 bits.
    #[inline]
    pub(super) fn of(copy: &RegionCopy<'_>) -> Option<Self> {
        let RegionCopy { dst, src } = copy;
        let mut piece = Self::row(dst.start()?.address, src.start()?.address, 0);
        if copy.is_empty() || dst.as_packed().and(src.as_packed()).is_some() {
            piece.width = dst.bytes().try_into().ok()?;
            return Some(piece);
        }
        piece.width = dst.row_bytes().try_into().ok()?;
        piece.rows = dst.extent.height.try_into().ok()?;
        piece.dst_pitch = dst.spacing()?.0.try_into().ok()?;
        piece.src_pitch = src.spacing()?.0.try_into().ok()?;
        (dst.extent.depth == 1).then_some(piece)
    }

    /// Its destination and its source, without their resources.
    pub(super) fn areas(&self) -> [Area<'static>; 2] {
        let area = |start, pitch: u32| Area {
            resource: None,
            place: Place::Linear {
                start,
                pitch: pitch.max(self.width) as usize,
                slice_rows: self.rows as usize,
            },
            extent: [self.width as usize, self.rows as usize].into(),
            element_size: 1,
        };
        [
            area(self.dst, self.dst_pitch),
            area(self.src, self.src_pitch),
        ]
    }

    #[inline]
    pub(super) fn bytes(&self) -> u64 {
        u64::from(self.width) * u64::from(self.rows)
    }

    /// From the first byte to the last, on the side with this start and pitch.
    #[inline]
    pub(super) fn hull(&self, start: CUdeviceptr, pitch: u32) -> Range<u64> {
        start..start + u64::from(self.rows - 1) * u64::from(pitch) + u64::from(self.width)
    }

    /// Whether the kernel can move it in its widest words.
    pub(super) fn is_aligned(&self) -> bool {
        let sizes = self.width | self.dst_pitch | self.src_pitch;
        (self.dst | self.src | u64::from(sizes)).is_multiple_of(16)
    }

    /// Adds it to `list` in parts of at most `most` bytes.
    pub(super) fn cut_into(&self, list: &mut Vec<Self>, most: u32) {
        let rows = (most / self.width.max(1)).max(1);
        for row in (0..self.rows).step_by(rows as usize) {
            for column in (0..self.width).step_by(most as usize) {
                let offset = |pitch| u64::from(row) * u64::from(pitch) + u64::from(column);
                list.push(Self {
                    dst: self.dst + offset(self.dst_pitch),
                    src: self.src + offset(self.src_pitch),
                    width: most.min(self.width - column),
                    rows: rows.min(self.rows - row),
                    ..*self
                });
            }
        }
    }
}
