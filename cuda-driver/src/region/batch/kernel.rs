//! Gives a batch's pieces to one kernel, where the driver would spend microseconds on each.

use std::borrow::Cow;
use std::ffi::CStr;

use bytemuck::{Zeroable, bytes_of, cast_slice};
use cuda_sys::CUstream;

use super::piece::Piece;
use crate::base::error::{Error, Result};
use crate::engine::order::{Access, Usage};
use crate::engine::stream::Stream;
use crate::memory::DeviceBuffer;
use crate::memory::builtin::{Builtin, Source};

const THREADS: u32 = 256;

/// The bytes that a block should move, and how many times as many it may get in an uneven batch.
const TASK_BYTES: u64 = 16 << 10;
const UNEVENNESS: u64 = 8;

/// This many blocks fill the bus to the host, and leave most multiprocessors to other kernels.
const BLOCKS_FOR_THE_BUS: u32 = 64;

/// From these sizes on a copy is left to the driver, whose cost for each one no longer shows.
const LARGE_ON_DEVICE: u64 = 16 << 20;
const LARGE_ON_THE_BUS: u64 = 1 << 20;

/// How much sooner that is for a piece that the kernel must move in narrow words.
const MISALIGNED_PENALTY: u64 = 8;

/// A launch's parameters hold 4 KiB, of which the other arguments take one piece's room.
const CARRIED: usize = 4096 / size_of::<Piece>() - 1;

pub(crate) struct CopyPieces;

impl Source for CopyPieces {
    const PTX: &str = concat!(include_str!("pieces.ptx"), "\0");
    const NAME: &CStr = c"cuda_driver_copy_pieces";
}

/// Whether the kernel is the faster way for `piece`.
#[inline]
pub(super) fn suits(piece: &Piece, crosses_bus: bool) -> bool {
    let large = if crosses_bus {
        LARGE_ON_THE_BUS
    } else {
        LARGE_ON_DEVICE
    };
    piece.bytes() < large / MISALIGNED_PENALTY || piece.bytes() < large && piece.is_aligned()
}

pub(super) struct Launch<'a> {
    kernel: Builtin<CopyPieces>,
    pieces: Cow<'a, [Piece]>,
    uploaded: Option<DeviceBuffer<Piece>>,
    /// The tasks of each piece.
    shares: u32,
    most_blocks: u32,
}

impl<'a> Launch<'a> {
    /// There are pieces, and all [suit](suits) the kernel.
    pub(super) fn prepare(
        kernel: Builtin<CopyPieces>,
        stream: &Stream,
        mut pieces: Cow<'a, [Piece]>,
        crosses_bus: bool,
        is_captured: bool,
    ) -> Result<Self> {
        let sizes = pieces.iter().map(Piece::bytes);
        let (total, largest) = sizes.fold((0, 0), |(sum, most), next| (sum + next, next.max(most)));
        let shares = total.div_ceil(pieces.len() as u64 * TASK_BYTES).max(1);
        let most = shares * TASK_BYTES * UNEVENNESS;
        if largest > most {
            let mut parts = Vec::with_capacity(2 * pieces.len());
            pieces
                .iter()
                .for_each(|piece| piece.cut_into(&mut parts, most as u32));
            pieces = parts.into();
        }
        // A list that cannot be uploaded travels among the parameters of several launches.
        let uploaded = match pieces.len() > CARRIED && !is_captured {
            true => match stream.alloc_from_host(&pieces) {
                Err(Error::OutOfMemory { .. }) => None,
                uploaded => Some(uploaded?),
            },
            false => None,
        };
        Ok(Self {
            kernel,
            pieces,
            uploaded,
            shares: shares as u32,
            most_blocks: if crosses_bus {
                BLOCKS_FOR_THE_BUS
            } else {
                i32::MAX as u32
            },
        })
    }

    /// What it uses besides the batch's memory.
    pub(super) fn usage(&self) -> Option<Usage<'_>> {
        Some(self.uploaded.as_ref()?.span.usage(Access::Read))
    }

    /// # Safety
    /// The submission that gave `stream` orders the pieces and the [usage](Self::usage). The stream
    /// reaches all of them, and none writes what another uses.
    pub(super) unsafe fn enqueue(&self, stream: CUstream) -> Result<()> {
        let per_launch = match self.uploaded {
            Some(_) => (i32::MAX as u32 / self.shares) as usize,
            None => CARRIED,
        };
        let mut address = self.uploaded.as_ref().map_or(0, |list| list.as_raw());
        let mut carried = [Piece::zeroed(); CARRIED];
        for pieces in self.pieces.chunks(per_launch) {
            if self.uploaded.is_none() {
                carried[..pieces.len()].copy_from_slice(pieces);
            }
            let tasks = pieces.len() as u32 * self.shares;
            let arguments = [
                bytes_of(&address),
                bytes_of(&tasks),
                bytes_of(&self.shares),
                cast_slice(&carried),
            ];
            // SAFETY: the arguments are those of pieces.cu, and the rest is the caller's promise.
            unsafe {
                self.kernel
                    .launch(tasks.min(self.most_blocks), THREADS, arguments, stream)
            }?;
            if self.uploaded.is_some() {
                address += size_of_val(pieces) as u64;
            }
        }
        Ok(())
    }
}
