//! Textures and surfaces, as kernels see them.

mod kernels;

use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, Format, MipmappedArray, Shape};
use cuda_driver::region::{Layout, Region};
use cuda_driver::texture::{
    AddressMode, Filter, Resource, Sampler, Surface, Texture, TextureFlags, TextureSource,
    TextureView,
};
use cuda_driver::{Argument, Error};
use cuda_tests::{Outcome, assert_err, assert_same, context, random, require_gpu, stream, tests};

use super::{flagged, new_array, randomize};
pub(super) use kernels::Texels;

pub(super) const INTEGERS: Sampler = Sampler::new().with_flags(TextureFlags::READ_AS_INTEGER);
const NORMALIZED: Sampler = Sampler::new().with_flags(TextureFlags::NORMALIZED_COORDINATES);

fn kernels_read_arrays_of_each_shape() -> Outcome {
    let stream = stream()?;
    let kernels = Texels::load(&stream)?;
    for (how, shape) in [
        ("1d", Shape::D1 { width: 19 }),
        (
            "2d",
            Shape::D2 {
                width: 7,
                height: 5,
            },
        ),
        (
            "3d",
            Shape::D3 {
                width: 5,
                height: 4,
                depth: 3,
            },
        ),
        (
            "layered",
            Shape::Layered2D {
                width: 5,
                height: 4,
                layers: 3,
            },
        ),
    ] {
        let mut array = new_array(stream.context(), shape, Format::U32)?;
        let texture = Texture::new(&array, &INTEGERS)?;
        let texels = randomize::<u32>(&stream, &mut array, 1)?;
        assert_same(
            &stream.to_vec(&kernels.read(&stream, how, &texture, shape.extent().to_array())?)?,
            &texels,
        );
        assert_eq!(
            texture.resource()?,
            Resource::Array {
                descriptor: array.descriptor()
            }
        );
    }
    Ok(())
}

fn kernels_fetch_from_a_buffer() -> Outcome {
    let (stream, data) = (stream()?, random::<u32>(300, 2));
    let buffer = stream.alloc_from_host(&data)?;
    let texture = Texture::new(
        TextureSource::buffer(&buffer.slice(128..)?, Format::U32)?,
        &INTEGERS,
    )?;
    assert_same(
        &stream.to_vec(&Texels::load(&stream)?.read(&stream, "fetch", &texture, [172, 1, 1])?)?,
        &data[128..],
    );
    assert_eq!(
        texture.resource()?,
        Resource::Buffer {
            address: buffer.as_raw() + 512,
            format: Format::U32,
            bytes: 172 * 4
        }
    );
    Ok(())
}

fn kernels_sample_pitched_memory() -> Outcome {
    let (stream, data) = (stream()?, random::<u32>(9 * 6, 3));
    let mut image = stream.context().alloc_pitched([9, 6])?;
    stream.copy_region(image.region_mut(), Region::from_slice(&data, [9, 6])?)?;
    let texture = Texture::new(
        TextureSource::pitched(image.region(), Format::U32)?,
        &INTEGERS,
    )?;
    assert_same(
        &stream.to_vec(&Texels::load(&stream)?.read(&stream, "2d", &texture, [9, 6, 1])?)?,
        &data,
    );
    assert_eq!(
        texture.resource()?,
        Resource::Pitched {
            address: image.as_raw(),
            format: Format::U32,
            layout: image.layout()
        }
    );
    Ok(())
}

fn kernels_pick_levels() -> Outcome {
    let stream = stream()?;
    let (kernels, descriptor) = (
        Texels::load(&stream)?,
        ArrayDescriptor::new([16, 8], Format::U32),
    );
    let mipmap = MipmappedArray::new(stream.context(), descriptor, 3)?;
    let (all, view) = (
        Texture::new(&mipmap, &NORMALIZED)?,
        TextureView::new(Format::U32).with_levels(1..3),
    );
    let tail = Texture::new(TextureSource::from(&mipmap).with_view(&view)?, &NORMALIZED)?;
    for level in 0..3 {
        let (texels, extent) = (
            randomize::<u32>(&stream, &mut mipmap.level(level)?, level.into())?,
            [16 >> level, 8 >> level, 1],
        );
        assert_same(&kernels.read_level(&stream, &all, level, extent)?, &texels);
        if level > 0 {
            assert_same(
                &kernels.read_level(&stream, &tail, level - 1, extent)?,
                &texels,
            );
        }
    }
    assert_eq!((all.view()?, tail.view()?), (None, Some(view)));
    assert_eq!(
        all.resource()?,
        Resource::MipmappedArray {
            descriptor,
            levels: 3
        }
    );
    Ok(())
}

fn a_view_changes_the_format_and_the_first_layer() -> Outcome {
    let stream = stream()?;
    let mut array = new_array(
        stream.context(),
        Shape::Layered2D {
            width: 4,
            height: 3,
            layers: 5,
        },
        Format::U8X4,
    )?;
    let (texels, view) = (
        randomize::<u32>(&stream, &mut array, 4)?,
        TextureView::new(Format::U32).with_layers(2..4),
    );
    let texture = Texture::new(TextureSource::from(&array).with_view(&view)?, &INTEGERS)?;
    assert_same(
        &stream.to_vec(&Texels::load(&stream)?.read(&stream, "layered", &texture, [4, 3, 2])?)?,
        &texels[24..48],
    );
    Ok(())
}

fn the_driver_gives_the_sampler_back() -> Outcome {
    let mipmap = MipmappedArray::new(&context()?, ArrayDescriptor::new([8, 8, 8], Format::F32), 3)?;
    let mut sampler = NORMALIZED.with_filter(Filter::Linear);
    sampler.address_modes = [AddressMode::Wrap, AddressMode::Border, AddressMode::Mirror];
    (sampler.level_filter, sampler.max_anisotropy) = (Filter::Linear, 4);
    (sampler.level_bias, sampler.level_range) = (0.5, 1.0..=2.0);
    sampler.border_color = [0.25, 0.5, 0.75, 1.0];
    assert_eq!(Texture::new(&mipmap, &sampler)?.sampler()?, sampler);
    Ok(())
}

fn filters_and_address_modes_apply() -> Outcome {
    require_gpu("the emulator does not sample")?;
    let stream = stream()?;
    let (kernels, mut array) = (
        Texels::load(&stream)?,
        new_array(stream.context(), [4, 1], Format::F32)?,
    );
    stream.copy_region(
        array.region_mut()?,
        Region::from_slice(&[10f32, 20.0, 30.0, 40.0], [4, 1])?,
    )?;
    let sample = |sampler: Sampler, xs: [f32; 2]| {
        kernels.sample(
            &stream,
            &Texture::new(&array, &sampler)?,
            &xs.map(|x| [x, 0.5]),
        )
    };
    assert_eq!(sample(Sampler::new(), [1.9, 7.0])?, [20.0, 40.0]);
    assert_eq!(
        sample(Sampler::new().with_filter(Filter::Linear), [1.0, 2.75])?,
        [15.0, 32.5]
    );
    assert_eq!(
        sample(NORMALIZED.with_address_mode(AddressMode::Wrap), [1.1, 1.3])?,
        [10.0, 20.0]
    );
    assert_eq!(
        sample(
            NORMALIZED.with_address_mode(AddressMode::Mirror),
            [1.1, 1.3]
        )?,
        [40.0, 30.0]
    );
    let mut bordered = Sampler::new().with_address_mode(AddressMode::Border);
    bordered.border_color = [-1.0; 4];
    assert_eq!(sample(bordered, [0.5, 7.0])?, [10.0, -1.0]);
    Ok(())
}

fn bytes_and_compressed_blocks_read_as_fractions() -> Outcome {
    require_gpu("the emulator does not sample")?;
    let stream = stream()?;
    let (kernels, mut bytes) = (
        Texels::load(&stream)?,
        new_array(stream.context(), [2, 1], Format::U8)?,
    );
    stream.copy_region(
        bytes.region_mut()?,
        Region::from_slice(&[0u8, 255], [2, 1])?,
    )?;
    assert_eq!(
        kernels.sample(
            &stream,
            &Texture::new(&bytes, &Sampler::new())?,
            &[[0.5, 0.5], [1.5, 0.5]]
        )?,
        [0.0, 1.0]
    );

    // A block of BC4 whose indices are all 0 has the value of its first byte everywhere.
    let (blocks, centres) = (
        [0u64, 255, 255, 0],
        [[2.0, 2.0], [6.0, 2.0], [2.0, 6.0], [6.0, 6.0]],
    );
    let (mut compressed, mut words) = (
        new_array(stream.context(), [8, 8], Format::BC4_UNORM)?,
        new_array(stream.context(), [2, 2], Format::U32X2)?,
    );
    stream.copy_region(
        compressed.region_mut()?,
        Region::from_slice(&blocks, [2, 2])?,
    )?;
    stream.copy_region(words.region_mut()?, Region::from_slice(&blocks, [2, 2])?)?;
    for source in [
        (&compressed).into(),
        TextureSource::from(&words).with_view(&TextureView::new(Format::BC4_UNORM))?,
    ] {
        assert_eq!(
            kernels.sample(&stream, &Texture::new(source, &Sampler::new())?, &centres)?,
            [0.0, 1.0, 1.0, 0.0]
        );
    }
    Ok(())
}

fn kernels_write_through_a_surface() -> Outcome {
    let stream = stream()?;
    let mut array = Array::new(
        stream.context(),
        flagged([7, 5], Format::U32, ArrayFlags::SURFACE),
    )?;
    let (texels, mut surface) = (
        randomize::<u32>(&stream, &mut array, 5)?,
        Surface::new(&mut array)?,
    );
    Texels::load(&stream)?.add_position(&stream, &mut surface, [7, 5, 1])?;
    let expected: Vec<_> = (0..)
        .zip(texels)
        .map(|(index, texel)| texel.wrapping_add(index))
        .collect();
    assert_same(&stream.region_to_vec(array.region()?)?, &expected);
    assert_eq!(
        surface.resource()?,
        Resource::Array {
            descriptor: array.descriptor()
        }
    );
    Ok(())
}

fn handles_passed_by_value_are_ordered_when_declared() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let mut array = Array::new(
        first.context(),
        flagged([4, 2], Format::U32, ArrayFlags::SURFACE),
    )?;
    let (texture, mut surface) = (Texture::new(&array, &INTEGERS)?, Surface::new(&mut array)?);
    let (module, grid, mut out) = (
        Texels::load(&first)?.0,
        kernels::grid([4, 2, 1]),
        first.alloc::<u32>(8)?,
    );
    first.fill_region(array.region_mut()?, 100u32)?;
    // SAFETY: each block uses its own texel and element.
    unsafe {
        second.launch(
            &module.function("texels_add_position")?,
            grid,
            (surface.as_raw(), Argument::writes_surface(&mut surface)),
        )?;
        first.launch(
            &module.function("texels_2d")?,
            grid,
            (
                &mut out,
                texture.as_raw(),
                Argument::reads_texture(&texture),
            ),
        )?;
    }
    drop((array, texture, surface));
    assert_eq!(
        first.to_vec(&out)?,
        [100, 101, 102, 103, 104, 105, 106, 107]
    );
    Ok(())
}

fn unsuitable_memory_and_samplers_are_refused() -> Outcome {
    let stream = stream()?;
    let (buffer, mut array) = (
        stream.alloc::<u32>(512)?,
        new_array(stream.context(), [8, 8], Format::U8)?,
    );
    assert_err!(
        TextureSource::buffer(&buffer, Format::U8),
        Error::TypeMismatch { .. }
    );
    assert_err!(
        TextureSource::buffer(&buffer.slice(1..)?, Format::U32),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        TextureSource::buffer(&buffer.slice(..0)?, Format::U32),
        Error::InvalidArgument { .. }
    );
    for region in [
        buffer.region(Layout::new([4, 4]).with_pitch(20))?,
        buffer.region([8, 2, 2])?,
        Region::from_slice(&[0; 16], [8, 2])?,
    ] {
        assert_err!(
            TextureSource::pitched(region, Format::U32),
            Error::InvalidArgument { .. }
        );
    }
    assert_err!(
        TextureSource::buffer(&buffer, Format::U32)?.with_view(&TextureView::new(Format::F32)),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        TextureSource::from(&array).with_view(&TextureView::new(Format::F32)),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        TextureSource::from(&array).with_view(&TextureView::new(Format::I8).with_levels(0..2)),
        Error::OutOfBounds { .. }
    );
    assert_err!(
        Texture::new(&array, &Sampler::new().with_address_mode(AddressMode::Wrap)),
        Error::InvalidArgument { .. }
    );
    assert_err!(Surface::new(&mut array), Error::InvalidArgument { .. });
    let mipmap = MipmappedArray::new(stream.context(), array.descriptor(), 2)?;
    assert_err!(
        Texture::new(&mipmap, &Sampler::new()),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        Texture::new(&array, &INTEGERS.with_filter(Filter::Linear)),
        Error::InvalidArgument { .. }
    );
    Ok(())
}

tests![
    kernels_read_arrays_of_each_shape,
    kernels_fetch_from_a_buffer,
    kernels_sample_pitched_memory,
    kernels_pick_levels,
    a_view_changes_the_format_and_the_first_layer,
    the_driver_gives_the_sampler_back,
    filters_and_address_modes_apply,
    bytes_and_compressed_blocks_read_as_fractions,
    kernels_write_through_a_surface,
    handles_passed_by_value_are_ordered_when_declared,
    unsuitable_memory_and_samplers_are_refused,
];
