//! Reserved addresses, mapped piece by piece.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use super::{PhysicalMemory, Protection, Reservation, ensure_multiple};
use crate::base::error::{Error, Recoverable, Result};
use crate::device::Device;
use crate::engine::context::{Context, Cost};
use crate::memory::{BufferRef, BufferView, BufferViewMut};

/// Device addresses, with [`PhysicalMemory`] mapped to parts of them. Offsets count bytes.
///
/// Work on any part of the range is ordered as if the whole range were one buffer. Dropping it
/// never waits. The next [`Context::synchronize`], [`Context::trim`] or reservation unmaps it, once
/// its work has finished.
#[doc(alias = "cuMemAddressFree")]
pub struct AddressRange(Reservation<u8>);

impl AddressRange {
    /// Reserves `bytes`, rounded up to the granularity. That takes no memory, so it may be far more
    /// than the device has.
    ///
    /// # Errors
    /// [`Error::Unsupported`]; [`Error::InvalidArgument`] if the address space has no such room.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        Self::reserve_aligned(context, bytes, 1, None)
    }

    /// Reserves addresses like [`reserve`](Self::reserve), starting at a multiple of `alignment`,
    /// which must be a power of two. If `hint` is given, the driver tries to start there.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve_aligned(
        context: &Arc<Context>,
        bytes: usize,
        alignment: usize,
        hint: Option<CUdeviceptr>,
    ) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(Error::invalid(format!(
                "an alignment of {alignment} is no power of two"
            )));
        }
        let active = context.enter()?;
        context.collect(&active, Cost::Synchronizing);
        let mut reservation = Reservation::new(context, bytes, alignment, hint.unwrap_or(0))?;
        // SAFETY: the span is the whole range, and only mapped parts of it are ever lent.
        unsafe { reservation.owner.set_len(reservation.resource().bytes()) };
        Ok(Self(reservation))
    }

    /// Maps all of `memory` at `offset`, for reading and writing by the range's device and those
    /// that were [granted access](Self::grant_access). Work on the rest of the range goes on.
    ///
    /// # Errors
    /// Each of these hands the memory back:
    ///
    /// - [`Error::OutOfBounds`] if the memory does not fit into the range at `offset`.
    /// - [`Error::InvalidArgument`] if `offset` is not a multiple of the granularity, something is
    ///   already mapped there, or the memory is empty.
    /// - [`Error::Unsupported`] for memory on a device that this one cannot reach.
    #[doc(alias("cuMemMap", "cuMemSetAccess"))]
    pub fn map(
        &mut self,
        offset: usize,
        memory: PhysicalMemory,
    ) -> Result<(), Recoverable<PhysicalMemory>> {
        self.0.map(offset, memory)
    }

    /// Waits for the work on the range, and takes back the memory at `offset`, with its contents.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if no mapping starts there; [`Error::Busy`] while a graph,
    /// texture or export uses the range.
    #[doc(alias = "cuMemUnmap")]
    pub fn unmap(&mut self, offset: usize) -> Result<PhysicalMemory> {
        self.0.unmap(offset)
    }

    /// The memory whose mapping starts at `offset`.
    pub fn memory_at(&self, offset: usize) -> Option<&PhysicalMemory> {
        self.0.memories.get(&offset)
    }

    /// Each mapping's offset and memory, in order.
    pub fn mappings(&self) -> impl Iterator<Item = (usize, &PhysicalMemory)> {
        self.0
            .memories
            .iter()
            .map(|(&offset, memory)| (offset, memory))
    }

    /// Views these bytes of the range as elements. They may span several mappings.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`]; [`Error::InvalidArgument`] if a byte is not mapped, or the range
    /// does not suit `T`.
    pub fn view<T: Pod>(&self, bytes: impl RangeBounds<usize>) -> Result<BufferView<'_, T>> {
        let bytes = self.mapped(bytes)?;
        BufferRef::from_span(self.0.owner.span())
            .slice(bytes)?
            .into_reinterpreted()
    }

    /// Mutably views these bytes of the range as elements. It fails like [`view`](Self::view).
    pub fn view_mut<T: Pod>(
        &mut self,
        bytes: impl RangeBounds<usize>,
    ) -> Result<BufferViewMut<'_, T>> {
        let bytes = self.mapped(bytes)?;
        BufferRef::from_span_mut(self.0.owner.span_mut())
            .slice_mut(bytes)?
            .into_reinterpreted()
    }

    /// Lets streams of `device` use all that is or will be mapped.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device cannot reach the memory.
    #[doc(alias = "cuMemSetAccess")]
    pub fn grant_access(&mut self, device: Device) -> Result<()> {
        self.0.grant_access(device)
    }

    /// What `device` may do with the byte at `offset`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`].
    #[doc(alias = "cuMemGetAccess")]
    pub fn access(&self, offset: usize, device: Device) -> Result<Protection> {
        let _active = self.context().enter_relaxed()?;
        let byte = self.checked(offset..=offset)?;
        if self.0.mappings.ensure_mapped(&byte).is_err() {
            return Ok(Protection::None);
        }
        let address = self.as_raw() + offset as u64;
        // SAFETY: the location is initialised, and the other pointer is the output.
        unsafe { query!(cu_mem_get_access(_, &device.location(), address)) }
            .map(Protection::from_raw)
    }

    /// Sets what `device` may do with these bytes, which must cover whole mappings.
    ///
    /// # Errors
    /// Those of [`view`](Self::view), and [`Error::InvalidArgument`] if an end of `bytes` is not a
    /// multiple of the granularity.
    ///
    /// # Safety
    /// No work, queued or later, needs more than `protection`: it would fault, which ends CUDA for
    /// the process.
    #[doc(alias = "cuMemSetAccess")]
    pub unsafe fn set_access(
        &mut self,
        bytes: impl RangeBounds<usize>,
        device: Device,
        protection: Protection,
    ) -> Result<()> {
        let _active = self.context().enter_relaxed()?;
        let bytes = self.mapped(bytes)?;
        ensure_multiple("an offset", bytes.start, self.0.granularity)?;
        ensure_multiple("a size", bytes.len(), self.0.granularity)?;
        let (address, access) = (
            self.as_raw() + bytes.start as u64,
            protection.for_device(device),
        );
        match bytes.len() {
            0 => Ok(()),
            // SAFETY: the bytes are mapped, there is one descriptor, and the rest is the caller's promise.
            len => unsafe { call!(cu_mem_set_access(address, len, &access, 1)) },
        }
    }

    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.0.resource().bytes()
    }

    /// The granularity in bytes. The offset of every mapping must be a multiple of it.
    pub fn granularity(&self) -> usize {
        self.0.granularity
    }

    /// The context that owns it.
    pub fn context(&self) -> &Arc<Context> {
        self.0.context()
    }

    /// Its first address. This crate does not see or order work that uses the address.
    pub fn as_raw(&self) -> CUdeviceptr {
        self.0.resource().address()
    }

    fn checked(&self, bytes: impl RangeBounds<usize>) -> Result<Range<usize>> {
        let part = BufferRef::from_span(self.0.owner.span()).slice(bytes)?;
        Ok(part.span.offset()..part.span.offset() + part.len())
    }

    pub(crate) fn mapped(&self, bytes: impl RangeBounds<usize>) -> Result<Range<usize>> {
        if self.context().is_reset() {
            return Err(Error::DeviceReset);
        }
        let bytes = self.checked(bytes)?;
        self.0.mappings.ensure_mapped(&bytes).map(|()| bytes)
    }
}

impl fmt::Debug for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AddressRange")
            .field("bytes", &self.bytes())
            .field("device", &self.context().device())
            .field("mappings", &self.0.memories)
            .finish()
    }
}
