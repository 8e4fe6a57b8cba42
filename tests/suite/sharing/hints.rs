//! Prefetching and discarding managed memory in batches, and hints that a machine cannot follow.

use cuda_driver::managed::{Advice, Location};
use cuda_driver::{Error, Stream, attribute};
use cuda_sys::{CUdevice_attribute, Export};
use cuda_tests::*;

use super::{MIB, assert_invalid, require};

fn prefetches_each_buffer(stream: &Stream) -> Outcome {
    require(attribute::CONCURRENT_MANAGED_ACCESS, "concurrent access")?;
    let mut first = stream.context().alloc_managed::<u8>(MIB)?;
    let second = stream.context().alloc_managed::<u8>(MIB)?;
    first.write()?.fill(5);
    for to in [Location::Device(stream.device()), Location::Host] {
        stream.prefetch_batch(&[&first, &first.slice(..0)?, &second], to)?;
        stream.synchronize()?;
        assert_eq!(first.range_info()?.last_prefetch, Some(to));
        assert_eq!(second.range_info()?.last_prefetch, Some(to));
    }
    assert_same(&first.read()?, &vec![5; MIB]);
    Ok(stream.prefetch_batch::<u8>(&[], Location::Host)?)
}

fn a_batch_is_prefetched_in_one_call_where_the_driver_has_it() -> Outcome {
    let before = calls(Export::cu_mem_prefetch_batch_async);
    prefetches_each_buffer(&stream()?)?;
    let expected = if cuda_driver::driver_version()?.major() < 13 {
        0
    } else {
        2
    };
    assert_eq!(
        calls(Export::cu_mem_prefetch_batch_async) - before,
        expected
    );
    Ok(())
}

fn a_batch_is_prefetched_on_the_legacy_stream() -> Outcome {
    prefetches_each_buffer(&Stream::legacy(&context()?))
}

fn a_discard_spares_the_neighbours_and_ends_with_a_prefetch() -> Outcome {
    require_version(13, 0)?;
    require(attribute::CONCURRENT_MANAGED_ACCESS, "concurrent access")?;
    let stream = stream()?;
    let mut values = stream.context().alloc_managed::<u8>(6 * MIB)?;
    stream.fill(&mut values, 1)?;
    let before = calls(Export::cu_mem_discard_batch_async);
    let mut middle = values.slice_mut(3..6 * MIB - 3)?;
    // SAFETY: it is prefetched before its next use. Without that, an H100 lost the fill.
    unsafe { stream.discard_batch(&mut [&mut middle]) }?;
    assert_eq!(calls(Export::cu_mem_discard_batch_async), before + 1);
    stream.prefetch(&middle, stream.device())?;
    cuda_tests::stream()?.fill(&mut middle, 2)?;
    let mut expected = vec![1; 6 * MIB];
    expected[3..6 * MIB - 3].fill(2);
    assert_same(&values.read()?, &expected);
    Ok(())
}

fn a_batch_refuses_other_memory_and_captures() -> Outcome {
    let stream = stream()?;
    let mut managed = stream.context().alloc_managed::<u8>(8)?;
    let mut device = stream.alloc::<u8>(8)?;
    assert_invalid(
        stream.prefetch_batch(&[&managed, &device], Location::Host),
        "managed",
    );
    // SAFETY: both are refused.
    unsafe {
        assert_invalid(
            stream.discard_batch(&mut [&mut managed, &mut device]),
            "managed",
        );
        let captured = stream.capture(|private| private.discard_batch(&mut [&mut managed]));
        assert_err!(captured, Error::Capturing { .. });
    }
    Ok(())
}

fn hints_do_nothing_without_concurrent_access() -> Outcome {
    let concurrent = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    emulator().set_attribute(concurrent, 0);
    let stream = stream()?;
    let mut values = stream.context().alloc_managed::<u8>(MIB)?;
    stream.prefetch(&values, stream.device())?;
    stream.prefetch_batch(&[&values, &values], Location::Host)?;
    values.advise(Advice::AccessedBy(stream.device().into()))?;
    // SAFETY: without concurrent access nothing is discarded.
    unsafe { stream.discard_batch(&mut [&mut values]) }?;
    assert_same(&values.read()?, &vec![0; MIB]);
    assert_eq!(values.range_info()?.last_prefetch, None);
    Ok(())
}

fn the_emulator_reports_a_write_that_a_gpu_may_lose_after_a_discard() -> Outcome {
    // An older driver discards nothing.
    cuda_tests::require_version(13, 0)?;
    let stream = stream()?;
    let mut values = stream.context().alloc_managed::<u8>(MIB)?;
    // SAFETY: the fill breaks the promise, which on the emulator is only reported.
    unsafe { stream.discard_batch(&mut [&mut values]) }?;
    stream.fill(&mut values, 1)?;
    stream.synchronize()?;
    let violations = emulator().take_violations();
    assert_eq!(violations.len(), 1);
    assert!(violations[0].message.contains("prefetch"));
    Ok(())
}

tests![
    a_batch_is_prefetched_in_one_call_where_the_driver_has_it,
    a_batch_is_prefetched_on_the_legacy_stream,
    a_discard_spares_the_neighbours_and_ends_with_a_prefetch,
    a_batch_refuses_other_memory_and_captures,
    emulated hints_do_nothing_without_concurrent_access,
    emulated the_emulator_reports_a_write_that_a_gpu_may_lose_after_a_discard,
];
