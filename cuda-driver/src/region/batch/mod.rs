//! Many copies in one submission.

mod conflict;
mod kernel;
mod params;
mod piece;

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use super::{Area, Region, RegionCopy, RegionMut};
use crate::base::error::{Error, Result};
use crate::engine::order::{Access, Usage};
use crate::engine::resource::{MemoryKind, Resource};
use crate::engine::stream::Stream;
use crate::memory::builtin::Builtin;
use crate::memory::{BufferRef, ensure_same_len};
pub(crate) use kernel::CopyPieces;
use kernel::Launch;
use piece::Piece;

/// How many of the latest resources a new copy's are looked for among.
const RECENT: usize = 4;

/// Independent copies for [`Stream::copy_batch`], such as the blocks of a paged cache.
///
/// The batch keeps its memory alive instead of borrowing it, so one buffer can be the destination
/// of many copies. It can be submitted any number of times.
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
    pieces: Vec<Piece>,
    /// For each piece.
    piece_owners: Vec<Owners>,
    others: Vec<Other>,
    /// One may be listed several times.
    resources: Vec<(Arc<Resource>, Access)>,
    /// Whether a copy is between two pinned buffers.
    waits: bool,
    overlaps_compute: bool,
    /// Two copies that depend on each other, once that was looked for.
    conflict: OnceLock<Option<[usize; 2]>>,
}

/// Where the resources of a copy's destination and source are in the batch's list.
type Owners = [usize; 2];

/// A copy that is no [`Piece`].
struct Other {
    /// Among all copies.
    number: usize,
    areas: [Area<'static>; 2],
    owners: Owners,
}

impl CopyBatch {
    /// Creates an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy between two buffers.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`].
    #[inline]
    pub fn push<T: Pod>(&mut self, dst: &mut BufferRef<T>, src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        match u32::try_from(src.bytes()) {
            Ok(width) if !dst.span.overlaps(&src.span) => {
                let owners = self.keep(dst.span.resource(), src.span.resource());
                self.pieces
                    .push(Piece::row(dst.as_raw(), src.as_raw(), width));
                self.piece_owners.push(owners);
                Ok(())
            }
            _ => self.push_region(dst.region_mut([src.len()])?, src.region([src.len()])?),
        }
    }

    /// Adds a copy between two regions.
    ///
    /// # Errors
    /// [`Error::ShapeMismatch`]; [`Error::InvalidArgument`] for a region of a slice, an overlap,
    /// or two layers of one array.
    #[inline]
    pub fn push_region<T: Pod>(&mut self, dst: RegionMut<'_, T>, src: Region<'_, T>) -> Result<()> {
        let copy = RegionCopy::new(dst, src)?;
        let [to, from] = copy.usages()?.map(|usage| usage.resource);
        let owners = self.keep(to, from);
        if let Some(piece) = Piece::of(&copy) {
            self.pieces.push(piece);
            self.piece_owners.push(owners);
            return Ok(());
        }
        let areas = [copy.dst, copy.src].map(|area| Area {
            resource: None,
            place: area.place,
            extent: area.extent,
            element_size: area.element_size,
        });
        let number = self.len();
        self.others.push(Other {
            number,
            areas,
            owners,
        });
        Ok(())
    }

    /// Takes note of a new copy's memory. Most batches use few resources, which are counted once.
    #[inline]
    fn keep(&mut self, dst: &Arc<Resource>, src: &Arc<Resource>) -> Owners {
        self.conflict.take();
        self.waits |= dst.kind() == MemoryKind::Pinned && src.kind() == MemoryKind::Pinned;
        [(dst, Access::Write), (src, Access::Read)].map(|(resource, access)| {
            let mut recent = self.resources.iter().enumerate().rev().take(RECENT);
            match recent.find(|(_, known)| Arc::ptr_eq(&known.0, resource) && known.1 == access) {
                Some((index, _)) => index,
                None => {
                    self.resources.push((resource.clone(), access));
                    self.resources.len() - 1
                }
            }
        })
    }

    /// Sets whether to avoid the copy kernel, which leaves the multiprocessors free for your own
    /// kernels. The copies may then be slower: small ones take microseconds each.
    pub fn prefer_overlap_with_compute(&mut self, prefer: bool) {
        self.overlaps_compute = prefer;
    }

    /// The number of copies.
    pub fn len(&self) -> usize {
        self.pieces.len() + self.others.len()
    }

    /// Whether it has no copies.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Removes all copies, and lets go of their memory.
    pub fn clear(&mut self) {
        self.pieces.clear();
        self.piece_owners.clear();
        self.others.clear();
        self.resources.clear();
        self.waits = false;
        self.conflict.take();
    }

    fn copy(&self, areas: [Area<'static>; 2], owners: Owners) -> RegionCopy<'_> {
        let [dst, src] = [0, 1].map(|side| Area {
            resource: Some(&self.resources[owners[side]].0),
            ..areas[side]
        });
        RegionCopy { dst, src }
    }

    fn piece_as_copy(&self, index: usize) -> RegionCopy<'_> {
        self.copy(self.pieces[index].areas(), self.piece_owners[index])
    }

    fn find_conflict(&self) -> Option<[usize; 2]> {
        if self.others.is_empty() && conflict::are_surely_independent(&self.pieces) {
            return None;
        }
        let mut others = self.others.iter().enumerate().peekable();
        let mut others_before = 0;
        conflict::find((0..self.len()).map(|number| {
            match others.next_if(|(_, other)| other.number == number) {
                Some((index, other)) => {
                    others_before = index + 1;
                    (number, self.copy(other.areas, other.owners))
                }
                None => (number, self.piece_as_copy(number - others_before)),
            }
        }))
    }

    /// The launch for the pieces that suit the kernel, and the indices of those that are left.
    fn share_out(
        &self,
        stream: &Stream,
        is_captured: bool,
    ) -> Result<(Option<Launch<'_>>, Vec<usize>)> {
        let resources = || self.resources.iter().map(|(resource, _)| resource);
        let all = 0..self.pieces.len();
        // A kernel would fault managed memory over, page by page.
        let is_fit = |resource: &Arc<Resource>| {
            resource.kind() != MemoryKind::Managed && resource.is_reachable(stream.context())
        };
        if self.overlaps_compute || self.waits || !resources().all(is_fit) {
            return Ok((None, all.collect()));
        }
        let crosses_bus = resources().any(|resource| resource.kind() == MemoryKind::Pinned);
        let suits = |piece: &Piece| kernel::suits(piece, crosses_bus);
        let left = Vec::from_iter(all.clone().filter(|&index| !suits(&self.pieces[index])));
        let pieces = match left.len() {
            count if self.pieces.len() - count < 2 => return Ok((None, all.collect())),
            0 => Cow::Borrowed(&self.pieces[..]),
            _ => self.pieces.iter().copied().filter(suits).collect(),
        };
        // A driver that may not compile PTX still makes the copies by itself.
        let Ok(kernel) = Builtin::of(stream.context()) else {
            return Ok((None, all.collect()));
        };
        let launch = Launch::prepare(kernel, stream, pieces, crosses_bus, is_captured)?;
        Ok((Some(launch), left))
    }
}

/// # Many copies at once
impl Stream {
    /// Queues all copies of a batch, in no particular order among themselves.
    ///
    /// One kernel performs the small copies of rows in device and pinned memory, and the driver
    /// performs the others. From CUDA 12.8 on, the driver takes those in one call for buffers and
    /// one for regions. On the legacy stream and during a capture, it takes them one by one.
    ///
    /// The call waits if a copy is between two pinned buffers. The kernel's list takes 32 bytes for
    /// each copy, and a long list is uploaded as by [`copy_from_host`](Self::copy_from_host). The
    /// first use loads the kernel, which waits for the device unless you have called
    /// [`Context::preload`](crate::Context::preload).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if one copy writes memory that another uses, and the errors of
    /// [`copy_region`](Self::copy_region). Nothing is written then.
    #[doc(alias("cuMemcpyBatchAsync", "cuMemcpy3DBatchAsync"))]
    pub fn copy_batch(&self, batch: &CopyBatch) -> Result<()> {
        if let Some([first, second]) = batch.conflict.get_or_init(|| batch.find_conflict()) {
            return Err(Error::invalid(format!(
                "copies {first} and {second} of the batch overlap, and one of them writes there"
            )));
        }
        let active = self.context().enter()?;
        let is_captured = self.refuse_capture(&active, "a batch").is_err();
        let (launch, left) = batch.share_out(self, is_captured)?;
        let mut calls = params::Calls::new(self, is_captured, batch.overlaps_compute);
        let others = batch
            .others
            .iter()
            .map(|other| batch.copy(other.areas, other.owners));
        for copy in left
            .into_iter()
            .map(|index| batch.piece_as_copy(index))
            .chain(others)
        {
            copy.ensure_possible(self)?;
            calls.push(copy);
        }
        let usages = batch
            .resources
            .iter()
            .map(|(resource, access)| Usage::new(resource, *access).held());
        let usages = Vec::from_iter(usages.chain(launch.as_ref().and_then(Launch::usage)));
        // SAFETY: the submission orders every side and the kernel's list, and waits if a copy needs
        // that. The kernel has only what it can reach, and no copy depends on another.
        let enqueue = |raw| unsafe {
            launch
                .as_ref()
                .map_or(Ok(()), |launch| launch.enqueue(raw))?;
            calls.enqueue(raw)
        };
        if batch.waits {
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
