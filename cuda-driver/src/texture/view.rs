//! An array as a texture sees it.

use std::ops::Range;

use cuda_sys::{CUDA_RESOURCE_VIEW_DESC, CUresourceViewFormat};

use super::sampler::decode;
use crate::array::{ArrayDescriptor, Format, Shape};
use crate::base::error::{Error, Result};

/// Another format for an array's bytes, or a part of its levels and layers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TextureView {
    /// The format to read in. Its elements must have the same size as the array's. With a
    /// block-compressed format, each texel of an array of [`U32X2`](Format::U32X2) or
    /// [`U32X4`](Format::U32X4) is one block.
    pub format: Format,
    /// The mipmap levels to show. The first of them becomes level 0.
    pub levels: Range<u32>,
    /// The layers to show. The first of them becomes layer 0. Use `0..1` for an array without
    /// layers.
    pub layers: Range<u32>,
}

macro_rules! view_formats {
    ($($format:ident = $raw:ident,)*) => { &[$((Format::$format, CUresourceViewFormat::$raw)),*] };
}

const FORMATS: &[(Format, CUresourceViewFormat)] = view_formats! {
    U8 = CU_RES_VIEW_FORMAT_UINT_1X8,
    U8X2 = CU_RES_VIEW_FORMAT_UINT_2X8,
    U8X4 = CU_RES_VIEW_FORMAT_UINT_4X8,
    U16 = CU_RES_VIEW_FORMAT_UINT_1X16,
    U16X2 = CU_RES_VIEW_FORMAT_UINT_2X16,
    U16X4 = CU_RES_VIEW_FORMAT_UINT_4X16,
    U32 = CU_RES_VIEW_FORMAT_UINT_1X32,
    U32X2 = CU_RES_VIEW_FORMAT_UINT_2X32,
    U32X4 = CU_RES_VIEW_FORMAT_UINT_4X32,
    I8 = CU_RES_VIEW_FORMAT_SINT_1X8,
    I8X2 = CU_RES_VIEW_FORMAT_SINT_2X8,
    I8X4 = CU_RES_VIEW_FORMAT_SINT_4X8,
    I16 = CU_RES_VIEW_FORMAT_SINT_1X16,
    I16X2 = CU_RES_VIEW_FORMAT_SINT_2X16,
    I16X4 = CU_RES_VIEW_FORMAT_SINT_4X16,
    I32 = CU_RES_VIEW_FORMAT_SINT_1X32,
    I32X2 = CU_RES_VIEW_FORMAT_SINT_2X32,
    I32X4 = CU_RES_VIEW_FORMAT_SINT_4X32,
    F16 = CU_RES_VIEW_FORMAT_FLOAT_1X16,
    F16X2 = CU_RES_VIEW_FORMAT_FLOAT_2X16,
    F16X4 = CU_RES_VIEW_FORMAT_FLOAT_4X16,
    F32 = CU_RES_VIEW_FORMAT_FLOAT_1X32,
    F32X2 = CU_RES_VIEW_FORMAT_FLOAT_2X32,
    F32X4 = CU_RES_VIEW_FORMAT_FLOAT_4X32,
    BC1_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC1,
    BC2_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC2,
    BC3_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC3,
    BC4_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC4,
    BC4_SNORM = CU_RES_VIEW_FORMAT_SIGNED_BC4,
    BC5_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC5,
    BC5_SNORM = CU_RES_VIEW_FORMAT_SIGNED_BC5,
    BC6H_UF16 = CU_RES_VIEW_FORMAT_UNSIGNED_BC6H,
    BC6H_SF16 = CU_RES_VIEW_FORMAT_SIGNED_BC6H,
    BC7_UNORM = CU_RES_VIEW_FORMAT_UNSIGNED_BC7,
};

impl TextureView {
    /// Level 0 and layer 0, in this format.
    pub const fn new(format: Format) -> Self {
        Self {
            format,
            levels: 0..1,
            layers: 0..1,
        }
    }

    /// Sets the levels.
    #[must_use]
    pub const fn with_levels(mut self, levels: Range<u32>) -> Self {
        self.levels = levels;
        self
    }

    /// Sets the layers.
    #[must_use]
    pub const fn with_layers(mut self, layers: Range<u32>) -> Self {
        self.layers = layers;
        self
    }

    pub(super) fn to_raw(
        &self,
        array: ArrayDescriptor,
        levels: u32,
    ) -> Result<CUDA_RESOURCE_VIEW_DESC> {
        let (format, own) = (self.format, array.format);
        let fits = format.element_size() == own.element_size() && !own.is_block_compressed();
        let Some((_, raw_format)) = FORMATS.iter().find(|known| fits && known.0 == format) else {
            return Err(Error::invalid(format!(
                "an array of {own:?} cannot be viewed as {format:?}"
            )));
        };
        let layers = match array.shape {
            Shape::Layered1D { .. } | Shape::Layered2D { .. } | Shape::LayeredCubemap { .. } => {
                array.shape.extent().depth
            }
            _ => 1,
        };
        let (levels, layers) = (
            within(&self.levels, levels as usize)?,
            within(&self.layers, layers)?,
        );
        let (size, scale) = (
            array.to_raw()?,
            if format.is_block_compressed() { 4 } else { 1 },
        );
        Ok(CUDA_RESOURCE_VIEW_DESC {
            format: *raw_format,
            width: size.Width * scale,
            height: size.Height * scale,
            depth: size.Depth,
            firstMipmapLevel: levels.0,
            lastMipmapLevel: levels.1,
            firstLayer: layers.0,
            lastLayer: layers.1,
            ..Default::default()
        })
    }

    pub(super) fn from_raw(raw: &CUDA_RESOURCE_VIEW_DESC) -> Result<Self> {
        Ok(Self {
            format: decode(FORMATS, raw.format)?,
            levels: raw.firstMipmapLevel..raw.lastMipmapLevel.saturating_add(1),
            layers: raw.firstLayer..raw.lastLayer.saturating_add(1),
        })
    }
}

/// The first and the last of a range that is not empty.
fn within(range: &Range<u32>, len: usize) -> Result<(u32, u32)> {
    if range.is_empty() {
        return Err(Error::invalid(
            "a view needs at least one level and one layer",
        ));
    }
    if range.end as usize > len {
        let range = range.start as usize..range.end as usize;
        return Err(Error::OutOfBounds { range, len });
    }
    Ok((range.start, range.end - 1))
}
