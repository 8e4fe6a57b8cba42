//! Regions, arrays and textures keep the rules on streams, guards, lifetimes and reset.

use std::time::Duration;

use cuda_driver::array::{Array, ArrayFlags, ArrayPart, Format, MipmappedArray, TilePool};
use cuda_driver::region::{CopyBatch, Region};
use cuda_driver::texture::{Surface, Texture, TextureSource};
use cuda_driver::{Error, Stream};
use cuda_sys::Export;
use cuda_tests::{Outcome, Stall, assert_err, assert_same, calls, context, random, stream, tests};

use super::textures::{INTEGERS, Texels};
use super::{flagged, new_array, randomize};

const BRIEFLY: Duration = Duration::from_millis(30);

fn an_array_is_ordered_between_streams() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let (data, mut array) = (
        random::<u32>(64, 1),
        new_array(first.context(), [8, 8], Format::U32)?,
    );
    let (source, mut image) = (
        first.alloc_from_host(&data)?,
        first.context().alloc_pitched::<u32>([8, 8])?,
    );
    let _stall = Stall::at_most(&first, BRIEFLY)?;
    first.copy_region(array.region_mut()?, source.region([8, 8])?)?;
    second.copy_region(image.region_mut(), array.region()?)?;
    first.fill_region(array.region_mut()?, 0u32)?;
    drop((array, source));
    assert_same(
        &Stream::legacy(first.context()).region_to_vec(image.region())?,
        &data,
    );
    Ok(())
}

fn region_copies_with_pinned_memory_do_not_wait() -> Outcome {
    for stream in [stream()?, Stream::legacy(&context()?)] {
        let (mut host, mut image) = (
            stream.context().alloc_pinned::<u16>(12)?,
            stream.context().alloc_pitched([4, 3])?,
        );
        let mut packed = stream.alloc::<u16>(12)?;
        let stall = Stall::new(&stream)?;
        stream.fill_region(image.region_mut(), 0x0102)?;
        stream.copy_region(packed.region_mut([4, 3])?, image.region())?;
        stream.copy_region(host.region_mut([4, 3])?, image.region())?;
        assert!(!stream.is_complete()?, "a call on {stream:?} waited");
        drop(stall);
        assert_eq!(*host.read()?, [0x0102; 12]);
    }
    Ok(())
}

fn a_slice_may_change_once_its_copy_returns() -> Outcome {
    let stream = stream()?;
    let (mut pinned, mut image) = (
        stream.context().alloc_pinned::<u8>(6)?,
        stream.context().alloc_pitched([3, 2])?,
    );
    let mut slice = pinned.write()?;
    slice.fill(1);
    let _stall = Stall::at_most(&stream, BRIEFLY)?;
    stream.copy_region(image.region_mut(), Region::from_slice(&slice, [3, 2])?)?;
    slice.fill(2);
    assert_eq!(stream.region_to_vec(image.region())?, [1; 6]);
    Ok(())
}

fn a_guard_keeps_region_writes_away() -> Outcome {
    let stream = stream()?;
    let (mut pinned, image) = (
        stream.context().alloc_pinned::<u8>(6)?,
        stream.context().alloc_pitched([3, 2])?,
    );
    let mut batch = CopyBatch::new();
    batch.push_region(pinned.region_mut([3, 2])?, image.region())?;
    let guard = pinned.read()?;
    assert_err!(stream.copy_batch(&batch), Error::Busy { .. });
    assert_eq!(*guard, [0; 6]);
    Ok(())
}

fn a_launch_keeps_its_texture_and_memory() -> Outcome {
    let (stream, data) = (stream()?, random::<u32>(256, 2));
    let (kernels, buffer) = (Texels::load(&stream)?, stream.alloc_from_host(&data)?);
    let texture = Texture::new(TextureSource::buffer(&buffer, Format::U32)?, &INTEGERS)?;
    drop(buffer);
    stream.alloc_zeroed::<u32>(256)?;
    kernels.read(&stream, "fetch", &texture, [1, 1, 1])?;
    stream.context().synchronize()?;

    let (stall, destroyed) = (Stall::new(&stream)?, calls(Export::cu_tex_object_destroy));
    let out = kernels.read(&stream, "fetch", &texture, [256, 1, 1])?;
    drop(texture);
    assert_eq!(calls(Export::cu_tex_object_destroy), destroyed);
    drop(stall);
    assert_same(&stream.to_vec(&out)?, &data);
    stream.synchronize()?;
    assert_eq!(calls(Export::cu_tex_object_destroy), destroyed + 1);
    Ok(())
}

fn a_texture_sees_what_a_surface_wrote_on_another_stream() -> Outcome {
    let (first, second) = (stream()?, stream()?);
    let mipmap = MipmappedArray::new(
        first.context(),
        flagged([8, 4], Format::U32, ArrayFlags::SURFACE),
        2,
    )?;
    let (kernels, mut level) = (Texels::load(&first)?, mipmap.level(1)?);
    let (mut surface, texture) = (
        Surface::new(&mut level)?,
        Texture::new(&mipmap.level(1)?, &INTEGERS)?,
    );
    first.fill_region(level.region_mut()?, 10u32)?;
    let _stall = Stall::at_most(&first, BRIEFLY)?;
    kernels.add_position(&first, &mut surface, [4, 2, 1])?;
    let out = kernels.read(&second, "2d", &texture, [4, 2, 1])?;
    assert_eq!(second.to_vec(&out)?, [10, 11, 12, 13, 14, 15, 16, 17]);
    Ok(())
}

fn a_texture_of_another_context_is_refused() -> Outcome {
    let (stream, other) = (stream()?, context()?.device().create_context()?);
    let texture = Texture::new(&new_array(&other, [2, 2], Format::U32)?, &INTEGERS)?;
    assert_err!(
        Texels::load(&stream)?.read(&stream, "2d", &texture, [2, 2, 1]),
        Error::Unreachable { .. }
    );
    Ok(())
}

fn a_graph_replays_regions_batches_and_textures_after_they_are_dropped() -> Outcome {
    let stream = stream()?;
    let (kernels, mut input) = (Texels::load(&stream)?, stream.alloc::<u32>(4)?);
    let mut array = new_array(stream.context(), [3, 2], Format::U32)?;
    let (texture, mut image) = (
        Texture::new(&array, &INTEGERS)?,
        stream.context().alloc_pitched::<u32>([2, 2])?,
    );
    let mut batch = CopyBatch::new();
    batch.push_region(image.region_mut(), input.region([2, 2])?)?;
    let (graph, out) = stream.capture(|stream| {
        assert_err!(
            stream.region_to_vec(image.region()),
            Error::Capturing { .. }
        );
        stream.copy_batch(&batch)?;
        stream.fill_region(image.region_mut().crop([1, 0], [1, 2])?, 7)?;
        stream.fill_region(array.region_mut()?, 0x0102_0304u32)?;
        stream.copy_region(array.region_mut()?.crop([1, 0], [2, 2])?, image.region())?;
        kernels.read(stream, "2d", &texture, [3, 2, 1])
    })?;
    let graph = graph.instantiate()?;
    drop((array, texture, image, batch));
    stream.context().synchronize()?;
    for round in [10, 20] {
        stream.copy_from_host(&mut input, &[round, 0, round + 1, 0])?;
        stream.launch_graph(&graph)?;
        assert_eq!(
            stream.to_vec(&out)?,
            [0x0102_0304, round, 7, 0x0102_0304, round + 1, 7]
        );
    }
    Ok(())
}

fn everything_may_be_dropped_on_another_thread() -> Outcome {
    fn drop_elsewhere(value: impl Send + Sync + 'static) {
        std::thread::spawn(move || drop(value))
            .join()
            .expect("dropping does not panic");
    }
    let stream = stream()?;
    let before = stream.context().memory_status()?.allocated;
    let mipmap = MipmappedArray::new(
        stream.context(),
        flagged([8, 4], Format::U32, ArrayFlags::SURFACE),
        2,
    )?;
    let (mut level, mut image) = (
        mipmap.level(0)?,
        stream.context().alloc_pitched::<u32>([8, 4])?,
    );
    let mut batch = CopyBatch::new();
    batch.push_region(image.region_mut(), level.region()?)?;
    stream.copy_batch(&batch)?;
    let objects = (Texture::new(&level, &INTEGERS)?, Surface::new(&mut level)?);
    drop_elsewhere((mipmap, level, image, batch, objects));
    stream.synchronize()?;
    assert_eq!(stream.context().memory_status()?.allocated, before);
    Ok(())
}

fn reset_ends_arrays_textures_and_pools() -> Outcome {
    let old = stream()?;
    let mut array = Array::new(
        old.context(),
        flagged([128, 128], Format::U32, ArrayFlags::SPARSE),
    )?;
    let (pool, mut image) = (
        TilePool::new(old.context(), 1)?,
        old.context().alloc_pitched::<u32>([8, 8])?,
    );
    old.map_array(&mut array, ArrayPart::Whole, &pool)?;
    let mut writable = Array::new(
        old.context(),
        flagged([8, 8], Format::U32, ArrayFlags::SURFACE),
    )?;
    let (texture, surface) = (
        Texture::new(&array, &INTEGERS)?,
        Surface::new(&mut writable)?,
    );
    let released = calls(Export::cu_mem_release);
    old.device().reset()?;
    assert_eq!(calls(Export::cu_mem_release), released + 1);

    let new = stream()?;
    assert_err!(
        new.region_to_vec(array.region::<u32>()?),
        Error::DeviceReset
    );
    assert_err!(new.fill_region(image.region_mut(), 1), Error::DeviceReset);
    assert_err!(
        new.unmap_array(&mut array, ArrayPart::Whole),
        Error::DeviceReset
    );
    assert_err!(texture.sampler(), Error::DeviceReset);
    assert_err!(Texture::new(&array, &INTEGERS), Error::DeviceReset);
    drop((array, writable, pool, image, texture, surface));
    assert_eq!(calls(Export::cu_mem_release), released + 1);

    let mut array = new_array(new.context(), [8, 8], Format::U32)?;
    let texels = randomize::<u32>(&new, &mut array, 3)?;
    assert_same(&new.region_to_vec(array.region()?)?, &texels);
    Ok(())
}

tests![
    an_array_is_ordered_between_streams,
    region_copies_with_pinned_memory_do_not_wait,
    a_slice_may_change_once_its_copy_returns,
    a_guard_keeps_region_writes_away,
    a_launch_keeps_its_texture_and_memory,
    a_texture_sees_what_a_surface_wrote_on_another_stream,
    a_texture_of_another_context_is_refused,
    a_graph_replays_regions_batches_and_textures_after_they_are_dropped,
    everything_may_be_dropped_on_another_thread,
    isolated reset_ends_arrays_textures_and_pools,
];
