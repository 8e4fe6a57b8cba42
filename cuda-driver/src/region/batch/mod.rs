//! Many copies in one submission.

mod params;

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use super::overlap::Footprint;
use super::{Area, Region, RegionCopy, RegionMut};
use crate::base::error::{Error, Result};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, ensure_same_len};

/// Independent copies for [`Stream::copy_batch`], such as the blocks of a paged cache.
///
/// It borrows nothing, so one buffer can be the destination of many copies. It keeps its memory
/// alive, and can be submitted any number of times.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::region::CopyBatch;
///
/// let stream = cuda_driver::Device::new(0)?.primary_context()?.shared_stream()?;
/// let pages = stream.alloc_from_host(&[0u32, 1, 10, 11, 20, 21])?;
/// let mut gathered = stream.alloc::<u32>(4)?;
///
/// let mut batch = CopyBatch::new();
/// batch.push(&mut gathered.slice_mut(..2)?, &pages.slice(4..)?)?;
/// batch.push(&mut gathered.slice_mut(2..)?, &pages.slice(..2)?)?;
/// stream.copy_batch(&batch)?;
/// assert_eq!(stream.to_vec(&gathered)?, [20, 21, 0, 1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct CopyBatch {
    /// The destination and the source of each copy.
    copies: Vec<[Kept; 2]>,
    overlaps_compute: bool,
    /// Two copies that depend on each other, once that was looked for.
    conflict: OnceLock<Option<[usize; 2]>>,
}

/// An area that owns its allocation.
struct Kept {
    resource: Arc<Resource>,
    area: Area<'static>,
}

impl Kept {
    fn new(resource: &Arc<Resource>, area: Area<'_>) -> Self {
        let Area {
            place,
            extent,
            element_size,
            ..
        } = area;
        Self {
            resource: resource.clone(),
            area: Area {
                resource: None,
                place,
                extent,
                element_size,
            },
        }
    }

    fn area(&self) -> Area<'_> {
        let resource = Some(&self.resource);
        Area {
            resource,
            ..self.area
        }
    }
}

impl CopyBatch {
    /// A batch without copies.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy between two buffers.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`].
    pub fn push<T: Pod>(&mut self, dst: &mut BufferRef<T>, src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        self.push_region(dst.region_mut([src.len()])?, src.region([src.len()])?)
    }

    /// Adds a copy between two regions.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`]; [`Error::InvalidArgument`] for a region of a slice, an overlap,
    /// or two layers of one array.
    pub fn push_region<T: Pod>(&mut self, dst: RegionMut<'_, T>, src: Region<'_, T>) -> Result<()> {
        let copy = RegionCopy::new(dst, src)?;
        let [to, from] = copy.usages()?.map(|usage| usage.resource);
        self.copies
            .push([Kept::new(to, copy.dst), Kept::new(from, copy.src)]);
        self.conflict.take();
        Ok(())
    }

    /// Asks the driver to leave the multiprocessors to kernels, even if the copies get slower.
    pub fn prefer_overlap_with_compute(&mut self, prefer: bool) {
        self.overlaps_compute = prefer;
    }

    /// The number of copies.
    pub fn len(&self) -> usize {
        self.copies.len()
    }

    /// Whether it has no copies.
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
    }

    /// Removes all copies, and lets go of their memory.
    pub fn clear(&mut self) {
        self.copies.clear();
        self.conflict.take();
    }

    fn copies(&self) -> impl Iterator<Item = RegionCopy<'_>> {
        self.copies.iter().map(|[dst, src]| RegionCopy {
            dst: dst.area(),
            src: src.area(),
        })
    }

    /// Sweeps over the areas in address order, and compares only those whose footprints meet.
    fn find_conflict(&self) -> Option<[usize; 2]> {
        struct Use<'a> {
            copy: usize,
            writes: bool,
            footprint: Footprint,
            area: Area<'a>,
        }
        let mut uses = Vec::with_capacity(2 * self.len());
        for (index, copy) in self
            .copies()
            .enumerate()
            .filter(|(_, copy)| !copy.is_empty())
        {
            uses.extend(
                [(copy.dst, true), (copy.src, false)].map(|(area, writes)| Use {
                    copy: index,
                    writes,
                    footprint: area.footprint(),
                    area,
                }),
            );
        }
        uses.sort_unstable_by_key(|next| (next.footprint.space, next.footprint.range.start));
        let (mut writers, mut readers) = (Vec::<&Use>::new(), Vec::<&Use>::new());
        for next in &uses {
            let rivals = [Some(&mut writers), next.writes.then_some(&mut readers)];
            for open in rivals.into_iter().flatten() {
                open.retain(|earlier| earlier.footprint.meets(&next.footprint));
                if let Some(rival) = open.iter().find(|rival| rival.area.overlaps(&next.area)) {
                    return Some([rival.copy.min(next.copy), rival.copy.max(next.copy)]);
                }
            }
            if next.writes {
                &mut writers
            } else {
                &mut readers
            }
            .push(next);
        }
        None
    }
}

impl Stream {
    /// Queues all copies of a batch, in no particular order among themselves.
    ///
    /// From CUDA 12.8 on the driver takes them in one call for buffers and one for regions. They
    /// are queued one by one with an older driver, on the legacy stream and during a capture. The
    /// call waits only if a copy is between two pinned buffers.
    ///
    /// # Errors
    /// With nothing written: [`Error::InvalidArgument`] if one copy writes what another uses, and
    /// those of [`copy_region`](Self::copy_region).
    #[doc(alias("cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"))]
    pub fn copy_batch(&self, batch: &CopyBatch) -> Result<()> {
        if let Some([first, second]) = batch.conflict.get_or_init(|| batch.find_conflict()) {
            return Err(Error::invalid(format!(
                "copies {first} and {second} of the batch overlap, and one of them writes there"
            )));
        }
        let active = self.context().enter()?;
        let is_captured = self.refuse_capture(&active, "a batch").is_err();
        let mut calls = params::Calls::new(self, is_captured, batch.overlaps_compute);
        let mut usages = Vec::with_capacity(2 * batch.len());
        for copy in batch.copies() {
            copy.ensure_possible(self)?;
            usages.extend(copy.usages()?.map(|usage| usage.held()));
            calls.push(copy);
        }
        // SAFETY: the submission orders every side, waits if a copy needs that, and no copy depends
        // on another.
        let enqueue = |raw| unsafe { calls.enqueue(raw) };
        if batch.copies().any(|copy| copy.waits()) {
            self.submit_and_wait("a copy between two pinned buffers", &usages, enqueue)
        } else {
            self.submit(&usages, enqueue)
        }
    }
}

impl fmt::Debug for CopyBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyBatch")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
