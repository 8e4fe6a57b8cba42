//! The driver's side of a reserved range: what is mapped where, and for which devices.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUmemGenericAllocationHandle};

use super::Protection;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::sync::{Mutex, lock, rank};
use crate::device::Device;
use crate::engine::allocator::Accounted;
use crate::engine::context::Active;
use crate::engine::resource::Grants;

/// It refers to no context, so a context's own queues may hold it. Offsets are in bytes.
pub(crate) struct Mappings {
    start: CUdeviceptr,
    bytes: usize,
    table: Mutex<Table, { rank::IN_SUBMISSION }>,
}

struct Table {
    pieces: BTreeMap<usize, Piece>,
    /// Those that read and write every piece, present and future.
    devices: Vec<Device>,
}

pub(super) struct Piece {
    pub(super) bytes: usize,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "for dma-bufs"))]
    pub(super) rdma: Option<(crate::device::Device, super::PhysicalOptions)>,
    pub(super) _accounted: Option<Arc<Accounted>>,
}

impl Table {
    /// The pieces that share a byte with `range`, last first.
    fn touching(&self, range: &Range<usize>) -> impl Iterator<Item = (Range<usize>, &Piece)> {
        let pieces = self.pieces.range(..range.end).rev();
        let spans = pieces.map(|(&start, piece)| (start..start + piece.bytes, piece));
        spans.take_while(|(span, _)| span.end > range.start && !range.is_empty())
    }
}

impl Mappings {
    pub(super) fn new(start: CUdeviceptr, bytes: usize, device: Device) -> Self {
        let table = Mutex::new(Table {
            pieces: BTreeMap::new(),
            devices: vec![device],
        });
        Self {
            start,
            bytes,
            table,
        }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn is_for_rdma(&self, range: Range<usize>) -> bool {
        // One dma-buf cannot span devices, or memory with different properties.
        let table = lock(&self.table);
        let kinds: Vec<_> = table
            .touching(&range)
            .map(|(_, piece)| piece.rdma)
            .collect();
        kinds.iter().all(|kind| kind.is_some() && *kind == kinds[0])
    }

    pub(super) fn ensure_mapped(&self, range: &Range<usize>) -> Result<()> {
        crate::base::process::ensure_callable()?;
        let overlap = |span: Range<usize>| span.end.min(range.end) - span.start.max(range.start);
        let mapped: usize = lock(&self.table)
            .touching(range)
            .map(|(span, _)| overlap(span))
            .sum();
        if mapped == range.len() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "only {mapped} of the bytes {range:?} are mapped"
        )))
    }

    /// # Safety
    /// `handle` is alive and has the piece's bytes, and accesses through its other mappings are
    /// ordered with those through this one.
    pub(super) unsafe fn map(
        &self,
        _: &Active<'_>,
        offset: usize,
        handle: CUmemGenericAllocationHandle,
        piece: Piece,
    ) -> Result<()> {
        let range = offset..offset.saturating_add(piece.bytes);
        if range.end > self.bytes {
            return Err(Error::OutOfBounds {
                range,
                len: self.bytes,
            });
        }
        let mut table = lock(&self.table);
        if let Some((taken, _)) = table.touching(&range).next() {
            return Err(Error::invalid(format!(
                "the bytes {taken:?} are mapped already"
            )));
        }
        let address = self.start + offset as u64;
        let access: Vec<_> = table
            .devices
            .iter()
            .map(|&device| Protection::ReadWrite.for_device(device))
            .collect();
        // SAFETY: the addresses are reserved and free, and the descriptors are this many.
        unsafe {
            call!(cu_mem_map(address, piece.bytes, 0, handle, 0))?;
            call!(cu_mem_set_access(
                address,
                piece.bytes,
                access.as_ptr(),
                access.len()
            ))
            .inspect_err(|_| {
                log_drop_failure("a mapping", call!(cu_mem_unmap(address, piece.bytes)))
            })?;
        }
        table.pieces.insert(offset, piece);
        Ok(())
    }

    /// # Safety
    /// Nothing uses the piece at `offset` any more.
    pub(super) unsafe fn unmap(&self, _: &Active<'_>, offset: usize) -> Result<()> {
        // SAFETY: the caller's promise, and a context is current.
        unsafe { self.unmap_piece(offset) }
    }

    /// # Safety
    /// As [`unmap`](Self::unmap), with some context current.
    unsafe fn unmap_piece(&self, offset: usize) -> Result<()> {
        let mut table = lock(&self.table);
        if let Some(piece) = table.pieces.get(&offset) {
            // SAFETY: this is a whole mapping, and the rest is the caller's promise.
            unsafe { call!(cu_mem_unmap(self.start + offset as u64, piece.bytes)) }?;
            table.pieces.remove(&offset);
        }
        Ok(())
    }

    pub(super) fn grant(&self, _: &Active<'_>, device: Device) -> Result<()> {
        let mut table = lock(&self.table);
        let access = Protection::ReadWrite.for_device(device);
        for (&offset, piece) in &table.pieces {
            // SAFETY: this is a whole mapping, there is one descriptor, and nothing is taken away.
            unsafe {
                call!(cu_mem_set_access(
                    self.start + offset as u64,
                    piece.bytes,
                    &access,
                    1
                ))
            }?;
        }
        if !table.devices.contains(&device) {
            table.devices.push(device);
        }
        Ok(())
    }

    /// Unmaps everything, and frees the addresses.
    ///
    /// # Safety
    /// It is called once, when nothing uses the range any more.
    pub(super) unsafe fn release(&self) -> Result<()> {
        let offsets: Vec<_> = lock(&self.table).pieces.keys().copied().collect();
        // SAFETY: the caller's promise.
        unsafe {
            offsets
                .into_iter()
                .map(|offset| self.unmap_piece(offset))
                .fold(Ok(()), Result::and)?;
            call!(cu_mem_address_free(self.start, self.bytes))
        }
    }
}

impl Grants for Mappings {
    fn is_open_to(&self, device: Device) -> bool {
        crate::base::process::ensure_callable().is_ok()
            && lock(&self.table).devices.contains(&device)
    }
}
