//! Copies of consecutive bytes.

use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::{CU_STREAM_LEGACY, CUdeviceptr, CUstream};

use super::{BufferRef, Span};
use crate::base::error::{Error, Result};
use crate::engine::order::Access;
use crate::engine::resource::{MemoryKind, Resource};
use crate::engine::stream::Stream;

pub(crate) fn ensure_same_len(dst: usize, src: usize) -> Result<()> {
    if dst == src {
        Ok(())
    } else {
        Err(Error::LengthMismatch { src, dst })
    }
}

/// Where a copy reads or writes, as far as that decides which driver call makes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Residence {
    /// Host memory that is borrowed for the call.
    Slice,
    Pinned,
    Managed,
    Device,
}

impl Residence {
    pub(crate) fn of(resource: Option<&Arc<Resource>>) -> Self {
        match resource.map(|resource| resource.kind()) {
            None => Self::Slice,
            Some(MemoryKind::Pinned) => Self::Pinned,
            Some(MemoryKind::Managed) => Self::Managed,
            Some(MemoryKind::Device) => Self::Device,
        }
    }

    /// Whether the host waits for a copy between the two, and so must not hold the stream's turn.
    pub(crate) fn waits_with(self, other: Self) -> bool {
        matches!(
            (self, other),
            (Self::Slice, _) | (_, Self::Slice) | (Self::Pinned, Self::Pinned)
        )
    }

    /// Whether the call without `Async` waits on the host no more than the one with it. Those calls
    /// use the legacy stream, and wait unless both sides are on devices.
    pub(crate) fn takes_legacy_form(self, other: Self, stream: CUstream) -> bool {
        let on_devices = (self, other) == (Self::Device, Self::Device);
        stream == CU_STREAM_LEGACY && (on_devices || self.waits_with(other))
    }
}

/// The first byte of one side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint<'a> {
    /// `None` for a slice, whose address is the host's.
    pub(crate) resource: Option<&'a Arc<Resource>>,
    pub(crate) address: CUdeviceptr,
}

impl<'a> Endpoint<'a> {
    #[inline]
    pub(crate) fn of<T>(span: &'a Span<T>) -> Self {
        Self {
            resource: Some(span.resource()),
            address: span.address(),
        }
    }

    pub(crate) fn slice<T>(start: *const T) -> Self {
        Self {
            resource: None,
            address: start.expose_provenance() as u64,
        }
    }

    #[inline]
    pub(crate) fn residence(self) -> Residence {
        Residence::of(self.resource)
    }

    /// For a slice or pinned memory, which the host may know by another address than the device.
    pub(crate) fn on_host<T>(self) -> *mut T {
        match self.resource {
            None => ptr::with_exposed_provenance_mut(self.address as usize),
            Some(resource) => {
                let offset = (self.address - resource.address()) as usize;
                resource.host().wrapping_add(offset).cast()
            }
        }
    }
}

/// # Copying between buffers
impl Stream {
    /// Queues a copy from `src` to `dst`. They may be any two kinds of memory, on one device or
    /// two.
    ///
    /// The call returns at once, except between two pinned buffers, which the driver copies on the
    /// host. For 2D and 3D copies see [`copy_region`](Self::copy_region), and for many copies at
    /// once [`copy_batch`](Self::copy_batch).
    ///
    /// # Errors
    /// [`Error::LengthMismatch`] if the lengths differ. [`Error::Busy`] if the host holds a
    /// conflicting [`ReadGuard`](crate::ReadGuard) or [`WriteGuard`](crate::WriteGuard).
    /// [`Error::Capturing`] during a capture, if the stream's context cannot address one of the
    /// buffers.
    #[doc(alias("cuMemcpyAsync", "cuMemcpyDtoDAsync", "cuMemcpyHtoDAsync"))]
    #[doc(alias("cuMemcpyDtoHAsync", "cuMemcpyPeerAsync"))]
    #[doc(alias("cuMemcpy", "cuMemcpyDtoD", "cuMemcpyPeer"))]
    pub fn copy<T: Pod>(&self, dst: &mut BufferRef<T>, src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        let (dst, src) = (&dst.span, &src.span);
        let usages = &[dst.usage(Access::Write), src.usage(Access::Read)];
        if dst.overlaps(src) && dst.resource().context() == src.resource().context() {
            return Err(Error::invalid("the source and the destination overlap"));
        }
        let (to, from) = (Endpoint::of(dst), Endpoint::of(src));
        let is_local = |span: &Span<T>| span.resource().is_reachable(self.context());
        if !(is_local(dst) && is_local(src)) && dst.bytes() != 0 {
            self.ensure_peer_copy_is_possible()?;
        }
        // SAFETY: both spans have this length, and the submission orders and keeps them.
        let enqueue = |stream| unsafe { self.enqueue_copy(to, from, dst.bytes(), stream) };
        if to.residence().waits_with(from.residence()) {
            self.submit_and_wait("a copy between two pinned buffers", usages, enqueue)
        } else {
            self.submit(usages, enqueue)
        }
    }

    /// For a copy with a side that the stream's context cannot reach. The driver's calls for that
    /// would invalidate a capture.
    #[cold]
    pub(crate) fn ensure_peer_copy_is_possible(&self) -> Result<()> {
        let what = "a copy with another context's memory, without `enable_peer_access`,";
        self.refuse_capture(&self.context().enter()?, what)
    }

    /// Makes the driver call that suits the two sides and the stream.
    ///
    /// # Safety
    /// Both sides hold `bytes`, and are ordered by the submission that gave `stream`. That is
    /// `submit_and_wait` if one side [waits with](Residence::waits_with) the other.
    pub(crate) unsafe fn enqueue_copy(
        &self,
        dst: Endpoint<'_>,
        src: Endpoint<'_>,
        bytes: usize,
        stream: CUstream,
    ) -> Result<()> {
        use Residence::{Device, Pinned, Slice};
        if bytes == 0 {
            return Ok(());
        }
        let (to, from) = (dst.address, src.address);
        let legacy = dst.residence().takes_legacy_form(src.residence(), stream);
        let is_local = |resource: &Resource| resource.is_reachable(self.context());
        let peers = (dst.resource.zip(src.resource))
            .filter(|(dst, src)| !(is_local(dst) && is_local(src)))
            .map(|(dst, src)| (dst.context().as_raw(), src.context().as_raw()));
        // SAFETY: the caller's promise. With unified addressing, a copy may name any context's memory.
        unsafe {
            match (dst.residence(), src.residence(), peers) {
                (Device, Device, None) if legacy => call!(cu_memcpy_dtod(to, from, bytes)),
                (Device, Device, None) => call!(cu_memcpy_dtod_async(to, from, bytes, stream)),
                (Device, Device, Some((ours, theirs))) if legacy => {
                    call!(cu_memcpy_peer(to, ours, from, theirs, bytes))
                }
                (Device, Device, Some((ours, theirs))) => {
                    call!(cu_memcpy_peer_async(to, ours, from, theirs, bytes, stream))
                }
                (Device, Slice, _) if legacy => call!(cu_memcpy_htod(to, src.on_host(), bytes)),
                (Device, Slice | Pinned, _) => {
                    call!(cu_memcpy_htod_async(to, src.on_host(), bytes, stream))
                }
                (Slice, Device, _) if legacy => call!(cu_memcpy_dtoh(dst.on_host(), from, bytes)),
                (Slice | Pinned, Device, _) => {
                    call!(cu_memcpy_dtoh_async(dst.on_host(), from, bytes, stream))
                }
                _ if legacy => call!(cu_memcpy(to, from, bytes)),
                _ => call!(cu_memcpy_async(to, from, bytes, stream)),
            }
        }
    }
}
