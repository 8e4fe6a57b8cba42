//! Whether two areas share a byte. Rows that interleave do not.

use std::ops::Range;

use super::{Area, Place};

/// Areas whose footprints differ in `space`, or whose ranges are disjoint, do not overlap.
pub(super) struct Footprint {
    /// Zero for linear memory, where unified addressing gives each byte one address.
    pub(super) space: usize,
    pub(super) range: Range<u64>,
}

impl Footprint {
    #[inline]
    pub(super) fn meets(&self, other: &Self) -> bool {
        self.space == other.space
            && self.range.start < other.range.end
            && other.range.start < self.range.end
    }
}

impl Area<'_> {
    /// The area is not empty.
    #[inline]
    pub(super) fn footprint(&self) -> Footprint {
        let [_, height, depth] = self.extent.to_array();
        match self.place {
            Place::Linear {
                start,
                pitch,
                slice_rows,
            } => {
                let last_row = (depth - 1) * slice_rows + height - 1;
                let range = start..start + (last_row * pitch + self.row_bytes()) as u64;
                Footprint { space: 0, range }
            }
            Place::Array { raw, origin, .. } => Footprint {
                space: raw.get().addr(),
                range: origin.y as u64..(origin.y + height) as u64,
            },
        }
    }

    #[inline]
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let is_empty = self.is_empty() || other.is_empty();
        !is_empty && self.footprint().meets(&other.footprint()) && self.shares_a_byte(other)
    }

    /// Their footprints meet.
    fn shares_a_byte(&self, other: &Self) -> bool {
        if let (Place::Array { origin: ours, .. }, Place::Array { origin: theirs, .. }) =
            (self.place, other.place)
        {
            let (ours, theirs) = (ours.to_array(), theirs.to_array());
            let (our_size, their_size) = (self.extent.to_array(), other.extent.to_array());
            return (0..3).all(|axis| {
                ours[axis] < theirs[axis] + their_size[axis]
                    && theirs[axis] < ours[axis] + our_size[axis]
            });
        }
        self.rows().any(|row| {
            let Range { start, end } = row.footprint().range;
            other.first_byte_from(start).is_some_and(|byte| byte < end)
        })
    }

    /// The lowest address of a linear area that is not below `address`.
    fn first_byte_from(&self, address: u64) -> Option<u64> {
        let (start, (pitch, slice_rows)) = (self.start()?.address, self.spacing()?);
        let Some(distance) = address.checked_sub(start).map(|bytes| bytes as usize) else {
            return Some(start);
        };
        let [_, height, depth] = self.extent.to_array();
        let is_past_row = distance % pitch >= self.row_bytes();
        let row = distance / pitch + usize::from(is_past_row);
        let (z, y) = match (row / slice_rows, row % slice_rows) {
            (z, y) if y < height => (z, y),
            (z, _) => (z + 1, 0),
        };
        (z < depth).then(|| address.max(start + ((z * slice_rows + y) * pitch) as u64))
    }
}
