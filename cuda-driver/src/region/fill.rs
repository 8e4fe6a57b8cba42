//! Setting every element of a region.

use std::ptr;

use bytemuck::Pod;

use super::dispatch::MAX_PITCH;
use super::{Area, RegionCopy, RegionMut};
use crate::base::error::Result;
use crate::engine::order::{Access, Usage};
use crate::engine::stream::Stream;
use crate::memory::Memset;

/// The most temporary memory of a fill that no memset can do, unless one row is more.
const STAMP_BYTES: usize = 16 << 20;

impl Area<'_> {
    /// The one memset that fills it. `None` for an array, for slices with gaps between them, and
    /// for elements that are no aligned repeat of 1, 2 or 4 bytes. The area is not empty.
    pub(crate) fn memset(&self, element: &[u8]) -> Option<Memset> {
        let (start, (pitch, slice_rows)) = (self.start()?.address, self.spacing()?);
        let [_, height, depth] = self.extent.to_array();
        let row = Memset::new(start, self.row_bytes(), element)?;
        let memset = row.repeated(height * depth, pitch)?;
        (slice_rows == height && (memset.height == 1 || pitch <= MAX_PITCH)).then_some(memset)
    }

    fn memsets(&self, element: &[u8]) -> Option<Vec<Memset>> {
        if let Some(memset) = self.memset(element) {
            return Some(vec![memset]);
        }
        let [width, height, depth] = self.extent.to_array();
        let slices = (0..depth).map(|z| self.part([0, 0, z].into(), [width, height].into()));
        slices.map(|slice| slice.memset(element)).collect()
    }
}

/// # Filling in two and three dimensions
impl Stream {
    /// Queues a write of `value` to every element of a region, and leaves the gaps between rows
    /// alone. A region of a host slice is filled at once, by the host.
    ///
    /// # Errors
    /// Those of [`fill`](Self::fill). Arrays, and values that do not repeat every 1, 2 or 4 bytes,
    /// are filled from a temporary buffer, so they may also return
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    #[doc(alias("cuMemsetD2D8Async", "cuMemsetD2D16Async", "cuMemsetD2D32Async"))]
    #[doc(alias("cuMemsetD2D8", "cuMemsetD2D16", "cuMemsetD2D32"))]
    pub fn fill_region<T: Pod>(&self, dst: RegionMut<'_, T>, value: T) -> Result<()> {
        let area = dst.area;
        area.ensure_local(self.context())?;
        let Some(resource) = area.resource else {
            for row in area.rows().filter_map(|row| row.start()) {
                for x in 0..area.extent.width {
                    // SAFETY: the element lies in a slice that the region borrows exclusively.
                    unsafe { ptr::write_unaligned(row.on_host::<T>().add(x), value) };
                }
            }
            return Ok(());
        };
        let memsets = match area.is_empty() {
            true => Some(Vec::new()),
            false => area.memsets(bytemuck::bytes_of(&value)),
        };
        let Some(memsets) = memsets else {
            return self.stamp(area, value);
        };
        self.submit(&[Usage::new(resource, Access::Write)], |stream| {
            // SAFETY: the rows are the region's, and the submission orders them.
            let enqueue = |memset: Memset| unsafe { memset.enqueue(resource.kind(), stream) };
            memsets.into_iter().try_for_each(enqueue)
        })
    }

    /// Fills a temporary buffer, and copies it over each part of the area.
    fn stamp<T: Pod>(&self, area: Area<'_>, value: T) -> Result<()> {
        let [width, height, depth] = area.extent.to_array();
        let rows = (STAMP_BYTES / area.row_bytes()).clamp(1, height);
        let slices = (STAMP_BYTES / (area.row_bytes() * rows)).clamp(1, depth);
        let mut stamp = self.alloc(width * rows * slices)?;
        self.fill(&mut stamp, value)?;
        for z in (0..depth).step_by(slices) {
            for y in (0..height).step_by(rows) {
                let extent = [width, rows.min(height - y), slices.min(depth - z)];
                let dst = area.part([0, y, z].into(), extent.into());
                let src = stamp.region(extent)?.area;
                RegionCopy { dst, src }.submit(self)?;
            }
        }
        Ok(())
    }
}
