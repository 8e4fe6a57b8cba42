//! Large copies between a slice and a device, through the threads of the transfer engine.
//!
//! The engine moves consecutive device bytes. Rows with gaps and arrays go through a temporary
//! buffer, which costs little: the device's memory is many times faster than the bus.

use std::ops::Range;
use std::slice;

use super::{Area, RegionCopy};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::stream::Stream;
use crate::memory::Residence;
use crate::memory::transfer::{copy_part, is_worth_threads};

/// Below this, the two steps cost more than the threads save.
const STAGED_FROM: usize = 8 << 20;

/// The rows of a slice, in a form that threads can share.
#[derive(Clone, Copy)]
struct HostRows {
    start: Handle<*mut u8>,
    row_bytes: usize,
    height: usize,
    pitch: usize,
    slice_rows: usize,
}

impl HostRows {
    fn of(area: &Area<'_>) -> Option<Self> {
        let (start, (pitch, slice_rows)) = (Handle::new(area.start()?.on_host()), area.spacing()?);
        let row_bytes = match area.as_packed() {
            Some(_) => area.bytes(),
            None => area.row_bytes(),
        };
        let height = area.extent.height;
        Some(Self {
            start,
            row_bytes,
            height,
            pitch,
            slice_rows,
        })
    }

    /// Calls `piece` for each run in `len` packed bytes from `offset` on, with its address in the
    /// slice and its range within those bytes.
    fn for_each_run(self, offset: usize, len: usize, mut piece: impl FnMut(*mut u8, Range<usize>)) {
        let mut done = 0;
        while done < len {
            let (row, x) = (
                (offset + done) / self.row_bytes,
                (offset + done) % self.row_bytes,
            );
            let row = row / self.height * self.slice_rows + row % self.height;
            let end = len.min(done + self.row_bytes - x);
            piece(
                self.start.get().wrapping_add(row * self.pitch + x),
                done..end,
            );
            done = end;
        }
    }
}

impl RegionCopy<'_> {
    /// Makes the copy if it is such a one and the device has room, and tells whether it did.
    pub(super) fn try_staged(&self, stream: &Stream) -> Result<bool> {
        let Self { dst, src } = *self;
        let (host, uploads) = match (dst.residence(), src.residence()) {
            _ if dst.bytes() < STAGED_FROM => return Ok(false),
            (Residence::Device, Residence::Slice) => (src, true),
            (Residence::Slice, Residence::Device) => (dst, false),
            _ => return Ok(false),
        };
        let Some(rows) = HostRows::of(&host) else {
            return Ok(false);
        };
        // Before the first step, which a capture would take.
        let active = stream.context().enter()?;
        stream.refuse_capture(&active, "a region copy with a slice")?;
        drop(active);
        let staging = match stream.alloc::<u8>(host.bytes()) {
            Ok(staging) if is_worth_threads(&staging.span) => staging,
            Ok(_) | Err(Error::OutOfMemory { .. }) => return Ok(false),
            Err(error) => return Err(error),
        };
        let (span, packed) = (&staging.span, host.packed_over(&staging.span));
        let total = span.bytes();
        if uploads {
            stream.upload_large(span, &|offset, chunk| {
                // SAFETY: the run lies in the borrowed slice, and the chunk is other memory.
                rows.for_each_run(offset, chunk.len(), |from, run| unsafe {
                    let part = slice::from_raw_parts(from, run.len());
                    copy_part(chunk[run].as_mut_ptr(), part, total);
                });
                Ok(())
            })?;
            RegionCopy { dst, src: packed }.submit(stream)?;
        } else {
            RegionCopy { dst: packed, src }.submit(stream)?;
            stream.download_large(span, rows.start.get().addr(), &|offset, chunk| {
                // SAFETY: the run lies in the exclusively borrowed slice, and chunks are disjoint.
                rows.for_each_run(offset, chunk.len(), |to, run| unsafe {
                    copy_part(to, &chunk[run], total);
                });
                Ok(())
            })?;
        }
        Ok(true)
    }
}
