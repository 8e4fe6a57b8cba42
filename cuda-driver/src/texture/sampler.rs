//! How a texture turns coordinates into values.

use std::ops::RangeInclusive;

use cuda_sys::{self as sys, CUDA_TEXTURE_DESC, CUaddress_mode, CUfilter_mode};

use crate::base::error::{Error, Result};

/// What a coordinate outside the texture reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressMode {
    /// The nearest texel on the edge.
    #[default]
    Clamp,
    /// The [border colour](Sampler::border_color).
    Border,
    /// The texture repeats. Needs [`TextureFlags::NORMALIZED_COORDINATES`].
    Wrap,
    /// The texture repeats, every second time reversed. Needs normalized coordinates too.
    Mirror,
}

/// What a coordinate between texels, or between levels, reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest one.
    #[default]
    Point,
    /// A weighted mean, with weights of 8 bits. Only for values that are read as floats.
    Linear,
}

bitflags::bitflags! {
    /// The switches of a [`Sampler`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct TextureFlags: u32 {
        /// Integers of 8 and 16 bits are read as they are. Without this flag they are read as
        /// floats: from 0 to 1 if they are unsigned, and from -1 to 1 if they are signed.
        const READ_AS_INTEGER = sys::CU_TRSF_READ_AS_INTEGER;
        /// Coordinates run from 0 to 1, not to the size. Mipmapped arrays need it.
        const NORMALIZED_COORDINATES = sys::CU_TRSF_NORMALIZED_COORDINATES;
        /// Colours are converted from sRGB to linear.
        const SRGB = sys::CU_TRSF_SRGB;
        /// Filtering between levels takes no short cuts.
        const DISABLE_TRILINEAR_OPTIMIZATION = sys::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION;
        /// Filtering crosses the edges of a cubemap's faces.
        const SEAMLESS_CUBEMAP = sys::CU_TRSF_SEAMLESS_CUBEMAP;
    }
}

/// How a [`Texture`](super::Texture) is read. A texture over a plain buffer uses only the flags.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampler {
    /// What coordinates outside the texture read, for x, y and z.
    pub address_modes: [AddressMode; 3],
    /// The filter between texels.
    pub filter: Filter,
    /// The filter between the levels of a mipmapped array.
    pub level_filter: Filter,
    /// See [`TextureFlags`].
    pub flags: TextureFlags,
    /// The greatest ratio of anisotropic filtering, from 1 to 16.
    pub max_anisotropy: u32,
    /// Added to the level that a lookup computes.
    pub level_bias: f32,
    /// The range to which that level is then clamped.
    pub level_range: RangeInclusive<f32>,
    /// What [`AddressMode::Border`] reads, for each channel.
    pub border_color: [f32; 4],
}

const ADDRESS_MODES: [(AddressMode, CUaddress_mode); 4] = [
    (AddressMode::Clamp, CUaddress_mode::CU_TR_ADDRESS_MODE_CLAMP),
    (
        AddressMode::Border,
        CUaddress_mode::CU_TR_ADDRESS_MODE_BORDER,
    ),
    (AddressMode::Wrap, CUaddress_mode::CU_TR_ADDRESS_MODE_WRAP),
    (
        AddressMode::Mirror,
        CUaddress_mode::CU_TR_ADDRESS_MODE_MIRROR,
    ),
];

const FILTERS: [(Filter, CUfilter_mode); 2] = [
    (Filter::Point, CUfilter_mode::CU_TR_FILTER_MODE_POINT),
    (Filter::Linear, CUfilter_mode::CU_TR_FILTER_MODE_LINEAR),
];

/// Beyond the last level of any array.
const ANY_LEVEL: f32 = 32.0;

impl Sampler {
    /// A sampler that reads the nearest texel and clamps to the edge. Its coordinates count texels,
    /// and it can use all mipmap levels.
    pub const fn new() -> Self {
        Self {
            address_modes: [AddressMode::Clamp; 3],
            filter: Filter::Point,
            level_filter: Filter::Point,
            flags: TextureFlags::empty(),
            max_anisotropy: 1,
            level_bias: 0.0,
            level_range: 0.0..=ANY_LEVEL,
            border_color: [0.0; 4],
        }
    }

    /// Sets the address mode of all axes.
    #[must_use]
    pub const fn with_address_mode(mut self, mode: AddressMode) -> Self {
        self.address_modes = [mode; 3];
        self
    }

    /// Sets the filter between texels.
    #[must_use]
    pub const fn with_filter(mut self, filter: Filter) -> Self {
        self.filter = filter;
        self
    }

    /// Sets the flags.
    #[must_use]
    pub const fn with_flags(mut self, flags: TextureFlags) -> Self {
        self.flags = flags;
        self
    }

    /// Refuses address modes that the driver would silently replace.
    pub(super) fn to_raw(&self) -> Result<CUDA_TEXTURE_DESC> {
        let repeats = |mode: &AddressMode| matches!(mode, AddressMode::Wrap | AddressMode::Mirror);
        if self.address_modes.iter().any(repeats)
            && !self.flags.contains(TextureFlags::NORMALIZED_COORDINATES)
        {
            return Err(Error::invalid(
                "a texture can repeat only with normalized coordinates",
            ));
        }
        Ok(CUDA_TEXTURE_DESC {
            addressMode: self
                .address_modes
                .map(|mode| ADDRESS_MODES[mode as usize].1),
            filterMode: FILTERS[self.filter as usize].1,
            flags: self.flags.bits(),
            maxAnisotropy: self.max_anisotropy,
            mipmapFilterMode: FILTERS[self.level_filter as usize].1,
            mipmapLevelBias: self.level_bias,
            minMipmapLevelClamp: *self.level_range.start(),
            maxMipmapLevelClamp: *self.level_range.end(),
            borderColor: self.border_color,
            ..Default::default()
        })
    }

    pub(super) fn from_raw(raw: &CUDA_TEXTURE_DESC) -> Result<Self> {
        let [x, y, z] = raw.addressMode.map(|mode| decode(&ADDRESS_MODES, mode));
        Ok(Self {
            address_modes: [x?, y?, z?],
            filter: decode(&FILTERS, raw.filterMode)?,
            level_filter: decode(&FILTERS, raw.mipmapFilterMode)?,
            flags: TextureFlags::from_bits_retain(raw.flags),
            max_anisotropy: raw.maxAnisotropy,
            level_bias: raw.mipmapLevelBias,
            level_range: raw.minMipmapLevelClamp..=raw.maxMipmapLevelClamp,
            border_color: raw.borderColor,
        })
    }
}

impl Default for Sampler {
    fn default() -> Self {
        Self::new()
    }
}

/// Our name for a value of the driver.
pub(super) fn decode<T: Copy, R: PartialEq + std::fmt::Debug>(
    table: &[(T, R)],
    raw: R,
) -> Result<T> {
    let entry = table.iter().find(|entry| entry.1 == raw);
    let unknown = || Error::unsupported(format!("the driver's value {raw:?}"));
    entry.map(|entry| entry.0).ok_or_else(unknown)
}
