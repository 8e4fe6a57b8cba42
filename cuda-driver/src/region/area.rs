//! A region without its element type, and the arithmetic on it.

use std::sync::Arc;

use cuda_sys::{CUarray, CUdeviceptr};

use super::shape::Shape;
use super::{Extent, Layout, Offset};
use crate::base::call::Handle;
use crate::base::error::{Error, Result};
use crate::engine::context::Context;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::memory::{Endpoint, Residence, Span};

/// Where the first element is, and how the others follow.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Linear {
        start: CUdeviceptr,
        pitch: usize,
        slice_rows: usize,
    },
    Array {
        raw: Handle<CUarray>,
        origin: Offset,
        shape: Shape,
        /// An element is a block of texels, and some calls count texels.
        is_compressed: bool,
    },
}

/// Lies within its memory, and its rows do not overlap, so no arithmetic on it overflows unless
/// it is empty.
#[derive(Clone, Copy)]
pub(crate) struct Area<'a> {
    /// `None` for a slice.
    pub(crate) resource: Option<&'a Arc<Resource>>,
    pub(crate) place: Place,
    pub(crate) extent: Extent,
    pub(crate) element_size: usize,
}

impl<'a> Area<'a> {
    /// Lays elements of type `T` over the `bytes` from `start` on.
    #[inline]
    pub(super) fn linear<T>(start: Endpoint<'a>, bytes: usize, layout: Layout) -> Result<Self> {
        let element_size = size_of::<T>();
        let spacing = layout.spacing(element_size)?;
        if spacing.bytes > bytes {
            let range = 0..spacing.bytes.div_ceil(element_size);
            let len = bytes / element_size;
            return Err(Error::OutOfBounds { range, len });
        }
        Ok(Self {
            resource: start.resource,
            place: Place::Linear {
                start: start.address,
                pitch: spacing.pitch,
                slice_rows: spacing.slice_rows,
            },
            extent: layout.extent(),
            element_size,
        })
    }

    /// The same elements without gaps, in a span that has their [bytes](Self::bytes).
    pub(super) fn packed_over<'s>(&self, span: &'s Span<u8>) -> Area<'s> {
        Area {
            resource: Some(span.resource()),
            place: Place::Linear {
                start: span.address(),
                pitch: self.row_bytes(),
                slice_rows: self.extent.height,
            },
            extent: self.extent,
            element_size: self.element_size,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.extent.is_empty() || self.element_size == 0
    }

    #[inline]
    pub(super) fn row_bytes(&self) -> usize {
        self.extent.width * self.element_size
    }

    /// Without the gaps.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        self.row_bytes() * self.extent.height * self.extent.depth
    }

    pub(super) fn residence(&self) -> Residence {
        Residence::of(self.resource)
    }

    #[inline]
    pub(crate) fn usage(&self, access: Access) -> Option<Usage<'a>> {
        Some(Usage::new(self.resource?, access))
    }

    pub(super) fn crop(self, offset: Offset, extent: Extent) -> Result<Self> {
        self.extent.ensure_contains(offset, extent)?;
        Ok(self.part(offset, extent))
    }

    /// The caller has seen to it that the part lies within.
    pub(super) fn part(mut self, offset: Offset, extent: Extent) -> Self {
        self.extent = extent;
        if self.is_empty() {
            return self;
        }
        match &mut self.place {
            Place::Linear {
                start,
                pitch,
                slice_rows,
            } => {
                let row = offset.z * *slice_rows + offset.y;
                *start += (row * *pitch + offset.x * self.element_size) as u64;
            }
            Place::Array { origin, .. } => {
                *origin = [
                    origin.x + offset.x,
                    origin.y + offset.y,
                    origin.z + offset.z,
                ]
                .into();
            }
        }
        self
    }

    /// Its rows, in the order of memory.
    pub(super) fn rows(self) -> impl Iterator<Item = Self> {
        let count = if self.is_empty() {
            0
        } else {
            self.extent.height * self.extent.depth
        };
        (0..count).map(move |index| self.row(index))
    }

    /// Counted through all slices.
    pub(super) fn row(self, index: usize) -> Self {
        let Extent { width, height, .. } = self.extent;
        self.part([0, index % height, index / height].into(), [width].into())
    }

    /// The first byte, in linear memory.
    #[inline]
    pub(super) fn start(&self) -> Option<Endpoint<'a>> {
        let Place::Linear { start: address, .. } = self.place else {
            return None;
        };
        let resource = self.resource;
        Some(Endpoint { resource, address })
    }

    /// The pitch and the rows of a slice, in linear memory. Where one is never applied it is as
    /// small as can be, since the driver checks it all the same.
    #[inline]
    pub(super) fn spacing(&self) -> Option<(usize, usize)> {
        let Place::Linear {
            pitch, slice_rows, ..
        } = self.place
        else {
            return None;
        };
        Some(match (self.extent.height, self.extent.depth) {
            (1, 1) => (self.row_bytes(), 1),
            (height, 1) => (pitch, height),
            // The driver steps through the layers of a 1D array by the pitch alone.
            (1, _) => (pitch * slice_rows, 1),
            _ => (pitch, slice_rows),
        })
    }

    /// The first byte, if all others follow without a gap.
    #[inline]
    pub(super) fn as_packed(&self) -> Option<Endpoint<'a>> {
        let packed = (self.row_bytes(), self.extent.height);
        self.start().filter(|_| self.spacing() == Some(packed))
    }

    /// Whether a copy in `context` can name it without naming its context too.
    pub(super) fn is_local(&self, context: &Context) -> bool {
        self.resource.is_none_or(|resource| match self.place {
            Place::Linear { .. } => resource.is_reachable(context),
            Place::Array { .. } => **resource.context() == *context,
        })
    }

    pub(crate) fn ensure_local(&self, context: &Context) -> Result<()> {
        let Some(resource) = self.resource.filter(|_| !self.is_local(context)) else {
            return Ok(());
        };
        context.ensure_owns(resource.context())
    }
}
