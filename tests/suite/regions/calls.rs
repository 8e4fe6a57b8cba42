//! Each of the driver's copies and fills is chosen where it fits, and gives the right bytes.

use cuda_driver::array::Format;
use cuda_driver::graph::{Graph, Operation};
use cuda_driver::region::{Layout, Region, RegionMut};
use cuda_driver::{Pod, Stream};
use cuda_sys::Export;
use cuda_tests::{Outcome, assert_same, context, random, stream, tests};

use super::{calling, cropped, new_array, positions, randomize};

fn pinned_copies_are_queued_on_any_stream() -> Outcome {
    for stream in [stream()?, Stream::legacy(&context()?)] {
        let data = random::<u32>(1000, 1);
        let (mut up, mut down) = (
            stream.context().alloc_pinned(1000)?,
            stream.context().alloc_pinned(1000)?,
        );
        let mut device = stream.alloc(1000)?;
        up.write()?.copy_from_slice(&data);
        calling(Export::cu_memcpy_htod_async, || {
            stream.copy(&mut device, &up)
        })?;
        calling(Export::cu_memcpy_dtoh_async, || {
            stream.copy(&mut down, &device)
        })?;
        assert_same(&down.read()?, &data);
    }
    Ok(())
}

fn linear_copies_follow_the_stream() -> Outcome {
    let ours = context()?;
    let theirs = ours.device().create_context()?;
    let forms = [
        (
            stream()?,
            [
                Export::cu_memcpy_htod_async,
                Export::cu_memcpy_dtod_async,
                Export::cu_memcpy_peer_async,
                Export::cu_memcpy_3d_peer_async,
                Export::cu_memcpy_dtoh_async,
                Export::cu_memcpy_async,
            ],
        ),
        (
            Stream::legacy(&ours),
            [
                Export::cu_memcpy_htod,
                Export::cu_memcpy_dtod,
                Export::cu_memcpy_peer,
                Export::cu_memcpy_3d_peer,
                Export::cu_memcpy_dtoh,
                Export::cu_memcpy,
            ],
        ),
    ];
    for (stream, [up, across, peer, peer_box, down, any]) in forms {
        let (data, mut back) = (random::<u8>(512, 2), vec![0; 512]);
        let (mut first, mut second) = (stream.alloc(512)?, stream.alloc(512)?);
        let mut foreign = theirs.alloc_pitched::<u8>([512])?.into_bytes();
        calling(up, || {
            stream.copy_region(first.region_mut([512])?, Region::from_slice(&data, [512])?)
        })?;
        calling(across, || stream.copy(&mut second, &first))?;
        calling(peer, || stream.copy(&mut foreign, &second))?;
        stream.fill(&mut first, 0)?;
        calling(peer, || stream.copy(&mut first, &foreign))?;
        calling(down, || {
            stream.copy_region(
                RegionMut::from_slice(&mut back, [512])?,
                first.region([512])?,
            )
        })?;
        assert_same(&back, &data);

        let (mut left, mut right) = (ours.alloc_pinned(512)?, ours.alloc_pinned(512)?);
        left.write()?.copy_from_slice(&data);
        calling(any, || stream.copy(&mut right, &left))?;
        assert_same(&right.read()?, &data);

        for extent in [[20, 5, 1], [20, 5, 3]] {
            let (mut volume, mut array) = (
                ours.alloc_pitched::<u8>(extent)?,
                new_array(&theirs, extent, Format::U8)?,
            );
            let texels = randomize::<u8>(&theirs.shared_stream()?, &mut array, 3)?;
            calling(peer_box, || {
                stream.copy_region(volume.region_mut(), array.region()?)
            })?;
            assert_same(&stream.region_to_vec(volume.region())?, &texels);
        }
    }
    Ok(())
}

fn boxes_follow_the_stream_and_the_pitch() -> Outcome {
    let forms = [
        (
            stream()?,
            [30, 7, 1],
            [Export::cu_memcpy_2d_async, Export::cu_memcpy_3d_async],
        ),
        (stream()?, [30, 7, 3], [Export::cu_memcpy_3d_async; 2]),
        (
            Stream::legacy(&context()?),
            [30, 7, 1],
            [Export::cu_memcpy_2d, Export::cu_memcpy_2d_unaligned],
        ),
        (
            Stream::legacy(&context()?),
            [30, 7, 3],
            [Export::cu_memcpy_3d; 2],
        ),
    ];
    for (stream, extent, [aligned, unaligned]) in forms {
        let data = random::<u16>(extent.iter().product(), 4);
        let mut first = calling(Export::cu_mem_alloc_pitch, || {
            stream.context().alloc_pitched(extent)
        })?;
        let (mut second, mut packed) = (
            stream.context().alloc_pitched(extent)?,
            stream.alloc(data.len())?,
        );
        calling(aligned, || {
            stream.copy_region(first.region_mut(), Region::from_slice(&data, extent)?)
        })?;
        calling(aligned, || {
            stream.copy_region(second.region_mut(), first.region())
        })?;
        calling(unaligned, || {
            stream.copy_region(packed.region_mut(extent)?, second.region())
        })?;
        assert_same(&stream.to_vec(&packed)?, &data);
    }
    Ok(())
}

fn arrays_of_one_row_have_their_own_calls_on_the_legacy_stream() -> Outcome {
    let stream = Stream::legacy(&context()?);
    let (mut first, mut second) = (
        new_array(stream.context(), [64], Format::U32)?,
        new_array(stream.context(), [64], Format::U32)?,
    );
    let (data, mut device) = (random::<u32>(10, 5), stream.alloc::<u32>(10)?);
    calling(Export::cu_memcpy_htoa, || {
        stream.copy_region(
            first.region_mut()?.crop([3], [10])?,
            Region::from_slice(&data, [10])?,
        )
    })?;
    calling(Export::cu_memcpy_atoa, || {
        stream.copy_region(
            second.region_mut::<u32>()?.crop([17], [10])?,
            first.region()?.crop([3], [10])?,
        )
    })?;
    calling(Export::cu_memcpy_atod, || {
        stream.copy_region(device.region_mut([10])?, second.region()?.crop([17], [10])?)
    })?;
    assert_same(&stream.to_vec(&device)?, &data);
    calling(Export::cu_memcpy_dtoa, || {
        stream.copy_region(first.region_mut()?.crop([50], [10])?, device.region([10])?)
    })?;
    let back = calling(Export::cu_memcpy_atoh, || {
        stream.region_to_vec::<u32>(first.region()?.crop([50], [10])?)
    })?;
    assert_same(&back, &data);
    Ok(())
}

fn an_array_copies_to_an_address_that_is_not_aligned_to_its_texels() -> Outcome {
    let stream = Stream::legacy(&context()?);
    let mut array = new_array(stream.context(), [16], Format::U32)?;
    let texels = randomize::<[u8; 4]>(&stream, &mut array, 10)?;
    let mut bytes = stream.alloc_zeroed::<u8>(65)?;
    let before = cuda_tests::calls(Export::cu_memcpy_atod);
    let mut shifted = bytes.slice_mut(1..)?;
    let mut shifted = shifted.reinterpret_mut::<[u8; 4]>()?;
    stream.copy_region(shifted.region_mut([16])?, array.region()?)?;
    assert_eq!(cuda_tests::calls(Export::cu_memcpy_atod), before);
    assert_same(&stream.to_vec(&shifted)?, &texels);
    Ok(())
}

fn arrays_of_one_row_are_queued_to_and_from_pinned_memory() -> Outcome {
    let stream = stream()?;
    let mut array = new_array(stream.context(), [64], Format::U16X2)?;
    let (data, mut pinned) = (
        random::<u32>(10, 6),
        stream.context().alloc_pinned::<u32>(10)?,
    );
    pinned.write()?.copy_from_slice(&data);
    calling(Export::cu_memcpy_htoa_async, || {
        stream.copy_region(array.region_mut()?.crop([5], [10])?, pinned.region([10])?)
    })?;
    calling(Export::cu_memcpy_atoh_async, || {
        stream.copy_region(pinned.region_mut([4])?, array.region()?.crop([11], [4])?)
    })?;
    assert_same(&pinned.read()?[..4], &data[6..]);
    Ok(())
}

fn memsets<T: Pod + std::fmt::Debug>(
    value: T,
    queued: [Export; 2],
    legacy: [Export; 2],
) -> Outcome {
    for (stream, [linear, rows]) in [(stream()?, queued), (Stream::legacy(&context()?), legacy)] {
        let mut expected = random::<T>(60, 7);
        let mut buffer = stream.alloc_from_host(&expected)?;
        calling(linear, || stream.fill(&mut buffer.slice_mut(1..8)?, value))?;
        calling(rows, || {
            stream.fill_region(buffer.region_mut([10, 6])?.crop([3, 2], [5, 3])?, value)
        })?;
        expected[1..8].fill(value);
        positions([5, 3, 1]).for_each(|[x, y, _]| expected[(2 + y) * 10 + 3 + x] = value);
        assert_same(&stream.to_vec(&buffer)?, &expected);
    }
    Ok(())
}

fn fills_of_8_bits() -> Outcome {
    memsets(
        0x5Cu8,
        [Export::cu_memset_d8_async, Export::cu_memset_d2d8_async],
        [Export::cu_memset_d8, Export::cu_memset_d2d8],
    )
}

fn fills_of_16_bits() -> Outcome {
    memsets(
        0x1234u16,
        [Export::cu_memset_d16_async, Export::cu_memset_d2d16_async],
        [Export::cu_memset_d16, Export::cu_memset_d2d16],
    )
}

fn fills_of_32_bits() -> Outcome {
    memsets(
        0x1234_5678u32,
        [Export::cu_memset_d32_async, Export::cu_memset_d2d32_async],
        [Export::cu_memset_d32, Export::cu_memset_d2d32],
    )
}

fn large_frames_go_through_the_transfer_threads() -> Outcome {
    let (stream, whole, offset, extent) = (stream()?, [1300, 610, 4], [7, 3, 1], [1201, 600, 3]);
    let host = random::<u32>(whole.iter().product(), 8);
    let expected = cropped(&host, whole, offset, extent);
    let (mut volume, mut array) = (
        stream.context().alloc_pitched(extent)?,
        new_array(stream.context(), extent, Format::U32)?,
    );
    let before = cuda_tests::calls(Export::cu_memcpy_htod_async);
    stream.copy_region(
        volume.region_mut(),
        Region::from_slice(&host, whole)?.crop(offset, extent)?,
    )?;
    let calls = cuda_tests::calls(Export::cu_memcpy_htod_async) - before;
    assert!(
        calls > 1 || cuda_driver::transfer_threads() == 1,
        "the copy was not cut into chunks"
    );
    assert_same(&stream.region_to_vec(volume.region())?, &expected);

    stream.copy_region(array.region_mut()?, Region::from_slice(&expected, extent)?)?;
    let mut back = host.clone();
    stream.fill_region(
        RegionMut::from_slice(&mut back, whole)?.crop(offset, extent)?,
        0,
    )?;
    assert_ne!(back, host);
    stream.copy_region(
        RegionMut::from_slice(&mut back, whole)?.crop(offset, extent)?,
        array.region()?,
    )?;
    assert_same(&back, &host);
    Ok(())
}

fn a_fill_larger_than_its_temporary_reaches_every_row() -> Outcome {
    let (stream, value) = (stream()?, [1u32, 2, 3, 4]);
    let mut array = new_array(stream.context(), [2048, 520, 2], Format::U32X4)?;
    stream.fill_region(array.region_mut()?, value)?;
    let last_column = array
        .region::<[u32; 4]>()?
        .crop([2047, 0, 0], [1, 520, 2])?;
    assert_same(&stream.region_to_vec(last_column)?, &[value; 1040]);
    Ok(())
}

fn pitches_beyond_the_drivers_limit_work() -> Outcome {
    cuda_tests::require_gpu("takes 2 GiB")?;
    let (stream, pitch) = (stream()?, (1 << 31) + 8);
    let layout = Layout::new([8, 2]).with_pitch(pitch);
    let (mut buffer, data) = (stream.alloc::<u8>(pitch + 8)?, random::<u8>(16, 9));
    stream.copy_region(
        buffer.region_mut(layout)?,
        Region::from_slice(&data, [8, 2])?,
    )?;
    assert_same(&stream.to_vec(&buffer.slice(pitch..)?)?, &data[8..]);
    stream.fill_region(buffer.region_mut(layout)?, 7)?;
    assert_same(&stream.region_to_vec(buffer.region(layout)?)?, &[7; 16]);

    let (packed, mut graph) = (
        stream.alloc_from_host(&data)?,
        Graph::new(stream.context())?,
    );
    let copy = Operation::copy_region(buffer.region_mut(layout)?, packed.region([8, 2])?);
    graph.add(&[], copy)?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_same(&stream.region_to_vec(buffer.region(layout)?)?, &data);
    drop((graph, buffer));
    Ok(stream.context().trim()?)
}

tests![
    pinned_copies_are_queued_on_any_stream,
    linear_copies_follow_the_stream,
    boxes_follow_the_stream_and_the_pitch,
    arrays_of_one_row_have_their_own_calls_on_the_legacy_stream,
    arrays_of_one_row_are_queued_to_and_from_pinned_memory,
    an_array_copies_to_an_address_that_is_not_aligned_to_its_texels,
    fills_of_8_bits,
    fills_of_16_bits,
    fills_of_32_bits,
    large_frames_go_through_the_transfer_threads,
    a_fill_larger_than_its_temporary_reaches_every_row,
    pitches_beyond_the_drivers_limit_work,
];
