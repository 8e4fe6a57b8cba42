//! What an element of an array holds.

use std::fmt;

use cuda_sys::CUarray_format;

/// The channels of an element, and their type.
///
/// To copy to or from an array, use any element type of the right size, such as `[u8; 4]` or `u32`
/// for [`U8X4`](Self::U8X4). An element of a block-compressed format is a block of 4×4 texels. A
/// planar format has no elements of its own, only [planes](super::Array::plane), and its arrays
/// need [`ArrayFlags::VIDEO`](super::ArrayFlags::VIDEO).
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Format {
    raw: CUarray_format,
    channels: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    /// With its size in bytes.
    Texel(usize),
    /// With its size in bytes.
    Block(usize),
    Planar,
}

macro_rules! formats {
    ($($what:literal: $($name:ident = $raw:ident * $channels:literal, $packing:expr;)*)*) => {
        impl Format {
            $($(
                #[doc = concat!($what, ", with ", $channels, " in each texel.")]
                pub const $name: Self = Self::from_raw(CUarray_format::$raw, $channels);
            )*)*
        }

        const KNOWN: &[(Format, &str, Packing)] = {
            use Packing::{Block, Planar, Texel};
            &[$($((Format::$name, stringify!($name), $packing),)*)*]
        };
    };
}

formats! {
    "Unsigned integer channels":
    U8 = CU_AD_FORMAT_UNSIGNED_INT8 * 1, Texel(1);
    U8X2 = CU_AD_FORMAT_UNSIGNED_INT8 * 2, Texel(2);
    U8X4 = CU_AD_FORMAT_UNSIGNED_INT8 * 4, Texel(4);
    U16 = CU_AD_FORMAT_UNSIGNED_INT16 * 1, Texel(2);
    U16X2 = CU_AD_FORMAT_UNSIGNED_INT16 * 2, Texel(4);
    U16X4 = CU_AD_FORMAT_UNSIGNED_INT16 * 4, Texel(8);
    U32 = CU_AD_FORMAT_UNSIGNED_INT32 * 1, Texel(4);
    U32X2 = CU_AD_FORMAT_UNSIGNED_INT32 * 2, Texel(8);
    U32X4 = CU_AD_FORMAT_UNSIGNED_INT32 * 4, Texel(16);
    "Signed integer channels":
    I8 = CU_AD_FORMAT_SIGNED_INT8 * 1, Texel(1);
    I8X2 = CU_AD_FORMAT_SIGNED_INT8 * 2, Texel(2);
    I8X4 = CU_AD_FORMAT_SIGNED_INT8 * 4, Texel(4);
    I16 = CU_AD_FORMAT_SIGNED_INT16 * 1, Texel(2);
    I16X2 = CU_AD_FORMAT_SIGNED_INT16 * 2, Texel(4);
    I16X4 = CU_AD_FORMAT_SIGNED_INT16 * 4, Texel(8);
    I32 = CU_AD_FORMAT_SIGNED_INT32 * 1, Texel(4);
    I32X2 = CU_AD_FORMAT_SIGNED_INT32 * 2, Texel(8);
    I32X4 = CU_AD_FORMAT_SIGNED_INT32 * 4, Texel(16);
    "Floating-point channels":
    F16 = CU_AD_FORMAT_HALF * 1, Texel(2);
    F16X2 = CU_AD_FORMAT_HALF * 2, Texel(4);
    F16X4 = CU_AD_FORMAT_HALF * 4, Texel(8);
    F32 = CU_AD_FORMAT_FLOAT * 1, Texel(4);
    F32X2 = CU_AD_FORMAT_FLOAT * 2, Texel(8);
    F32X4 = CU_AD_FORMAT_FLOAT * 4, Texel(16);
    "Unsigned channels that read as 0 to 1":
    UNORM8 = CU_AD_FORMAT_UNORM_INT8X1 * 1, Texel(1);
    UNORM8X2 = CU_AD_FORMAT_UNORM_INT8X2 * 2, Texel(2);
    UNORM8X4 = CU_AD_FORMAT_UNORM_INT8X4 * 4, Texel(4);
    UNORM16 = CU_AD_FORMAT_UNORM_INT16X1 * 1, Texel(2);
    UNORM16X2 = CU_AD_FORMAT_UNORM_INT16X2 * 2, Texel(4);
    UNORM16X4 = CU_AD_FORMAT_UNORM_INT16X4 * 4, Texel(8);
    UNORM10_10_10_2 = CU_AD_FORMAT_UNORM_INT_101010_2 * 4, Texel(4);
    "Signed channels that read as -1 to 1":
    SNORM8 = CU_AD_FORMAT_SNORM_INT8X1 * 1, Texel(1);
    SNORM8X2 = CU_AD_FORMAT_SNORM_INT8X2 * 2, Texel(2);
    SNORM8X4 = CU_AD_FORMAT_SNORM_INT8X4 * 4, Texel(4);
    SNORM16 = CU_AD_FORMAT_SNORM_INT16X1 * 1, Texel(2);
    SNORM16X2 = CU_AD_FORMAT_SNORM_INT16X2 * 2, Texel(4);
    SNORM16X4 = CU_AD_FORMAT_SNORM_INT16X4 * 4, Texel(8);
    "Block-compressed channels":
    BC1_UNORM = CU_AD_FORMAT_BC1_UNORM * 4, Block(8);
    BC1_UNORM_SRGB = CU_AD_FORMAT_BC1_UNORM_SRGB * 4, Block(8);
    BC2_UNORM = CU_AD_FORMAT_BC2_UNORM * 4, Block(16);
    BC2_UNORM_SRGB = CU_AD_FORMAT_BC2_UNORM_SRGB * 4, Block(16);
    BC3_UNORM = CU_AD_FORMAT_BC3_UNORM * 4, Block(16);
    BC3_UNORM_SRGB = CU_AD_FORMAT_BC3_UNORM_SRGB * 4, Block(16);
    BC4_UNORM = CU_AD_FORMAT_BC4_UNORM * 1, Block(8);
    BC4_SNORM = CU_AD_FORMAT_BC4_SNORM * 1, Block(8);
    BC5_UNORM = CU_AD_FORMAT_BC5_UNORM * 2, Block(16);
    BC5_SNORM = CU_AD_FORMAT_BC5_SNORM * 2, Block(16);
    BC6H_UF16 = CU_AD_FORMAT_BC6H_UF16 * 3, Block(16);
    BC6H_SF16 = CU_AD_FORMAT_BC6H_SF16 * 3, Block(16);
    BC7_UNORM = CU_AD_FORMAT_BC7_UNORM * 4, Block(16);
    BC7_UNORM_SRGB = CU_AD_FORMAT_BC7_UNORM_SRGB * 4, Block(16);
    "Video channels in a luma plane and a chroma plane":
    NV12 = CU_AD_FORMAT_NV12 * 3, Planar;
    NV16 = CU_AD_FORMAT_NV16 * 3, Planar;
    P010 = CU_AD_FORMAT_P010 * 3, Planar;
    P016 = CU_AD_FORMAT_P016 * 3, Planar;
    P210 = CU_AD_FORMAT_P210 * 3, Planar;
    P216 = CU_AD_FORMAT_P216 * 3, Planar;
}

impl Format {
    /// Wraps any format of the driver. If the format has no constant here, its arrays cannot be
    /// used as regions.
    pub const fn from_raw(raw: CUarray_format, channels: u32) -> Self {
        Self { raw, channels }
    }

    /// The raw format, which goes with [`channels`](Self::channels).
    pub const fn as_raw(self) -> CUarray_format {
        self.raw
    }

    /// The number of channels in a texel.
    pub const fn channels(self) -> u32 {
        self.channels
    }

    /// The bytes of a texel, or of a compressed block. `None` for a planar or unknown format.
    pub fn element_size(self) -> Option<usize> {
        match self.known()?.2 {
            Packing::Texel(size) | Packing::Block(size) => Some(size),
            Packing::Planar => None,
        }
    }

    /// Whether an element is a block of 4×4 texels.
    pub fn is_block_compressed(self) -> bool {
        matches!(self.known(), Some((.., Packing::Block(_))))
    }

    /// Whether it has planes in place of elements.
    pub fn is_planar(self) -> bool {
        matches!(self.known(), Some((.., Packing::Planar)))
    }

    /// The size of a channel, if it holds an integer.
    pub(crate) fn integer_bits(self) -> Option<u32> {
        use CUarray_format as Raw;
        match self.raw {
            Raw::CU_AD_FORMAT_UNSIGNED_INT8 | Raw::CU_AD_FORMAT_SIGNED_INT8 => Some(8),
            Raw::CU_AD_FORMAT_UNSIGNED_INT16 | Raw::CU_AD_FORMAT_SIGNED_INT16 => Some(16),
            Raw::CU_AD_FORMAT_UNSIGNED_INT32 | Raw::CU_AD_FORMAT_SIGNED_INT32 => Some(32),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.known().map_or("of an unknown format", |known| known.1)
    }

    fn known(self) -> Option<&'static (Self, &'static str, Packing)> {
        KNOWN.iter().find(|known| known.0 == self)
    }
}

impl fmt::Debug for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some((_, name, _)) => f.write_str(name),
            None => write!(f, "Format({:#x}, {})", self.raw.0, self.channels),
        }
    }
}
