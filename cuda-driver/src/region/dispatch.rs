//! Which of the driver's calls makes a region copy.

use cuda_sys::{CUarray, CUstream};

use super::shape::Shape;
use super::{Area, Place, RegionCopy};
use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::memory::Residence;

/// The largest pitch that the driver takes, on every device.
pub(super) const MAX_PITCH: usize = i32::MAX as usize;

/// The pitches of `cuMemAllocPitch` are multiples of this. Within a device, `cuMemcpy2D` promises
/// to take no others.
const ALIGNED_PITCH: usize = 512;

impl Area<'_> {
    /// The handle and the offset in bytes, in an array that is one row.
    fn in_1d_array(&self) -> Option<(CUarray, usize)> {
        match self.place {
            Place::Array {
                raw,
                origin,
                shape: Shape::D1 { .. },
                is_compressed: false,
            } => Some((raw.get(), origin.x * self.element_size)),
            _ => None,
        }
    }

    /// Whether a call that has no z can name it.
    fn is_flat(&self) -> bool {
        match self.place {
            Place::Linear { .. } => self.extent.depth == 1,
            Place::Array { shape, .. } => shape.is_flat(),
        }
    }
}

impl RegionCopy<'_> {
    pub(super) fn any_pitch(&self, test: impl Fn(usize) -> bool) -> bool {
        let mut spacings = [self.dst, self.src]
            .into_iter()
            .filter_map(|area| area.spacing());
        spacings.any(|(pitch, _)| test(pitch))
    }

    /// Whether its rows are too far apart for one call.
    pub(crate) fn goes_row_by_row(&self) -> bool {
        let is_packed = self.dst.as_packed().and(self.src.as_packed()).is_some();
        !is_packed && self.any_pitch(|pitch| pitch > MAX_PITCH)
    }

    /// # Safety
    /// The submission that gave `raw` orders both sides, and is `submit_and_wait` if the copy
    /// [waits](Self::waits). The copy [is possible](Self::ensure_possible) on `stream`.
    pub(super) unsafe fn enqueue(&self, stream: &Stream, raw: CUstream) -> Result<()> {
        let Self { dst, src } = *self;
        if self.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise, which holds for each row too. The structures describe the
        // two areas, and the driver reads them during the call.
        unsafe {
            if let (Some(to), Some(from)) = (dst.as_packed(), src.as_packed()) {
                return stream.enqueue_copy(to, from, dst.bytes(), raw);
            }
            if self.goes_row_by_row() {
                let mut rows = dst.rows().zip(src.rows());
                return rows.try_for_each(|(dst, src)| Self { dst, src }.enqueue(stream, raw));
            }
            let legacy = dst.residence().takes_legacy_form(src.residence(), raw);
            if !self.is_local(stream.context()) {
                return match legacy {
                    true => call!(cu_memcpy_3d_peer(&self.to_peer())),
                    false => call!(cu_memcpy_3d_peer_async(&self.to_peer(), raw)),
                };
            }
            if let Some(result) = self.enqueue_with_1d_array(legacy, raw) {
                return result;
            }
            let unaligned = self.is_on_devices()
                && self.any_pitch(|pitch| !pitch.is_multiple_of(ALIGNED_PITCH));
            match (dst.is_flat() && src.is_flat(), unaligned, legacy) {
                (true, false, true) => call!(cu_memcpy_2d(&self.to_2d())),
                (true, true, true) => call!(cu_memcpy_2d_unaligned(&self.to_2d())),
                (true, false, false) => call!(cu_memcpy_2d_async(&self.to_2d(), raw)),
                (false, _, true) => call!(cu_memcpy_3d(&self.to_3d())),
                (_, _, false) => call!(cu_memcpy_3d_async(&self.to_3d(), raw)),
            }
        }
    }

    /// `None` where the driver has no call for it.
    ///
    /// # Safety
    /// As [`enqueue`](Self::enqueue), and both sides are local.
    unsafe fn enqueue_with_1d_array(&self, legacy: bool, stream: CUstream) -> Option<Result<()>> {
        use Residence::{Device, Pinned, Slice};
        let Self { dst, src } = self;
        let bytes = dst.row_bytes();
        // SAFETY: the caller's promise. One side is a row of an array, so the other is a row too.
        Some(unsafe {
            match (dst.in_1d_array(), src.in_1d_array()) {
                (Some((to, x)), Some((from, from_x))) if legacy => {
                    call!(cu_memcpy_atoa(to, x, from, from_x, bytes))
                }
                (Some((to, x)), None) => match (src.start()?, src.residence(), legacy) {
                    (from, Device, true) => call!(cu_memcpy_dtoa(to, x, from.address, bytes)),
                    (from, Slice, true) => call!(cu_memcpy_htoa(to, x, from.on_host(), bytes)),
                    (from, Slice | Pinned, _) => {
                        call!(cu_memcpy_htoa_async(to, x, from.on_host(), bytes, stream))
                    }
                    _ => return None,
                },
                (None, Some((from, x))) => match (dst.start()?, dst.residence(), legacy) {
                    (to, Device, true) if to.address.is_multiple_of(src.element_size as u64) => {
                        call!(cu_memcpy_atod(to.address, from, x, bytes))
                    }
                    (to, Slice, true) => call!(cu_memcpy_atoh(to.on_host(), from, x, bytes)),
                    (to, Slice | Pinned, _) => {
                        call!(cu_memcpy_atoh_async(to.on_host(), from, x, bytes, stream))
                    }
                    _ => return None,
                },
                _ => return None,
            }
        })
    }
}
