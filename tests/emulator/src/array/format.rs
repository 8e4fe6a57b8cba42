//! The sizes that follow from an array's descriptor.

use cuda_sys::{
    CUDA_ARRAY3D_CUBEMAP, CUDA_ARRAY3D_DEFERRED_MAPPING, CUDA_ARRAY3D_DESCRIPTOR,
    CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SPARSE, CUDA_ARRAY3D_SURFACE_LDST,
    CUDA_ARRAY3D_TEXTURE_GATHER, CUDA_ARRAY3D_VIDEO_ENCODE_DECODE, CUarray_format as Format,
};

use crate::state::{Answer, INVALID_VALUE, NOT_SUPPORTED, ensure};

pub(super) enum Packing {
    /// Elements of this many bytes, which are this many texels wide and high.
    Elements { bytes: usize, edge: usize },
    /// A plane of luma, and one of chroma that is half as wide and this many times lower.
    Planar { channel: Format, chroma_step: usize },
}

pub(super) fn packing(format: Format, channels: u32) -> Answer<Packing> {
    let (byte, half) = (
        Format::CU_AD_FORMAT_UNSIGNED_INT8,
        Format::CU_AD_FORMAT_UNSIGNED_INT16,
    );
    let texel = |channel: usize| {
        let bytes = channel * channels as usize;
        ensure(matches!(channels, 1 | 2 | 4), INVALID_VALUE)
            .map(|()| Packing::Elements { bytes, edge: 1 })
    };
    let block = |bytes| Ok(Packing::Elements { bytes, edge: 4 });
    let planar = |channel, chroma_step| {
        Ok(Packing::Planar {
            channel,
            chroma_step,
        })
    };
    // By number, because each family has consecutive ones.
    match format.0 {
        0x01 | 0x08 | 0x50 | 0xc0..=0xc2 | 0xc6..=0xc8 => texel(1),
        0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => texel(2),
        0x03 | 0x0a | 0x20 => texel(4),
        0x91 | 0x92 | 0x97 | 0x98 => block(8),
        0x93..=0x96 | 0x99..=0x9e => block(16),
        0xb0 => planar(byte, 2),
        0xa2 => planar(byte, 1),
        0x9f | 0xa1 => planar(half, 2),
        0xa3 | 0xa4 => planar(half, 1),
        _ => Err(NOT_SUPPORTED),
    }
}

pub(super) fn is_volume(descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> bool {
    descriptor.Depth != 0 && descriptor.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) == 0
}

/// The limits are an H100's.
pub(super) fn check(descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Answer {
    let (width, height, depth) = (descriptor.Width, descriptor.Height, descriptor.Depth);
    let has = |flag| descriptor.Flags & flag != 0;
    let fits = match (has(CUDA_ARRAY3D_CUBEMAP), has(CUDA_ARRAY3D_LAYERED)) {
        (true, layered) => {
            let cubes = if layered { 1..=341 } else { 1..=1 };
            width == height && width <= 32768 && depth % 6 == 0 && cubes.contains(&(depth / 6))
        }
        (false, true) => width.max(height) <= 32768 && (1..=2048).contains(&depth),
        _ if depth != 0 => height != 0 && width.max(height).max(depth) <= 16384,
        _ => width <= 131_072 && height <= 65536,
    };
    let can_gather = !has(CUDA_ARRAY3D_TEXTURE_GATHER) || height != 0 && depth == 0;
    let is_planar = matches!(
        packing(descriptor.Format, descriptor.NumChannels)?,
        Packing::Planar { .. }
    );
    let flags_agree = (!is_planar || has(CUDA_ARRAY3D_VIDEO_ENCODE_DECODE))
        && !(has(CUDA_ARRAY3D_SPARSE)
            && has(CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_DEFERRED_MAPPING));
    ensure(
        width != 0 && fits && can_gather && flags_agree,
        INVALID_VALUE,
    )
}

pub(super) fn level_of(descriptor: CUDA_ARRAY3D_DESCRIPTOR, level: u32) -> CUDA_ARRAY3D_DESCRIPTOR {
    let halved = |texels: usize| (texels >> level).max(1).min(texels);
    CUDA_ARRAY3D_DESCRIPTOR {
        Width: halved(descriptor.Width),
        Height: halved(descriptor.Height),
        Depth: if is_volume(&descriptor) {
            halved(descriptor.Depth)
        } else {
            descriptor.Depth
        },
        ..descriptor
    }
}

/// The bytes of an element, and the size of the box with its width in bytes.
pub(super) fn geometry(descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Answer<(usize, [usize; 3])> {
    let Packing::Elements { bytes, edge } = packing(descriptor.Format, descriptor.NumChannels)?
    else {
        return Err(INVALID_VALUE);
    };
    let (width, height) = (
        descriptor.Width.div_ceil(edge),
        descriptor.Height.div_ceil(edge),
    );
    Ok((
        bytes,
        [width * bytes, height.max(1), descriptor.Depth.max(1)],
    ))
}
