//! Plans the launches of `indexed.cu`: gathers, scatters, and joins of parts that are alike.

use std::ops::Range;

use cuda_driver::{Argument, MemoryKind, Stream};

use super::launch::{INDEXED, Kernel, Queue};
use super::problem::{LARGEST_PIECE, Problem};
use super::tuning::{INDEXED_BYTES, INDEXED_WORDS, INLINE_WORDS, THREADS, WIDEST};
use super::walk::{Axis, Place, Walk, parameter};
use crate::{DType, DynView, DynViewMut, Error, Result};

/// This many blocks fill the bus to the host, and leave most multiprocessors to other kernels.
const BLOCKS_FOR_THE_BUS: usize = 64;

/// Up to this many words, each gets a thread of its own.
const FEW_WORDS: usize = 1 << 15;

/// The fewest neighbouring threads that should access adjacent words.
const SHORTEST_RUN: usize = 8;

/// The positions along one side's axis.
#[derive(Clone, Copy)]
pub(crate) enum Positions<'a> {
    /// 0, 1, 2 and so on. The axis has as many.
    Counted,
    Host(&'a [u64]),
    /// Contiguous integers of 4 or 8 bytes.
    Device(&'a DynView<'a>),
}

/// Copies `count` positions of `axis`, from those in `from` to those in `to`.
///
/// # Safety
/// The other axes of the two sides are the same, and each side has `count` positions.
pub(crate) unsafe fn copy_indexed(
    stream: &Stream,
    axis: usize,
    count: usize,
    (mut dst, to): (DynViewMut<'_>, Positions<'_>),
    (src, from): (&DynView<'_>, Positions<'_>),
) -> Result<()> {
    if dst.layout.len() == 0 {
        return Ok(());
    }
    let sides = [Side::of(&dst.as_dyn(), axis, to), Side::of(src, axis, from)];
    let first = dst.as_dyn_mut().into_index_axis(axis, 0)?;
    let slab = match src.layout.len() {
        // Every position is bad, so nothing is read.
        0 => Problem::filling(&first),
        _ => Problem::copying(&first, &src.index_axis(axis, 0)?),
    };
    let crosses_bus = [dst.bytes.kind(), src.bytes.kind()].contains(&MemoryKind::Pinned);
    let uses = vec![
        Argument::writes(&mut dst.bytes),
        Argument::reads(&src.bytes),
    ];
    // SAFETY: a slab at any position below a side's length is part of that side.
    unsafe { launch(stream, uses, slab, sides, count, crosses_bus) }
}

/// Copies `parts` into `dst`, the first by `slab` and each further one `stride` bytes on.
///
/// # Safety
/// The parts have one shape and the same strides, and those places lie in `dst`.
pub(super) unsafe fn join(
    stream: &Stream,
    mut dst: DynViewMut<'_>,
    parts: &[DynView<'_>],
    mut slab: Problem,
    stride: isize,
) -> Result<()> {
    // To the kernel, the parts are positions along an axis that runs through all of memory.
    let lowest = parts.iter().map(DynView::as_raw).min().unwrap_or(0);
    let mut positions = Vec::from_iter(parts.iter().map(|part| part.as_raw() - lowest));
    slab.src = slab.src.wrapping_sub(positions[0]);
    let bits = positions
        .iter()
        .fold(WIDEST as u64, |bits, next| bits | next);
    let shift = bits.trailing_zeros();
    positions
        .iter_mut()
        .for_each(|position| *position >>= shift);
    let endless = |stride, positions| Side {
        len: usize::MAX,
        stride,
        positions,
    };
    let sides = [
        endless(stride, Positions::Counted),
        endless(1 << shift, Positions::Host(&positions)),
    ];
    let mut uses = Vec::with_capacity(parts.len() + 2);
    uses.push(Argument::writes(&mut dst.bytes));
    uses.extend(parts.iter().map(|part| Argument::reads(&part.bytes)));
    // SAFETY: the caller's promise, and each position is that of a part.
    unsafe { launch(stream, uses, slab, sides, parts.len(), false) }
}

/// One side's listed axis. The stride is in bytes.
#[derive(Clone, Copy)]
struct Side<'a> {
    len: usize,
    stride: isize,
    positions: Positions<'a>,
}

impl<'a> Side<'a> {
    fn of(view: &DynView<'_>, axis: usize, positions: Positions<'a>) -> Self {
        let len = view.shape()[axis];
        // The stride of a single position may be anything.
        let stride = if len > 1 { view.strides()[axis] } else { 0 };
        Self {
            len,
            stride: stride * view.dtype.size() as isize,
            positions,
        }
    }

    /// Whether its entries take 8 bytes and not 4.
    fn is_wide(&self) -> bool {
        match self.positions {
            Positions::Counted => false,
            Positions::Host(_) if u32::try_from(self.len).is_ok() => false,
            Positions::Host(list) => list.iter().fold(0, |bits, next| bits | next) >> 32 != 0,
            Positions::Device(list) => list.dtype.size() == 8,
        }
    }
}

/// As in `indexed.cu`.
enum Entries {
    Counted,
    Unsigned32,
    Signed32,
    Any64,
}

parameter! {
    /// As in `indexed.cu`.
    struct List {
        address: u64,
        len: u64,
        stride: i64,
        entries: u32,
        first: u32,
    }
}

parameter! {
    /// As in `indexed.cu`.
    struct Repeat {
        step: Place,
        len: u32,
    }
}

/// The host's lists for the entries in `range`, and where each side's starts.
fn host_words(
    sides: &[Side<'_>; 2],
    wide: [bool; 2],
    range: Range<usize>,
) -> (Vec<u32>, [usize; 2]) {
    let mut words = Vec::new();
    let firsts = [0, 1].map(|side| {
        // Entries of 8 bytes are aligned.
        words.resize(words.len().next_multiple_of(1 + usize::from(wide[side])), 0);
        let first = words.len();
        match sides[side].positions {
            Positions::Host(list) if wide[side] => {
                words.extend_from_slice(bytemuck::cast_slice(&list[range.clone()]));
            }
            Positions::Host(list) => words.extend(list[range.clone()].iter().map(|&at| at as u32)),
            _ => {}
        }
        first
    });
    (words, firsts)
}

/// Copies `slab` once for each of `count` entries.
///
/// # Safety
/// Each side has `count` positions. Moved to any that is below its side's length, the slab lies in
/// the memory that `uses` declares.
unsafe fn launch(
    stream: &Stream,
    uses: Vec<Argument<'_>>,
    slab: Problem,
    sides: [Side<'_>; 2],
    count: usize,
    crosses_bus: bool,
) -> Result<()> {
    let wide = sides.map(|side| side.is_wide());
    // Short lists travel among the parameters. So do long ones, in several launches, where they
    // cannot be uploaded.
    let (words, firsts) = host_words(&sides, wide, 0..count);
    let uploaded = match words.len() > INLINE_WORDS && !stream.is_capturing()? {
        true => match stream.alloc_from_host(&words) {
            Err(Error::OutOfMemory { .. }) => None,
            uploaded => Some(uploaded?),
        },
        false => None,
    };
    let per_launch = match uploaded.is_some() || words.len() <= INLINE_WORDS {
        true => count,
        false => (INLINE_WORDS - 1) / (words.len() / count),
    };
    let mut uses = uses;
    uses.extend(uploaded.as_deref().map(Argument::reads));
    uses.extend(sides.iter().filter_map(|side| match side.positions {
        Positions::Device(list) => Some(Argument::reads(&list.bytes)),
        _ => None,
    }));
    let queue = Queue::new(stream, &uses);

    let stride_bits = (sides[0].stride | sides[1].stride) as usize;
    slab.try_for_each_piece(&mut |piece| {
        let piece = piece.widened(1 << (piece.widest_word() | stride_bits).trailing_zeros());
        let kernel = Kernel::new(&INDEXED, format_args!("indexed_{}", piece.dst_size));
        // Rounding a walk's axes up at most doubles its count.
        let per_launch = per_launch.min(LARGEST_PIECE / 2 / piece.count()).max(1);
        for start in (0..count).step_by(per_launch) {
            let end = count.min(start + per_launch);
            let mut carried = [0u32; INLINE_WORDS];
            let mut firsts = firsts;
            if uploaded.is_none() {
                let words;
                (words, firsts) = host_words(&sides, wide, start..end);
                carried[..words.len()].copy_from_slice(&words);
            }
            let [(dst, to), (src, from)] = [(0, piece.dst), (1, piece.src)].map(|(index, base)| {
                let Side {
                    len,
                    stride,
                    positions,
                } = sides[index];
                let (entries, address) = match positions {
                    Positions::Counted => (Entries::Counted, None),
                    Positions::Host(_) => {
                        let address = |words: &cuda_driver::DeviceBuffer<u32>| {
                            words.as_raw() + 4 * firsts[index] as u64
                        };
                        (Entries::Unsigned32, uploaded.as_ref().map(address))
                    }
                    Positions::Device(list) if list.dtype == DType::I32 => {
                        (Entries::Signed32, Some(list.as_raw()))
                    }
                    Positions::Device(list) => (Entries::Unsigned32, Some(list.as_raw())),
                };
                let skipped = (start * if wide[index] { 8 } else { 4 }) as u64;
                let list = List {
                    address: address.map_or(0, |address| address + skipped),
                    len: len as u64,
                    stride: stride as i64,
                    entries: if wide[index] { Entries::Any64 } else { entries } as u32,
                    first: firsts[index] as u32,
                };
                match positions {
                    Positions::Counted => {
                        (base.wrapping_add_signed(start as i64 * list.stride), list)
                    }
                    _ => (base, list),
                }
            });
            let (walk, repeat) = plan(&piece, end - start, sides[0].stride.unsigned_abs());
            let blocks = (walk.count as usize).div_ceil(THREADS);
            let blocks = if crosses_bus {
                blocks.min(BLOCKS_FOR_THE_BUS)
            } else {
                blocks
            };
            let carried = Argument::bytes(bytemuck::cast_slice(&carried));
            // SAFETY: the caller's promise, and the kernel skips positions beyond a side's length.
            unsafe { queue.launch(&kernel, blocks, (dst, src, walk, repeat, to, from, carried)) }?;
        }
        Ok(())
    })
}

/// Visits `piece` for each of `entries`, which lie `stride` apart in the destination. A thread looks
/// its entry up once, and moves several words along one of the piece's axes.
fn plan(piece: &Problem, entries: usize, stride: usize) -> (Walk, Repeat) {
    let mut listed = Axis::new(entries, 0, 0);
    listed.step.entry = 1;
    let mut axes = Vec::from_iter(piece.dims.iter().map(|&dim| piece.axis(dim)));
    let position = piece
        .dims
        .partition_point(|dim| (dim.dst as usize) < stride);
    axes.insert(position, listed);

    let mut repeat = Repeat {
        step: Axis::new(1, 0, 0).along(1).step,
        len: 1,
    };
    let words = (INDEXED_BYTES / piece.dst_size).min(INDEXED_WORDS);
    let mut inner = 1;
    for index in 0..axes.len() * usize::from(piece.count() * entries > FEW_WORDS) {
        let (len, step) = (axes[index].len as usize, axes[index].step);
        if index != position && 2 * len > words && inner * len >= words * SHORTEST_RUN {
            let groups = len.div_ceil(words * THREADS.div_ceil(inner));
            let lanes = len.div_ceil(words * groups);
            let lanes = lanes.next_multiple_of(SHORTEST_RUN.div_ceil(inner));
            let every = |len, steps: usize| {
                let [dst, src] = [step.dst, step.src].map(|step| step as isize * steps as isize);
                Axis::new(len, dst, src).along(steps)
            };
            let groups = every(len.div_ceil(lanes * words), lanes * words);
            axes.splice(index..=index, [every(lanes, 1), groups]);
            repeat = Repeat {
                step: every(1, lanes).step,
                len: len as u32,
            };
            break;
        }
        inner *= len;
    }
    (Walk::new(axes), repeat)
}
