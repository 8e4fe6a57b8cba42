//! Copies between two buffers.

use bytemuck::Pod;
use cuda_sys::CUstream;

use super::{BufferRef, MemoryKind, Span};
use crate::order::Access;
use crate::{Error, Result, Stream};

pub(crate) fn ensure_same_len(dst: usize, src: usize) -> Result<()> {
    if dst == src {
        Ok(())
    } else {
        Err(Error::LengthMismatch { src, dst })
    }
}

impl Stream {
    /// Queues a copy between any two kinds of memory, on one device or two.
    ///
    /// It returns at once, except between two pinned buffers, which the driver copies on the host.
    ///
    /// # Errors
    /// [`Error::LengthMismatch`]; [`Error::Busy`] under a conflicting host guard.
    #[doc(alias("cuMemcpyAsync", "cuMemcpyDtoDAsync", "cuMemcpyHtoDAsync"))]
    #[doc(alias("cuMemcpyDtoHAsync", "cuMemcpyPeerAsync"))]
    pub fn copy<T: Pod>(&self, dst: &mut BufferRef<T>, src: &BufferRef<T>) -> Result<()> {
        ensure_same_len(dst.len(), src.len())?;
        let (dst, src) = (&dst.span, &src.span);
        let usages = &mut [dst.usage(Access::Write), src.usage(Access::Read)];
        if dst.overlaps(src) && dst.allocation().context == src.allocation().context {
            return Err(Error::invalid("the source and the destination overlap"));
        }
        // SAFETY: both spans have this length, and the submission orders and keeps them.
        let enqueue = |stream| unsafe { self.enqueue_copy(dst, src, stream) };
        let on_host = [dst, src]
            .iter()
            .all(|span| span.allocation().kind == MemoryKind::Pinned);
        if on_host {
            self.submit_and_wait("a copy between two pinned buffers", usages, enqueue)
        } else {
            self.submit(usages, enqueue)
        }
    }

    unsafe fn enqueue_copy<T>(&self, dst: &Span<T>, src: &Span<T>, stream: CUstream) -> Result<()> {
        use MemoryKind::{Device, Pinned};
        let (to, from, bytes) = (dst.address(), src.address(), dst.bytes());
        let on_host = |span: &Span<T>| span.allocation().host.get().wrapping_add(span.offset());
        let (to_host, from_host) = (on_host(dst), on_host(src));
        let (dst, src) = (dst.allocation(), src.allocation());
        let local = dst.is_reachable(self.context()) && src.is_reachable(self.context());
        // SAFETY: the caller's promise. With unified addressing, a copy may name any context's memory.
        unsafe {
            match (dst.kind, src.kind) {
                _ if bytes == 0 => Ok(()),
                (Device, Device) if local => call!(cu_memcpy_dtod_async(to, from, bytes, stream)),
                (Device, Device) => {
                    let (to_context, from_context) = (dst.context.as_raw(), src.context.as_raw());
                    call!(cu_memcpy_peer_async(
                        to,
                        to_context,
                        from,
                        from_context,
                        bytes,
                        stream
                    ))
                }
                (Device, Pinned) => {
                    call!(cu_memcpy_htod_async(to, from_host.cast(), bytes, stream))
                }
                (Pinned, Device) => {
                    call!(cu_memcpy_dtoh_async(to_host.cast(), from, bytes, stream))
                }
                _ => call!(cu_memcpy_async(to, from, bytes, stream)),
            }
        }
    }
}
