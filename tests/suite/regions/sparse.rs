//! Arrays that get their memory from a pool.

use cuda_driver::array::{Array, ArrayFlags, ArrayPart, Format, MipmappedArray, Shape, TilePool};
use cuda_driver::texture::{Sampler, Texture};
use cuda_driver::{Error, Stream, attribute};
use cuda_sys::Export;
use cuda_tests::{Outcome, Stall, assert_err, assert_same, context, skip, stream, tests};

use super::{calling, flagged, new_array, randomize};

const TILE: usize = TilePool::TILE_BYTES;

/// A stream and a pool of 2 MiB, on a device that has what `flag` needs.
fn start(flag: ArrayFlags) -> anyhow::Result<(Stream, TilePool)> {
    let needed = match flag {
        ArrayFlags::SPARSE => attribute::SPARSE_CUDA_ARRAY_SUPPORTED,
        _ => attribute::DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED,
    };
    if !context()?.device().attribute(needed)? {
        skip!("the device has no arrays with {flag:?}");
    }
    Ok((stream()?, TilePool::new(&context()?, 2 << 20)?))
}

fn sparse(stream: &Stream, shape: impl Into<Shape>) -> cuda_driver::Result<Array> {
    Array::new(
        stream.context(),
        flagged(shape, Format::U32, ArrayFlags::SPARSE),
    )
}

fn used(pool: &TilePool) -> usize {
    pool.bytes() - pool.free_bytes()
}

fn only_mapped_tiles_take_memory() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let mut array = sparse(&stream, [32768, 32768])?;
    let properties = array.sparse_properties()?;
    assert_eq!(
        (properties.tile, properties.tail_bytes),
        ([128, 128].into(), 0)
    );
    let (offset, extent) = ([1280, 256], [256, 128]);
    calling(Export::cu_mem_map_array_async, || {
        stream.map_array(&mut array, ArrayPart::tiles(offset, extent), &pool)
    })?;
    stream.fill_region(array.region_mut()?.crop(offset, extent)?, 7u32)?;
    stream.map_array(&mut array, ArrayPart::tiles(offset, [384, 128]), &pool)?;
    assert_eq!(used(&pool), 3 * TILE);
    assert_same(
        &stream.region_to_vec(array.region()?.crop(offset, extent)?)?,
        &[7u32; 256 * 128],
    );
    stream.unmap_array(&mut array, ArrayPart::tiles([1152, 256], [256, 128]))?;
    assert_eq!(used(&pool), 2 * TILE);
    assert_same(
        &stream.region_to_vec(array.region()?.crop([1408, 256], [4, 4])?)?,
        &[7u32; 16],
    );
    Ok(())
}

fn unmapped_tiles_read_as_zero_and_ignore_writes() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let mut array = sparse(&stream, [256, 128])?;
    stream.map_array(&mut array, ArrayPart::tiles([0, 0], [128, 128]), &pool)?;
    stream.fill_region(array.region_mut()?, 5u32)?;
    assert_eq!(
        stream.region_to_vec(array.region::<u32>()?.crop([126, 9], [4, 1])?)?,
        [5, 5, 0, 0]
    );
    Ok(())
}

fn whole_array_holds_its_texels(shape: Shape, tiles: usize) -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let mut array = sparse(&stream, shape)?;
    let properties = array.sparse_properties()?;
    let mapped = stream.map_array(&mut array, ArrayPart::Whole, &pool);
    mapped.map_err(|error| anyhow::anyhow!("{error}, with {properties:?}"))?;
    assert_eq!(used(&pool), tiles * TILE, "{properties:?}");
    drop(pool);
    let texels = randomize::<u32>(&stream, &mut array, 1)?;
    stream.context().synchronize()?;
    assert_same(&stream.region_to_vec(array.region()?)?, &texels);
    Ok(())
}

fn tiles_on_the_edge_may_be_partial() -> Outcome {
    whole_array_holds_its_texels([300, 130].into(), 6)
}

fn layers_have_their_own_tiles() -> Outcome {
    whole_array_holds_its_texels(
        Shape::Layered2D {
            width: 256,
            height: 128,
            layers: 3,
        },
        6,
    )
}

fn volumes_have_tiles() -> Outcome {
    whole_array_holds_its_texels([64, 32, 32].into(), 4)
}

fn an_array_may_be_smaller_than_a_tile() -> Outcome {
    whole_array_holds_its_texels([20, 20].into(), 1)
}

fn levels_hold_their_texels(stream: &Stream, mipmap: &MipmappedArray) -> Outcome {
    let fill = |index| randomize::<u32>(stream, &mut mipmap.level(index)?, index.into());
    let texels = (0..mipmap.levels())
        .map(fill)
        .collect::<Result<Vec<_>, _>>()?;
    for (index, texels) in (0..).zip(texels) {
        assert_same(
            &stream.region_to_vec(mipmap.level(index)?.region()?)?,
            &texels,
        );
    }
    Ok(())
}

fn small_levels_share_a_tail() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let mut mipmap = MipmappedArray::new(
        stream.context(),
        flagged([256, 256], Format::U32, ArrayFlags::SPARSE),
        9,
    )?;
    let properties = mipmap.sparse_properties()?;
    assert_eq!(properties.first_tail_level, 2, "{properties:?}");
    stream.map_array(&mut mipmap, ArrayPart::MipTail { layer: 0 }, &pool)?;
    assert_eq!(used(&pool), properties.tail_bytes);
    stream.map_array(&mut mipmap, ArrayPart::Whole, &pool)?;
    assert_eq!(used(&pool), properties.tail_bytes + 5 * TILE);
    levels_hold_their_texels(&stream, &mipmap)?;
    stream.unmap_array(&mut mipmap, ArrayPart::Whole)?;
    assert_eq!(used(&pool), 0);
    Ok(())
}

fn layered_mipmaps_have_tails() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let shape = Shape::Layered2D {
        width: 256,
        height: 128,
        layers: 3,
    };
    let mut mipmap = MipmappedArray::new(
        stream.context(),
        flagged(shape, Format::U32, ArrayFlags::SPARSE),
        5,
    )?;
    stream.map_array(&mut mipmap, ArrayPart::Whole, &pool)?;
    levels_hold_their_texels(&stream, &mipmap)
}

fn parts_that_do_not_exist_are_refused() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let mut array = sparse(&stream, [1024, 1024])?;
    let upper_level = ArrayPart::Tiles {
        level: 1,
        offset: [0, 0].into(),
        extent: [128, 128].into(),
    };
    for part in [
        ArrayPart::tiles([1, 0], [127, 128]),
        ArrayPart::tiles([0, 0], [128, 100]),
        ArrayPart::MipTail { layer: 0 },
        upper_level,
    ] {
        assert_err!(
            stream.map_array(&mut array, part, &pool),
            Error::InvalidArgument { .. }
        );
    }
    assert_err!(
        stream.map_array(&mut array, ArrayPart::tiles([1024, 0], [128, 128]), &pool),
        Error::OutOfBounds { .. }
    );
    assert_err!(stream.map_array(&mut array, ArrayPart::Whole, &pool), Error::OutOfMemory { requested, .. } if *requested == 4 << 20);
    assert_err!(array.memory_requirements(), Error::InvalidArgument { .. });
    let mut plain = new_array(stream.context(), [128, 128], Format::U32)?;
    assert_err!(plain.sparse_properties(), Error::InvalidArgument { .. });
    assert_err!(
        stream.map_array(&mut plain, ArrayPart::Whole, &pool),
        Error::InvalidArgument { .. }
    );
    assert_eq!(used(&pool), 0);
    Ok(())
}

fn a_tile_is_reused_only_after_the_work_on_it() -> Outcome {
    let (first, pool) = start(ArrayFlags::SPARSE)?;
    let second = stream()?;
    let (mut old, mut new) = (sparse(&first, [128, 128])?, sparse(&first, [128, 128])?);
    first.map_array(&mut old, ArrayPart::Whole, &pool)?;
    let (texels, mut saved) = (
        randomize::<u32>(&first, &mut old, 2)?,
        first.alloc::<u32>(128 * 128)?,
    );
    let stall = Stall::at_most(&first, std::time::Duration::from_millis(50))?;
    first.copy_region(saved.region_mut([128, 128])?, old.region()?)?;
    first.unmap_array(&mut old, ArrayPart::Whole)?;
    second.map_array(&mut new, ArrayPart::Whole, &pool)?;
    second.fill_region(new.region_mut()?, 1u32)?;
    second.synchronize()?;
    drop(stall);
    assert_same(&first.to_vec(&saved)?, &texels);
    Ok(())
}

fn a_dropped_array_gives_its_tiles_back() -> Outcome {
    let (stream, pool) = start(ArrayFlags::SPARSE)?;
    let shape = [128, pool.bytes() / 512];
    let (mut first, mut second) = (sparse(&stream, shape)?, sparse(&stream, shape)?);
    stream.map_array(&mut first, ArrayPart::Whole, &pool)?;
    stream.synchronize()?;
    assert_err!(
        stream.map_array(&mut second, ArrayPart::Whole, &pool),
        Error::OutOfMemory { free: 0, .. }
    );
    drop(first);
    stream.synchronize()?;
    stream.map_array(&mut second, ArrayPart::Whole, &pool)?;
    drop((pool, second));
    Ok(calling(Export::cu_mem_release, || {
        stream.context().synchronize()
    })?)
}

fn a_deferred_array_is_usable_only_while_mapped() -> Outcome {
    let (stream, pool) = start(ArrayFlags::DEFERRED_MAPPING)?;
    let mut array = Array::new(
        stream.context(),
        flagged([200, 100], Format::U32, ArrayFlags::DEFERRED_MAPPING),
    )?;
    let needs = array.memory_requirements()?;
    assert!(
        needs.bytes >= 80_000 && needs.alignment.is_power_of_two(),
        "{needs:?}"
    );
    assert_err!(array.region::<u32>(), Error::InvalidArgument { .. });
    assert_err!(
        Texture::new(&array, &Sampler::new()),
        Error::InvalidArgument { .. }
    );
    assert_err!(
        stream.map_array(&mut array, ArrayPart::tiles([0, 0], [1, 1]), &pool),
        Error::InvalidArgument { .. }
    );

    stream.map_array(&mut array, ArrayPart::Whole, &pool)?;
    assert_eq!(used(&pool), needs.bytes.next_multiple_of(TILE));
    let texels = randomize::<u32>(&stream, &mut array, 3)?;
    assert_same(&stream.region_to_vec(array.region()?)?, &texels);

    let texture = Texture::new(&array, &Sampler::new())?;
    assert_err!(
        stream.unmap_array(&mut array, ArrayPart::Whole),
        Error::Busy { .. }
    );
    drop(texture);
    stream.unmap_array(&mut array, ArrayPart::Whole)?;
    assert_err!(array.region::<u32>(), Error::InvalidArgument { .. });
    assert_eq!(used(&pool), 0);
    Ok(())
}

fn deferred_mipmaps_share_a_pool() -> Outcome {
    let (stream, pool) = start(ArrayFlags::DEFERRED_MAPPING)?;
    let descriptor = flagged([128, 128], Format::U32, ArrayFlags::DEFERRED_MAPPING);
    let (mut first, mut second) = (
        MipmappedArray::new(stream.context(), descriptor, 4)?,
        Array::new(stream.context(), descriptor)?,
    );
    assert!(first.memory_requirements()?.bytes > 128 * 128 * 4);
    stream.map_array(&mut second, ArrayPart::Whole, &pool)?;
    stream.map_array(&mut first, ArrayPart::Whole, &pool)?;
    let texels = randomize::<u32>(&stream, &mut second, 99)?;
    levels_hold_their_texels(&stream, &first)?;
    assert_same(&stream.region_to_vec(second.region()?)?, &texels);
    Ok(())
}

fn a_level_of_a_deferred_array_is_usable_only_while_mapped() -> Outcome {
    let (stream, _pool) = start(ArrayFlags::DEFERRED_MAPPING)?;
    let descriptor = flagged([128, 128], Format::U32, ArrayFlags::DEFERRED_MAPPING);
    let array = MipmappedArray::new(stream.context(), descriptor, 4)?;
    let region = array
        .level(1)
        .and_then(|level| level.region::<u32>().map(drop));
    assert!(region.is_err(), "a level without memory has a region");
    Ok(())
}

tests![
    only_mapped_tiles_take_memory,
    isolated unmapped_tiles_read_as_zero_and_ignore_writes,
    tiles_on_the_edge_may_be_partial,
    layers_have_their_own_tiles,
    volumes_have_tiles,
    an_array_may_be_smaller_than_a_tile,
    small_levels_share_a_tail,
    layered_mipmaps_have_tails,
    parts_that_do_not_exist_are_refused,
    a_tile_is_reused_only_after_the_work_on_it,
    a_dropped_array_gives_its_tiles_back,
    a_deferred_array_is_usable_only_while_mapped,
    deferred_mipmaps_share_a_pool,
    a_level_of_a_deferred_array_is_usable_only_while_mapped,
];
