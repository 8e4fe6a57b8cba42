//! Copies between two regions: what is checked, and how they are submitted.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Area, Extent, Offset, Place, Region, RegionMut};
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};
use crate::engine::stream::Stream;
use crate::memory::Residence;

/// Two areas of one extent and element size that do not overlap.
#[derive(Clone, Copy)]
pub(crate) struct RegionCopy<'a> {
    pub(super) dst: Area<'a>,
    pub(super) src: Area<'a>,
}

impl<'a> RegionCopy<'a> {
    pub(crate) fn new<T: Pod>(dst: RegionMut<'a, T>, src: Region<'a, T>) -> Result<Self> {
        Self::between(dst.area, src.area)
    }

    #[inline]
    fn between(dst: Area<'a>, src: Area<'a>) -> Result<Self> {
        if dst.extent != src.extent {
            return Err(Error::ShapeMismatch {
                expected: Box::new(dst.extent.to_array()),
                found: Box::new(src.extent.to_array()),
            });
        }
        if dst.overlaps(&src) {
            return Err(Error::invalid("the source and the destination overlap"));
        }
        Ok(Self { dst, src })
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.dst.is_empty()
    }

    /// For a copy that the driver makes in one step after the call has returned.
    #[inline]
    pub(crate) fn usages(&self) -> Result<[Usage<'a>; 2]> {
        if self.needs_detour() {
            return Err(Error::invalid(
                "only `copy_region` can copy between two layers of one array",
            ));
        }
        let reason = "a copy that runs later cannot use a slice; use a pinned buffer";
        match (self.dst.usage(Access::Write), self.src.usage(Access::Read)) {
            (Some(dst), Some(src)) => Ok([dst, src]),
            _ => Err(Error::invalid(reason)),
        }
    }

    pub(super) fn waits(&self) -> bool {
        self.dst.residence().waits_with(self.src.residence())
    }

    pub(super) fn is_on_devices(&self) -> bool {
        [self.dst, self.src].map(|area| area.residence()) == [Residence::Device; 2]
    }

    pub(super) fn is_local(&self, context: &Context) -> bool {
        self.dst.is_local(context) && self.src.is_local(context)
    }

    /// For a copy that cannot name the contexts of its sides.
    pub(crate) fn ensure_local(&self, context: &Context) -> Result<()> {
        self.dst.ensure_local(context)?;
        self.src.ensure_local(context)
    }

    /// Only a copy between two devices' memories can name other contexts.
    pub(super) fn ensure_possible(&self, stream: &Stream) -> Result<()> {
        if !self.is_on_devices() {
            self.ensure_local(stream.context())
        } else if self.is_local(stream.context()) || self.is_empty() {
            Ok(())
        } else {
            stream.ensure_peer_copy_is_possible()
        }
    }

    /// Within one layered array the driver reads from the destination's layer, whichever is asked
    /// for. Such a copy goes through a temporary buffer.
    #[inline]
    fn needs_detour(&self) -> bool {
        let layer = |area: &Area<'a>| match area.place {
            Place::Array { shape, origin, .. } if !shape.is_volume() => {
                Some((area.resource?, origin.z))
            }
            _ => None,
        };
        let layers = layer(&self.dst).zip(layer(&self.src));
        !self.is_empty()
            && layers.is_some_and(|(to, from)| Arc::ptr_eq(to.0, from.0) && to.1 != from.1)
    }

    pub(crate) fn submit(&self, stream: &Stream) -> Result<()> {
        self.ensure_possible(stream)?;
        if self.needs_detour() {
            let detour = stream.alloc::<u8>(self.dst.bytes())?;
            let packed = self.dst.packed_over(&detour.span);
            RegionCopy {
                dst: packed,
                ..*self
            }
            .submit(stream)?;
            return RegionCopy {
                src: packed,
                ..*self
            }
            .submit(stream);
        }
        // SAFETY: the submission orders both sides, and waits if the copy needs that.
        let enqueue = |raw| unsafe { self.enqueue(stream, raw) };
        if !self.waits() {
            return stream.submit(&self.usages()?, enqueue);
        }
        if self.try_staged(stream)? {
            return Ok(());
        }
        let usages = [self.dst.usage(Access::Write), self.src.usage(Access::Read)];
        let usages: Vec<_> = usages.into_iter().flatten().collect();
        let what = "a region copy with a slice, or between two pinned buffers";
        stream.submit_and_wait(what, &usages, enqueue)
    }
}

/// # Copying in two and three dimensions
impl Stream {
    /// Copies a box of elements between any two kinds of memory, with any pitches, on one device
    /// or two.
    ///
    /// The call returns at once, unless both sides are pinned or one is a host slice. In those
    /// cases it waits, so the slice may be used again on return. A large slice is moved by several
    /// threads.
    ///
    /// # Errors
    /// Nothing is written in any of these cases:
    ///
    /// - [`Error::ShapeMismatch`] if the extents differ.
    /// - [`Error::InvalidArgument`] if the regions overlap.
    /// - [`Error::Unreachable`] for a copy between the host and memory that the stream's context
    ///   cannot address.
    /// - [`Error::Busy`] if the host holds a conflicting [`ReadGuard`](crate::ReadGuard) or
    ///   [`WriteGuard`](crate::WriteGuard).
    /// - [`Error::Capturing`] during a capture, if the copy would wait or the stream's context
    ///   cannot address one side.
    #[doc(alias("cuMemcpy2D", "cuMemcpy2DAsync", "cuMemcpy2DUnaligned"))]
    #[doc(alias(
        "cuMemcpy3D",
        "cuMemcpy3DAsync",
        "cuMemcpy3DPeer",
        "cuMemcpy3DPeerAsync"
    ))]
    #[doc(alias(
        "cuMemcpyAtoA",
        "cuMemcpyAtoD",
        "cuMemcpyDtoA",
        "cuMemcpyHtoD",
        "cuMemcpyDtoH"
    ))]
    #[doc(alias(
        "cuMemcpyAtoH",
        "cuMemcpyAtoHAsync",
        "cuMemcpyHtoA",
        "cuMemcpyHtoAAsync"
    ))]
    pub fn copy_region<T: Pod>(&self, dst: RegionMut<'_, T>, src: Region<'_, T>) -> Result<()> {
        RegionCopy::new(dst, src)?.submit(self)
    }

    /// Copies the box of size `extent` from the offset `src` to the offset `dst`, both within
    /// `region`.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if either box reaches outside the region, and the errors of
    /// [`copy_region`](Self::copy_region).
    pub fn copy_region_within<T: Pod>(
        &self,
        region: RegionMut<'_, T>,
        dst: impl Into<Offset>,
        src: impl Into<Offset>,
        extent: impl Into<Extent>,
    ) -> Result<()> {
        let (area, extent) = (region.area, extent.into());
        let (dst, src) = (
            area.crop(dst.into(), extent)?,
            area.crop(src.into(), extent)?,
        );
        RegionCopy::between(dst, src)?.submit(self)
    }

    /// Waits for the stream, and copies a region into a new vector, row after row.
    ///
    /// # Errors
    /// [`Error::OutOfHostMemory`] if the vector cannot be allocated, and the errors of
    /// [`copy_region`](Self::copy_region).
    pub fn region_to_vec<T: Pod>(&self, src: Region<'_, T>) -> Result<Vec<T>> {
        let (extent, requested) = (src.extent(), src.area.bytes());
        let mut lengths = extent.to_array().into_iter();
        let len = match lengths.try_fold(1, usize::checked_mul) {
            _ if extent.is_empty() => 0,
            len => len.ok_or_else(|| extent.overflow(size_of::<T>()))?,
        };
        let mut vec = Vec::<T>::new();
        vec.try_reserve_exact(len)
            .map_err(|_| Error::OutOfHostMemory { requested })?;
        // `MaybeUninit<T>` has the size of `T`, and the copy only writes it.
        let dst = RegionMut::from_slice(vec.spare_capacity_mut(), extent)?;
        RegionCopy::between(dst.area, src.area)?.submit(self)?;
        // SAFETY: a copy that succeeds has written every element.
        unsafe { vec.set_len(len) };
        Ok(vec)
    }
}
