//! What an array is made from.

use cuda_sys::{self as sys, CUDA_ARRAY3D_DESCRIPTOR};

use super::Format;
use crate::base::error::{Error, Result};
use crate::region::Extent;
use crate::region::shape::{FACES, Shape};

const BLOCK_EDGE: usize = 4;

bitflags::bitflags! {
    /// What an array is for, beyond copies and textures.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ArrayFlags: u32 {
        /// Kernels may write it through a [`Surface`](crate::texture::Surface).
        const SURFACE = sys::CUDA_ARRAY3D_SURFACE_LDST;
        /// Kernels may gather from it. Only for two dimensions.
        const TEXTURE_GATHER = sys::CUDA_ARRAY3D_TEXTURE_GATHER;
        /// A graphics API uses it as a depth texture.
        const DEPTH_TEXTURE = sys::CUDA_ARRAY3D_DEPTH_TEXTURE;
        /// A graphics API may render into it.
        const COLOR_ATTACHMENT = sys::CUDA_ARRAY3D_COLOR_ATTACHMENT;
        /// The array starts without memory, which you map tile by tile. It cannot have a surface.
        const SPARSE = sys::CUDA_ARRAY3D_SPARSE;
        /// The array starts without memory, which you later map all at once.
        const DEFERRED_MAPPING = sys::CUDA_ARRAY3D_DEFERRED_MAPPING;
        /// The video encoder and decoder may use it. Planar formats need it.
        const VIDEO = sys::CUDA_ARRAY3D_VIDEO_ENCODE_DECODE;
    }
}

impl ArrayFlags {
    pub(super) const MAPPED_LATER: Self = Self::SPARSE.union(Self::DEFERRED_MAPPING);
}

/// The shape, format and flags of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ArrayDescriptor {
    /// The array's dimensions. For a mipmapped array, those of level 0.
    pub shape: Shape,
    /// What each texel holds.
    pub format: Format,
    /// What it is for.
    pub flags: ArrayFlags,
}

const LAYERED: u32 = sys::CUDA_ARRAY3D_LAYERED;
const CUBEMAP: u32 = sys::CUDA_ARRAY3D_CUBEMAP;

impl ArrayDescriptor {
    /// A descriptor without flags.
    pub fn new(shape: impl Into<Shape>, format: Format) -> Self {
        Self {
            shape: shape.into(),
            format,
            flags: ArrayFlags::empty(),
        }
    }

    /// Sets the flags.
    #[must_use]
    pub const fn with_flags(mut self, flags: ArrayFlags) -> Self {
        self.flags = flags;
        self
    }

    pub(super) fn lacks_video_flag(self) -> bool {
        self.format.is_planar() && !self.flags.contains(ArrayFlags::VIDEO)
    }

    /// In elements, which are blocks for a compressed format.
    pub(crate) fn extent(self) -> Extent {
        let Extent {
            width,
            height,
            depth,
        } = self.shape.extent();
        let edge = if self.format.is_block_compressed() {
            BLOCK_EDGE
        } else {
            1
        };
        [width.div_ceil(edge), height.div_ceil(edge), depth].into()
    }

    /// About how much memory one level takes. The driver's padding is unknown.
    pub(crate) fn bytes(self) -> Result<usize> {
        // No planar format has fewer bytes for each texel.
        let (size, extent) = (self.format.element_size().unwrap_or(1), self.extent());
        let bytes = extent
            .to_array()
            .into_iter()
            .try_fold(size, usize::checked_mul);
        let bytes = bytes.filter(|&bytes| isize::try_from(bytes).is_ok());
        bytes.ok_or_else(|| extent.overflow(size))
    }

    /// Refuses a dimension of 0, by which the driver would understand another shape.
    pub(crate) fn to_raw(self) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
        let (shape, extent) = (self.shape, self.shape.extent());
        if extent.is_empty() {
            return Err(Error::invalid(format!(
                "an array cannot be empty, as {shape:?} is"
            )));
        }
        let (height, depth, kind) = match shape {
            Shape::D1 { .. } => (0, 0, 0),
            Shape::D2 { .. } => (extent.height, 0, 0),
            Shape::D3 { .. } => (extent.height, extent.depth, 0),
            Shape::Layered1D { .. } => (0, extent.depth, LAYERED),
            Shape::Layered2D { .. } => (extent.height, extent.depth, LAYERED),
            Shape::Cubemap { .. } => (extent.height, extent.depth, CUBEMAP),
            Shape::LayeredCubemap { .. } => (extent.height, extent.depth, CUBEMAP | LAYERED),
        };
        Ok(CUDA_ARRAY3D_DESCRIPTOR {
            Width: extent.width,
            Height: height,
            Depth: depth,
            Format: self.format.as_raw(),
            NumChannels: self.format.channels(),
            Flags: self.flags.bits() & !(CUBEMAP | LAYERED) | kind,
        })
    }

    pub(crate) fn from_raw(raw: &CUDA_ARRAY3D_DESCRIPTOR) -> Self {
        let (is_cube, is_layered) = (raw.Flags & CUBEMAP != 0, raw.Flags & LAYERED != 0);
        let width = raw.Width;
        let shape = match (raw.Height, raw.Depth) {
            (0, 0) => Shape::D1 { width },
            (height, 0) => Shape::D2 { width, height },
            (_, faces) if is_cube && is_layered => Shape::LayeredCubemap {
                width,
                cubes: faces / FACES,
            },
            _ if is_cube => Shape::Cubemap { width },
            (0, layers) => Shape::Layered1D { width, layers },
            (height, layers) if is_layered => Shape::Layered2D {
                width,
                height,
                layers,
            },
            (height, depth) => Shape::D3 {
                width,
                height,
                depth,
            },
        };
        Self {
            shape,
            format: Format::from_raw(raw.Format, raw.NumChannels),
            flags: ArrayFlags::from_bits_retain(raw.Flags & !(CUBEMAP | LAYERED)),
        }
    }
}
