//! A buffer that grows without moving.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;

use super::{PhysicalMemory, PhysicalOptions, Reservation};
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::engine::context::{Context, Cost};
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, BufferViewMut, block_len, byte_len};

/// Memory is mapped in pieces of at most about this, since shrinking gives back only whole ones.
const LARGEST_PIECE: usize = 64 << 20;

/// A device buffer that grows in place, as a KV cache needs. It dereferences to [`BufferRef`].
///
/// It reserves addresses for its greatest length at once, and maps memory as it grows. So its
/// address never changes, nothing is copied, and queued work and graphs that use it stay valid.
/// After a drop, its memory is released in the same way as an
/// [`AddressRange`](super::AddressRange)'s.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_driver::virtual_memory::GrowableBuffer;
///
/// let context = cuda_driver::Device::new(0)?.primary_context()?;
/// let stream = context.shared_stream()?;
///
/// let mut keys = GrowableBuffer::<f32>::new(&context, 1 << 32)?; // takes no memory yet
/// let address = keys.as_raw();
/// keys.extend_from_host(&stream, &[1.0, 2.0])?;
/// stream.fill(&mut keys.grow(1 << 20)?, 0.5)?;
///
/// assert_eq!(stream.to_vec(&keys.slice(..3)?)?, [1.0, 2.0, 0.5]);
/// assert_eq!(keys.as_raw(), address);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GrowableBuffer<T> {
    /// Mapped without gaps from its start. The span is the elements.
    reservation: Reservation<T>,
    max_len: usize,
    options: PhysicalOptions,
    /// What the size of each piece is a multiple of.
    step: usize,
}

impl<T: Pod> GrowableBuffer<T> {
    /// Creates an empty buffer that can grow to `max_len` elements. That may be more than the
    /// device holds.
    ///
    /// # Errors
    /// [`Error::SizeOverflow`] if the size in bytes overflows, and the errors of
    /// [`AddressRange::reserve`](super::AddressRange::reserve).
    #[doc(alias = "cuMemAddressReserve")]
    pub fn new(context: &Arc<Context>, max_len: usize) -> Result<Self> {
        Self::with_options(context, max_len, PhysicalOptions::new())
    }

    /// Creates an empty buffer like [`new`](Self::new), which grows by the kind of memory that
    /// `options` choose.
    pub fn with_options(
        context: &Arc<Context>,
        max_len: usize,
        options: PhysicalOptions,
    ) -> Result<Self> {
        let active = context.enter()?;
        context.collect(&active, Cost::Synchronizing);
        let step = options.granularity(context)?.minimum;
        let reservation = Reservation::new(
            context,
            block_len::<T>(max_len)?.next_multiple_of(step),
            step,
            0,
        )?;
        Ok(Self {
            reservation,
            max_len,
            options,
            step,
        })
    }

    /// The length that it cannot grow beyond.
    pub fn max_len(&self) -> usize {
        self.max_len
    }

    /// The length that it can grow to without mapping more memory.
    pub fn capacity(&self) -> usize {
        let elements = self.mapped_bytes().checked_div(size_of::<T>());
        elements.map_or(self.max_len, |elements| elements.min(self.max_len))
    }

    /// Maps memory for at least `additional` more elements.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] beyond [`max_len`](Self::max_len), or [`Error::OutOfMemory`]. The
    /// elements stay as they are.
    #[doc(alias("cuMemCreate", "cuMemMap", "cuMemSetAccess"))]
    pub fn reserve(&mut self, additional: usize) -> Result<()> {
        let len = self
            .len()
            .checked_add(additional)
            .filter(|&len| len <= self.max_len);
        let len = len.ok_or_else(|| Error::OutOfBounds {
            range: self.len()..self.len().saturating_add(additional),
            len: self.max_len,
        })?;
        let (mapped, needed) = (
            self.mapped_bytes(),
            byte_len::<T>(len)?.next_multiple_of(self.step),
        );
        if needed <= mapped {
            return if self.context().is_reset() {
                Err(Error::DeviceReset)
            } else {
                Ok(())
            };
        }
        let (context, largest) = (
            self.context().clone(),
            LARGEST_PIECE.next_multiple_of(self.step),
        );
        let active = context.enter_relaxed()?;
        // All are made before any is mapped, so that a growth which does not fit keeps nothing.
        let pieces =
            self.options
                .placement
                .allocating(&active, &context, needed - mapped, || {
                    let create = |offset: usize| {
                        PhysicalMemory::create(
                            &active,
                            &context,
                            largest.min(needed - offset),
                            self.options,
                        )
                    };
                    (mapped..needed)
                        .step_by(largest)
                        .map(create)
                        .collect::<Result<Vec<_>>>()
                })?;
        for piece in pieces {
            self.reservation.map(self.mapped_bytes(), piece)?;
        }
        Ok(())
    }

    /// Adds `additional` elements, and returns a view of them to write. They are not cleared.
    ///
    /// # Errors
    /// Those of [`reserve`](Self::reserve).
    pub fn grow(&mut self, additional: usize) -> Result<BufferViewMut<'_, T>> {
        self.reserve(additional)?;
        let len = self.len();
        // SAFETY: that many elements were just mapped.
        unsafe { self.reservation.owner.set_len(len + additional) };
        self.slice_mut(len..)
    }

    /// Appends a copy of `src`. On an error the length stays as it is.
    pub fn extend(&mut self, stream: &Stream, src: &BufferRef<T>) -> Result<()> {
        self.append(src.len(), |tail| stream.copy(tail, src))
    }

    /// Appends a copy of a slice. On an error the length stays as it is.
    pub fn extend_from_host(&mut self, stream: &Stream, src: &[T]) -> Result<()> {
        self.append(src.len(), |tail| stream.copy_from_host(tail, src))
    }

    /// Sets the length, and fills any new elements with `value`. On an error it stays as it is.
    pub fn resize(&mut self, stream: &Stream, len: usize, value: T) -> Result<()> {
        if len <= self.len() {
            self.truncate(len);
            return Ok(());
        }
        self.append(len - self.len(), |tail| stream.fill(tail, value))
    }

    /// Shortens it to at most `len` elements, and keeps the memory.
    pub fn truncate(&mut self, len: usize) {
        let len = len.min(self.len());
        // SAFETY: the span only shrinks.
        unsafe { self.reservation.owner.set_len(len) };
    }

    /// Waits for the work on the buffer, and gives back the pieces of memory beyond its length.
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph, texture or export uses it.
    #[doc(alias = "cuMemUnmap")]
    pub fn shrink_to_fit(&mut self) -> Result<()> {
        while let Some((&offset, _)) = self.reservation.memories.range(self.bytes()..).next_back() {
            self.reservation.unmap(offset)?;
        }
        Ok(())
    }

    /// Lets streams of `device` use the buffer, including the memory that it grows by later.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if the device cannot reach this one.
    pub fn grant_access(&mut self, device: Device) -> Result<()> {
        self.reservation.grant_access(device)
    }

    /// Each piece's offset in bytes and its memory, in order, for exporting them.
    pub fn mappings(&self) -> impl Iterator<Item = (usize, &PhysicalMemory)> {
        self.reservation
            .memories
            .iter()
            .map(|(&offset, memory)| (offset, memory))
    }

    fn append(
        &mut self,
        additional: usize,
        write: impl FnOnce(&mut BufferRef<T>) -> Result<()>,
    ) -> Result<()> {
        let len = self.len();
        let written = write(&mut *self.grow(additional)?);
        written.inspect_err(|_| self.truncate(len))
    }

    fn mapped_bytes(&self) -> usize {
        let last = self.reservation.memories.last_key_value();
        last.map_or(0, |(offset, memory)| offset + memory.bytes())
    }
}

impl<T> Deref for GrowableBuffer<T> {
    type Target = BufferRef<T>;

    #[inline]
    fn deref(&self) -> &BufferRef<T> {
        BufferRef::from_span(self.reservation.owner.span())
    }
}

impl<T> DerefMut for GrowableBuffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut BufferRef<T> {
        BufferRef::from_span_mut(self.reservation.owner.span_mut())
    }
}

impl<T> fmt::Debug for GrowableBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.debug_as("GrowableBuffer", f)
    }
}

crate::kernel::buffer_argument!(GrowableBuffer<T>);
