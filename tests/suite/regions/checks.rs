//! What is refused before the driver sees it, and the edge cases that are not.

use cuda_driver::array::Format;
use cuda_driver::region::{Layout, Region, RegionMut};
use cuda_driver::{Device, Error, Stream};
use cuda_tests::{
    Outcome, assert_err, assert_same, context, emulator, random, stream, tests, total_calls,
};

use super::{new_array, randomize};

fn a_layout_must_fit_its_memory() -> Outcome {
    let buffer = stream()?.alloc::<u32>(23)?;
    buffer.region(Layout::new([3, 3]).with_pitch(40))?;
    assert_err!(buffer.region(Layout::new([3, 3]).with_pitch(41)), Error::OutOfBounds { range, len: 23 } if *range == (0..24));
    assert_err!(
        Region::from_slice(&[0u8; 11], [2, 3, 2]),
        Error::OutOfBounds { len: 11, .. }
    );
    assert_err!(
        RegionMut::from_slice(&mut [0u8; 5], [2, 3]),
        Error::OutOfBounds { len: 5, .. }
    );
    Ok(())
}

fn rows_and_slices_of_a_layout_cannot_overlap() -> Outcome {
    let data = [0u32; 100];
    let error = assert_err!(
        Region::from_slice(&data, Layout::new([4, 2]).with_pitch(15)),
        Error::InvalidArgument { .. }
    );
    assert_eq!(
        error.to_string(),
        "a pitch of 15 bytes is less than a row of 16"
    );
    assert_err!(
        Region::from_slice(&data, Layout::new([4, 3, 2]).with_slice_rows(2)),
        Error::InvalidArgument { .. }
    );
    Ok(())
}

fn sizes_that_overflow_are_errors() -> Outcome {
    let (data, huge) = ([0u32; 4], usize::MAX / 2);
    for layout in [
        Layout::new([huge]),
        Layout::new([1, huge]),
        Layout::new([1, 1 << 32, 1 << 32]),
        Layout::new([1, 3]).with_pitch(huge),
        Layout::new([1, 1, 3]).with_slice_rows(huge),
    ] {
        assert_err!(
            Region::from_slice(&data, layout),
            Error::SizeOverflow { .. }
        );
    }
    assert_err!(
        Region::from_slice(&data, [4])?.crop([usize::MAX], [2]),
        Error::OutOfBounds { .. }
    );
    assert_err!(
        context()?.alloc_pitched::<u32>([huge, 2]),
        Error::SizeOverflow { .. }
    );
    assert_err!(
        context()?.alloc_pitched::<u8>([1 << 25, 1 << 25]),
        Error::OutOfMemory { .. }
    );
    assert_err!(
        new_array(&context()?, [huge, 2], Format::F32),
        Error::SizeOverflow { .. }
    );
    Ok(())
}

fn a_crop_must_lie_within() -> Outcome {
    let array = new_array(&context()?, [4, 5, 6], Format::U8)?;
    let region = array.region::<u8>()?;
    assert_eq!(
        region.crop([1, 2, 3], [3, 3, 3])?.extent(),
        [3, 3, 3].into()
    );
    assert_err!(
        region.crop([2, 0, 0], [3, 1, 1]),
        Error::OutOfBounds { len: 4, .. }
    );
    assert_err!(
        region.crop([0, 3, 0], [1, 3, 1]),
        Error::OutOfBounds { len: 5, .. }
    );
    assert_err!(
        region.crop([0, 0, 4], [1, 1, 3]),
        Error::OutOfBounds { len: 6, .. }
    );
    assert_err!(
        region.crop([1, 1], [2, 2])?.crop([1, 1], [2, 1]),
        Error::OutOfBounds { len: 2, .. }
    );
    Ok(())
}

fn different_extents_are_refused_without_a_call() -> Outcome {
    let stream = stream()?;
    let mut buffer = stream.alloc_zeroed::<u8>(6)?;
    let before = total_calls();
    let result = stream.copy_region(
        buffer.region_mut([2, 3])?,
        Region::from_slice(&[1; 6], [3, 2])?,
    );
    assert_eq!(total_calls(), before);
    assert_err!(result, Error::ShapeMismatch { expected, found } if **expected == [2, 3, 1] && **found == [3, 2, 1]);
    assert_eq!(stream.to_vec(&buffer)?, [0; 6]);
    Ok(())
}

fn empty_regions_work_everywhere() -> Outcome {
    let stream = stream()?;
    let mut array = new_array(stream.context(), [4, 4], Format::U32)?;
    let texels = randomize::<u32>(&stream, &mut array, 1)?;
    for extent in [[0, 3, 1], [3, 0, 1], [3, 3, 0], [0, usize::MAX, usize::MAX]] {
        let mut pitched = stream.context().alloc_pitched::<u32>(extent)?;
        stream.fill_region(pitched.region_mut(), 0x0102_0304)?;
        stream.fill_region(RegionMut::from_slice(&mut [], extent)?, 1u32)?;
        stream.copy_region(pitched.region_mut(), Region::from_slice(&[], extent)?)?;
        assert!(stream.region_to_vec(pitched.region())?.is_empty());
    }
    stream.fill_region(array.region_mut()?.crop([4, 0], [0, 4])?, 9u32)?;
    stream.copy_region_within(array.region_mut::<u32>()?, [1, 1], [1, 1], [2, 0])?;
    assert_same(&stream.region_to_vec(array.region()?)?, &texels);

    let mut units = stream.context().alloc_pitched::<()>([3, 2])?;
    stream.fill_region(units.region_mut(), ())?;
    assert_eq!(stream.region_to_vec(units.region())?.len(), 6);
    Ok(())
}

fn pitched_rows_are_aligned_and_counted() -> Outcome {
    let context = context()?;
    let before = context.memory_status()?.allocated;
    let volume = context.alloc_pitched::<[u8; 3]>([1001, 7, 3])?;
    assert!(
        volume.pitch() >= 3003 && volume.pitch().is_multiple_of(128),
        "{volume:?}"
    );
    assert_eq!(volume.as_bytes().len(), volume.pitch() * 21);
    assert_eq!(
        volume.layout().bytes::<[u8; 3]>()?,
        volume.pitch() * 20 + 3003
    );
    assert_eq!(
        context.memory_status()?.allocated - before,
        volume.pitch() * 21
    );
    drop(volume);
    assert_eq!(context.memory_status()?.allocated, before);
    Ok(())
}

fn regions_cross_devices() -> Outcome {
    emulator().set_device_count(2);
    let (near, far) = (stream()?, Stream::new(&Device::new(1)?.primary_context()?)?);
    let data = random::<u32>(60, 2);
    let source = near.alloc_from_host(&data)?;
    let mut array = new_array(far.context(), [5, 4, 3], Format::U32)?;
    near.copy_region(array.region_mut()?, source.region([5, 4, 3])?)?;
    assert_same(&far.region_to_vec(array.region()?)?, &data);

    assert_err!(
        near.region_to_vec(array.region::<u32>()?),
        Error::Unreachable {
            stream: 0,
            memory: 1
        }
    );
    assert_err!(
        near.fill_region(array.region_mut()?, 1u32),
        Error::Unreachable { .. }
    );
    assert_same(&far.region_to_vec(array.region()?)?, &data);
    Ok(())
}

fn a_size_that_only_the_padding_overflows_is_refused() -> Outcome {
    assert_err!(
        context()?.alloc_pitched::<u8>([1, (1 << 55) + 1]),
        Error::SizeOverflow { .. }
    );
    Ok(())
}

tests![
    a_layout_must_fit_its_memory,
    rows_and_slices_of_a_layout_cannot_overlap,
    sizes_that_overflow_are_errors,
    a_crop_must_lie_within,
    different_extents_are_refused_without_a_call,
    empty_regions_work_everywhere,
    pitched_rows_are_aligned_and_counted,
    emulated regions_cross_devices,
    a_size_that_only_the_padding_overflows_is_refused,
];
