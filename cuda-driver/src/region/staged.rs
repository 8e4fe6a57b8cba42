//! Copies between a slice and a device through the transfer engine: those that are large, and those
//! that the driver refuses because only a part of the slice is registered.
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
use crate::memory::transfer::{Grain, HostMemory, copy_part, transfer_threads};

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
        if area.residence() != Residence::Slice {
            return None;
        }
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

    /// How far it is from the start to the end of that many packed bytes, which is not zero.
    fn reach(self, bytes: usize) -> usize {
        let mut last = self.start.get();
        self.for_each_run(bytes - 1, 1, |address, _| last = address);
        last.addr() - self.start.get().addr() + 1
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
    /// Makes the copy if that is faster or the only way, and tells whether it did.
    pub(super) fn try_staged(&self, stream: &Stream) -> Result<bool> {
        let Self { dst, src } = *self;
        if self.is_empty() {
            return Ok(false);
        }
        let active = stream.context().enter()?;
        let mut chosen = None;
        for (host, other, uploads) in [(src, dst, true), (dst, src, false)] {
            let Some(rows) = HostRows::of(&host) else {
                continue;
            };
            let memory = HostMemory::of(&active, rows.start.get(), rows.reach(host.bytes()))?;
            let is_faster = memory == HostMemory::Pageable
                && other.residence() == Residence::Device
                && host.bytes() >= STAGED_FROM
                && transfer_threads() > 1;
            if is_faster || memory == HostMemory::Straddling {
                chosen = Some((host, rows, uploads, is_faster));
            }
        }
        let Some((host, rows, uploads, is_optional)) = chosen else {
            return Ok(false);
        };
        // Before the first step, which a capture would take.
        stream.refuse_capture(&active, "a region copy with a slice")?;
        drop(active);
        let staging = match stream.alloc::<u8>(host.bytes()) {
            Err(Error::OutOfMemory { .. }) if is_optional => return Ok(false),
            staging => staging?,
        };
        let (span, packed) = (&staging.span, host.packed_over(&staging.span));
        let total = span.bytes();
        if uploads {
            stream.upload_large(span, Grain::Fine, &|offset, chunk| {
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
            let grain = Grain::Coarse {
                host_address: rows.start.get().addr(),
            };
            stream.download_large(span, grain, &|offset, chunk| {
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
