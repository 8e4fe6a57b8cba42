//! Arrays: shapes, formats, levels, planes and raw handles.

use cuda_driver::Error;
use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, Format, MipmappedArray, Shape};
use cuda_driver::region::CopyBatch;
use cuda_sys::Export;
use cuda_tests::{Outcome, assert_err, assert_same, context, require_version, stream, tests};

use super::{calling, cropped, flagged, new_array, randomize};

const SHAPES: [Shape; 7] = [
    Shape::D1 { width: 33 },
    Shape::D2 {
        width: 17,
        height: 5,
    },
    Shape::D3 {
        width: 9,
        height: 5,
        depth: 4,
    },
    Shape::Layered1D {
        width: 11,
        layers: 3,
    },
    Shape::Layered2D {
        width: 6,
        height: 7,
        layers: 3,
    },
    Shape::Cubemap { width: 8 },
    Shape::LayeredCubemap { width: 4, cubes: 2 },
];

/// The descriptor as the driver gives it.
fn described(array: &Array) -> cuda_driver::Result<ArrayDescriptor> {
    // SAFETY: the array outlives the borrowed one, which queues no work.
    unsafe { Array::borrow_raw(array.as_raw(), array.context().clone()) }
        .map(|array| array.descriptor())
}

fn every_shape_holds_its_texels() -> Outcome {
    let stream = stream()?;
    for (index, shape) in SHAPES.into_iter().enumerate() {
        let export = if index < 2 {
            Export::cu_array_create
        } else {
            Export::cu_array_3d_create
        };
        let mut array = calling(export, || new_array(stream.context(), shape, Format::U16))?;
        assert_eq!(described(&array)?, ArrayDescriptor::new(shape, Format::U16));
        let (texels, whole) = (
            randomize::<u16>(&stream, &mut array, 1)?,
            shape.extent().to_array(),
        );
        let (offset, extent) = (whole.map(|len| len / 2), whole.map(|len| len - len / 2));
        let corner = stream.region_to_vec(array.region()?.crop(offset, extent)?)?;
        assert_same(&corner, &cropped(&texels, whole, offset, extent));
    }
    Ok(())
}

fn flags_reach_the_driver() -> Outcome {
    for flags in [ArrayFlags::SURFACE, ArrayFlags::TEXTURE_GATHER] {
        let descriptor = flagged([8, 8], Format::F32, flags);
        assert_eq!(
            described(&Array::new(&context()?, descriptor)?)?,
            descriptor
        );
    }
    Ok(())
}

fn round_trips<T: cuda_driver::Pod + std::fmt::Debug>(
    formats: &[Format],
    extent: [usize; 3],
) -> Outcome {
    let stream = stream()?;
    for &format in formats {
        let explain = |error| anyhow::anyhow!("{format:?}: {error}");
        let mut array = new_array(stream.context(), [16, 12], format).map_err(explain)?;
        assert_eq!(
            (described(&array)?.format, array.extent()),
            (format, extent.into())
        );
        let elements = randomize::<T>(&stream, &mut array, 2).map_err(explain)?;
        let (offset, part) = ([1, 1, 0], [extent[0] - 1, extent[1] - 1, 1]);
        let found = stream
            .region_to_vec(array.region()?.crop(offset, part)?)
            .map_err(explain)?;
        assert_same(&found, &cropped(&elements, extent, offset, part));
    }
    Ok(())
}

fn plain_formats_have_their_sizes() -> Outcome {
    use Format as F;
    round_trips::<u8>(&[F::U8, F::I8], [16, 12, 1])?;
    round_trips::<u16>(&[F::U8X2, F::I8X2, F::U16, F::I16, F::F16], [16, 12, 1])?;
    round_trips::<u32>(
        &[
            F::U8X4,
            F::I8X4,
            F::U16X2,
            F::I16X2,
            F::F16X2,
            F::U32,
            F::I32,
            F::F32,
        ],
        [16, 12, 1],
    )?;
    round_trips::<u64>(
        &[F::U16X4, F::I16X4, F::F16X4, F::U32X2, F::I32X2, F::F32X2],
        [16, 12, 1],
    )?;
    round_trips::<[u32; 4]>(&[F::U32X4, F::I32X4, F::F32X4], [16, 12, 1])
}

fn normalized_formats_have_their_sizes() -> Outcome {
    use Format as F;
    require_version(12, 8)?;
    round_trips::<u8>(&[F::UNORM8, F::SNORM8], [16, 12, 1])?;
    round_trips::<u16>(
        &[F::UNORM8X2, F::SNORM8X2, F::UNORM16, F::SNORM16],
        [16, 12, 1],
    )?;
    round_trips::<u64>(&[F::UNORM16X4, F::SNORM16X4], [16, 12, 1])?;
    round_trips::<u32>(
        &[
            F::UNORM8X4,
            F::SNORM8X4,
            F::UNORM16X2,
            F::SNORM16X2,
            F::UNORM10_10_10_2,
        ],
        [16, 12, 1],
    )
}

fn compressed_formats_are_copied_in_blocks() -> Outcome {
    use Format as F;
    require_version(11, 5)?;
    round_trips::<u64>(
        &[F::BC1_UNORM, F::BC1_UNORM_SRGB, F::BC4_UNORM, F::BC4_SNORM],
        [4, 3, 1],
    )?;
    let wide = [
        F::BC2_UNORM,
        F::BC2_UNORM_SRGB,
        F::BC3_UNORM,
        F::BC3_UNORM_SRGB,
        F::BC5_UNORM,
        F::BC5_SNORM,
        F::BC6H_UF16,
        F::BC6H_SF16,
        F::BC7_UNORM,
        F::BC7_UNORM_SRGB,
    ];
    round_trips::<[u32; 4]>(&wide, [4, 3, 1])
}

fn compressed_layers_and_levels_are_copied_in_blocks() -> Outcome {
    require_version(11, 5)?;
    let stream = stream()?;
    let shape = Shape::Layered2D {
        width: 16,
        height: 12,
        layers: 3,
    };
    let mut layers = new_array(stream.context(), shape, Format::BC1_UNORM)?;
    let blocks = randomize::<u64>(&stream, &mut layers, 3)?;
    let (offset, part) = ([1, 1, 1], [3, 2, 2]);
    let found = stream.region_to_vec(layers.region()?.crop(offset, part)?)?;
    assert_same(&found, &cropped(&blocks, [4, 3, 3], offset, part));

    let descriptor = ArrayDescriptor::new([16, 16], Format::BC1_UNORM);
    let mipmapped = MipmappedArray::new(stream.context(), descriptor, 5)?;
    for (index, count) in (0..).zip([16, 4, 1, 1, 1]) {
        let mut level = mipmapped.level(index)?;
        let blocks = randomize::<u64>(&stream, &mut level, index.into())?;
        assert_eq!(blocks.len(), count);
        assert_same(&stream.region_to_vec(level.region()?)?, &blocks);
    }
    Ok(())
}

fn planes_hold_luma_and_chroma() -> Outcome {
    let stream = stream()?;
    require_version(12, 8)?;
    let frame = Array::new(
        stream.context(),
        flagged([64, 32], Format::NV12, ArrayFlags::VIDEO),
    )?;
    assert_err!(frame.region::<u8>(), Error::InvalidArgument { .. });
    assert_err!(frame.plane(2), Error::InvalidArgument { .. });
    let error = assert_err!(
        new_array(stream.context(), [64, 32], Format::NV12),
        Error::InvalidArgument { .. }
    );
    assert_eq!(
        error.to_string(),
        "an array of NV12 needs ArrayFlags::VIDEO"
    );
    let (mut luma, mut chroma) = (
        calling(Export::cu_array_get_descriptor, || frame.plane(0))?,
        frame.plane(1)?,
    );
    assert_eq!(
        luma.descriptor(),
        flagged([64, 32], Format::U8, ArrayFlags::VIDEO)
    );
    assert_eq!(
        chroma.descriptor(),
        flagged([32, 16], Format::U8X2, ArrayFlags::VIDEO)
    );
    let texels = (
        randomize::<u8>(&stream, &mut luma, 3)?,
        randomize::<u16>(&stream, &mut chroma, 4)?,
    );
    assert_same(&stream.region_to_vec(frame.plane(0)?.region()?)?, &texels.0);
    drop((frame, luma));
    stream.context().synchronize()?;
    assert_same(&stream.region_to_vec(chroma.region()?)?, &texels.1);
    Ok(())
}

fn newer_video_formats_have_planes() -> Outcome {
    use Format as F;
    require_version(12, 8)?;
    for (format, rows, chroma) in [
        (F::NV16, 32, F::U8X2),
        (F::P010, 16, F::U16X2),
        (F::P016, 16, F::U16X2),
        (F::P210, 32, F::U16X2),
        (F::P216, 32, F::U16X2),
    ] {
        let plane =
            Array::new(&context()?, flagged([64, 32], format, ArrayFlags::VIDEO))?.plane(1)?;
        assert_eq!(
            plane.descriptor(),
            flagged([32, rows], chroma, ArrayFlags::VIDEO),
            "{format:?}"
        );
    }
    Ok(())
}

fn levels_halve_and_hold_their_own_texels() -> Outcome {
    let stream = stream()?;
    for shape in SHAPES {
        let count = shape.max_levels();
        let mipmap = MipmappedArray::new(
            stream.context(),
            ArrayDescriptor::new(shape, Format::U32),
            count,
        )?;
        let mut levels = (0..count)
            .map(|index| mipmap.level(index))
            .collect::<Result<Vec<_>, _>>()?;
        assert_err!(mipmap.level(count), Error::OutOfBounds { .. });
        drop(mipmap);
        let mut texels = Vec::new();
        for (index, level) in levels.iter_mut().enumerate() {
            let mut extent = shape.extent().to_array().map(|len| (len >> index).max(1));
            if !matches!(shape, Shape::D3 { .. }) {
                extent[2] = shape.extent().depth;
            }
            assert_eq!(level.extent(), extent.into(), "level {index} of {shape:?}");
            texels.push(randomize::<u32>(&stream, level, index as u64)?);
        }
        stream.context().synchronize()?;
        for (level, texels) in levels.iter().zip(&texels) {
            assert_same(&stream.region_to_vec(level.region()?)?, texels);
        }
    }
    Ok(())
}

fn two_handles_to_one_level_cannot_overlap() -> Outcome {
    let stream = stream()?;
    let mipmap = MipmappedArray::new(
        stream.context(),
        ArrayDescriptor::new([8, 8], Format::U8),
        2,
    )?;
    let (mut first, again, mut second) = (mipmap.level(0)?, mipmap.level(0)?, mipmap.level(1)?);
    let texels = randomize::<u8>(&stream, &mut first, 5)?;
    assert_err!(
        stream.copy_region(first.region_mut::<u8>()?, again.region()?),
        Error::InvalidArgument { .. }
    );
    stream.copy_region(
        second.region_mut::<u8>()?,
        again.region()?.crop([0, 0], [4, 4])?,
    )?;
    assert_same(
        &stream.region_to_vec(second.region()?)?,
        &cropped(&texels, [8, 8, 1], [0; 3], [4, 4, 1]),
    );
    Ok(())
}

fn layers_are_copied_within_one_array() -> Outcome {
    let stream = stream()?;
    for shape in [SHAPES[3], SHAPES[4], SHAPES[5]] {
        let mipmap = MipmappedArray::new(
            stream.context(),
            ArrayDescriptor::new(shape, Format::U32),
            2,
        )?;
        let (mut large, mut small) = (mipmap.level(0)?, mipmap.level(1)?);
        let (texels, whole) = (
            randomize::<u32>(&stream, &mut large, 7)?,
            shape.extent().to_array(),
        );
        let (extent, third) = ([3, small.extent().height, 1], [0, 0, 2]);
        let expected = cropped(&texels, whole, third, extent);
        stream.copy_region_within(large.region_mut::<u32>()?, [1, 0, 0], third, extent)?;
        assert_same(
            &stream.region_to_vec(large.region()?.crop([1, 0, 0], extent)?)?,
            &expected,
        );

        let src = large.region::<u32>()?.crop(third, extent)?;
        let mut dst = small.region_mut()?.crop([0, 0, 1], extent)?;
        assert_err!(
            CopyBatch::new().push_region(dst.reborrow(), src),
            Error::InvalidArgument { .. }
        );
        stream.copy_region(dst.reborrow(), src)?;
        assert_same(&stream.region_to_vec(dst.as_region())?, &expected);
    }
    Ok(())
}

fn layers_of_one_row_keep_the_slices_of_a_volume_apart() -> Outcome {
    let (stream, extent) = (stream()?, SHAPES[3].extent());
    let mut array = new_array(stream.context(), SHAPES[3], Format::U32)?;
    let texels = randomize::<u32>(&stream, &mut array, 8)?;
    let mut volume = stream.alloc_zeroed::<u32>(11 * 2 * 3)?;
    stream.copy_region(
        volume.region_mut([11, 2, 3])?.crop([0, 1], extent)?,
        array.region()?,
    )?;
    let expected: Vec<_> = texels
        .chunks(11)
        .flat_map(|row| [&[0; 11], row].concat())
        .collect();
    assert_same(&stream.to_vec(&volume)?, &expected);
    Ok(())
}

fn impossible_arrays_are_explained() -> Outcome {
    let context = context()?;
    assert_err!(
        new_array(&context, [8, 0], Format::U8),
        Error::InvalidArgument { .. }
    );
    let error = assert_err!(
        new_array(&context, [1 << 20, 2], Format::U8),
        Error::InvalidArgument { .. }
    );
    assert!(error.to_string().contains("1048576"), "{error}");
    assert_err!(
        new_array(&context, [16384; 3], Format::F32X4),
        Error::OutOfMemory { .. }
    );
    for levels in [0, 5] {
        assert_err!(
            MipmappedArray::new(&context, ArrayDescriptor::new([8, 8], Format::U8), levels),
            Error::InvalidArgument { .. }
        );
    }
    let array = new_array(&context, [8], Format::U8X4)?;
    assert_err!(
        array.region::<u16>(),
        Error::TypeMismatch {
            expected: "u16",
            found: "U8X4"
        }
    );
    assert_err!(array.plane(0), Error::InvalidArgument { .. });
    Ok(())
}

fn arrays_are_counted_and_destroyed() -> Outcome {
    let context = context()?;
    let before = context.memory_status()?.allocated;
    let array = new_array(&context, [256, 256], Format::F32)?;
    assert_eq!(context.memory_status()?.allocated - before, 256 << 10);
    drop(array);
    assert_eq!(
        calling(Export::cu_array_destroy, || context.memory_status())?.allocated,
        before
    );
    Ok(())
}

fn raw_handles_keep_their_texels() -> Outcome {
    let (stream, context) = (stream()?, context()?);
    let mut array = new_array(&context, [5, 3], Format::U32)?;
    let texels = randomize::<u32>(&stream, &mut array, 6)?;
    assert_eq!(array.with_raw(&stream, |raw| raw)?, array.as_raw());
    let raw = array.into_raw().map_err(Error::from)?;
    context.synchronize()?;
    // SAFETY: given up above.
    let array = unsafe { Array::from_raw(raw, context.clone()) }?;
    assert_same(&stream.region_to_vec(array.region()?)?, &texels);

    let descriptor = ArrayDescriptor::new([32, 8], Format::I8X2);
    let mipmap = MipmappedArray::new(&context, descriptor, 3)?;
    let (error, level) = mipmap.level(1)?.into_raw().unwrap_err().into_parts();
    assert!(matches!(error, Error::InvalidArgument { .. }), "{error}");
    let (error, mipmap) = mipmap.into_raw().unwrap_err().into_parts();
    assert!(matches!(error, Error::Busy { .. }), "{error}");
    drop(level);
    // SAFETY: given up in the same line.
    let mipmap = unsafe {
        MipmappedArray::from_raw(mipmap.into_raw().map_err(Error::from)?, context.clone())
    }?;
    assert_eq!((mipmap.descriptor(), mipmap.levels()), (descriptor, 3));
    // SAFETY: null is refused.
    let null = unsafe { Array::borrow_raw(std::ptr::null_mut(), context) };
    assert_err!(null, Error::InvalidArgument { .. });
    Ok(())
}

tests![
    every_shape_holds_its_texels,
    flags_reach_the_driver,
    plain_formats_have_their_sizes,
    normalized_formats_have_their_sizes,
    compressed_formats_are_copied_in_blocks,
    compressed_layers_and_levels_are_copied_in_blocks,
    planes_hold_luma_and_chroma,
    newer_video_formats_have_planes,
    levels_halve_and_hold_their_own_texels,
    two_handles_to_one_level_cannot_overlap,
    layers_are_copied_within_one_array,
    layers_of_one_row_keep_the_slices_of_a_volume_apart,
    impossible_arrays_are_explained,
    arrays_are_counted_and_destroyed,
    raw_handles_keep_their_texels,
];
