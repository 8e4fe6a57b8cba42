//! Batches of copies.

use cuda_driver::array::Format;
use cuda_driver::region::{CopyBatch, Region};
use cuda_driver::{Error, Stream, Version};
use cuda_sys::Export;
use cuda_tests::{
    Outcome, assert_err, assert_same, calls, context, emulator, random, require_version, stream,
    tests,
};

use super::{cropped, new_array, randomize};

const PAGES: usize = 50;
const PAGE: usize = 24;

/// Reverses pages and cuts two boxes from an array, and gives how often each export was called.
fn gather<const N: usize>(stream: &Stream, exports: [Export; N]) -> anyhow::Result<[usize; N]> {
    let data = random::<u32>(PAGES * PAGE, 1);
    let (pages, mut reversed) = (stream.alloc_from_host(&data)?, stream.alloc(data.len())?);
    let mut array = new_array(stream.context(), [8, 8], Format::U32)?;
    let (texels, mut strip) = (
        randomize::<u32>(stream, &mut array, 2)?,
        stream.context().alloc_pitched::<u32>([6, 4])?,
    );

    let mut batch = CopyBatch::new();
    batch.prefer_overlap_with_compute(true);
    for page in 0..PAGES {
        let (to, from) = (page * PAGE, (PAGES - 1 - page) * PAGE);
        batch.push(
            &mut reversed.slice_mut(to..to + PAGE)?,
            &pages.slice(from..from + PAGE)?,
        )?;
    }
    for x in [0, 3] {
        batch.push_region(
            strip.region_mut().crop([x, 0], [3, 4])?,
            array.region()?.crop([1 + x, 2], [3, 4])?,
        )?;
    }
    batch.push(&mut reversed.slice_mut(..0)?, &pages.slice(..0)?)?;
    assert_eq!(batch.len(), PAGES + 3);
    drop((pages, array));

    let before = exports.map(calls);
    stream.copy_batch(&batch)?;
    let made = std::array::from_fn(|index| calls(exports[index]) - before[index]);
    drop(batch);
    assert_same(
        &stream.to_vec(&reversed)?,
        &data.rchunks(PAGE).collect::<Vec<_>>().concat(),
    );
    assert_same(
        &stream.region_to_vec(strip.region())?,
        &cropped(&texels, [8, 8, 1], [1, 2, 0], [6, 4, 1]),
    );
    Ok(made)
}

fn a_batch_takes_one_call_for_each_kind() -> Outcome {
    require_version(13, 0)?;
    assert_eq!(
        gather(
            &stream()?,
            [
                Export::cu_memcpy_batch_async,
                Export::cu_memcpy_3d_batch_async,
                Export::cu_memcpy_dtod_async
            ]
        )?,
        [1, 1, 0]
    );
    Ok(())
}

fn a_batch_uses_the_first_forms_of_the_calls_on_cuda_12_8() -> Outcome {
    emulator().set_driver_version(Version::new(12, 8));
    assert_eq!(
        gather(
            &stream()?,
            [
                Export::cu_memcpy_batch_async_v1,
                Export::cu_memcpy_3d_batch_async_v1
            ]
        )?,
        [1, 1]
    );
    Ok(())
}

fn a_batch_works_on_a_driver_without_batches() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    assert_eq!(gather(&stream()?, [Export::cu_memcpy_dtod_async])?, [PAGES]);
    Ok(())
}

fn a_batch_works_on_the_default_streams() -> Outcome {
    assert_eq!(
        gather(&Stream::legacy(&context()?), [Export::cu_memcpy_dtod])?,
        [PAGES]
    );
    assert_eq!(
        gather(&Stream::per_thread(&context()?), [Export::cu_memcpy_dtod])?,
        [0]
    );
    Ok(())
}

fn a_batch_can_be_submitted_again_and_changed() -> Outcome {
    let stream = stream()?;
    let (mut host, mut device) = (
        stream.context().alloc_pinned::<u8>(4)?,
        stream.alloc_zeroed::<u8>(8)?,
    );
    let mut batch = CopyBatch::new();
    stream.copy_batch(&batch)?;
    batch.push(&mut device.slice_mut(4..)?, &host)?;
    for round in 1..3 {
        host.write()?.fill(round);
        stream.copy_batch(&batch)?;
        assert_eq!(
            stream.to_vec(&device)?,
            [0, 0, 0, 0, round, round, round, round]
        );
    }
    batch.push(&mut device.slice_mut(1..5)?, &host)?;
    let error = assert_err!(stream.copy_batch(&batch), Error::InvalidArgument { .. });
    assert!(error.to_string().starts_with("copies 0 and 1 "), "{error}");
    batch.clear();
    batch.push(&mut device.slice_mut(..4)?, &host)?;
    stream.copy_batch(&batch)?;
    assert_eq!(stream.to_vec(&device)?, [2; 8]);
    Ok(())
}

fn a_batch_refuses_slices_and_different_lengths() -> Outcome {
    let stream = stream()?;
    let (mut dst, src, mut batch) = (
        stream.alloc::<u8>(4)?,
        stream.alloc::<u8>(5)?,
        CopyBatch::new(),
    );
    assert_err!(
        batch.push(&mut dst, &src),
        Error::LengthMismatch { src: 5, dst: 4 }
    );
    assert_err!(
        batch.push_region(dst.region_mut([4])?, Region::from_slice(&[0; 4], [4])?),
        Error::InvalidArgument { .. }
    );
    assert!(batch.is_empty());
    Ok(())
}

tests![
    a_batch_takes_one_call_for_each_kind,
    emulated a_batch_uses_the_first_forms_of_the_calls_on_cuda_12_8,
    emulated a_batch_works_on_a_driver_without_batches,
    a_batch_works_on_the_default_streams,
    a_batch_can_be_submitted_again_and_changed,
    a_batch_refuses_slices_and_different_lengths,
];
