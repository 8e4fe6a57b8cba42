//! Address ranges and physical memory.

use std::time::Duration;

use cuda_driver::virtual_memory::{AddressRange, PhysicalMemory, PhysicalOptions, Protection};
use cuda_driver::{Error, attribute};
use cuda_sys::{CUresult, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::{
    Outcome, Stall, assert_err, assert_same, context, emulator, random, stream, tests,
};

use super::{assert_invalid, mapped, one_page, page, require};

fn a_view_spans_two_mappings() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let (stream, data) = (stream()?, random::<u32>(2000, 4));
    let (context, kernels) = (stream.context(), Kernels::load(stream.context())?);
    let page = page(context)?;
    let mut range = AddressRange::reserve(context, 3 * page - 1)?;
    assert_eq!((range.bytes(), range.granularity()), (3 * page, page));
    range.map(2 * page, one_page(context)?)?;
    range.map(page, one_page(context)?)?;
    assert_eq!(
        range
            .mappings()
            .map(|(offset, _)| offset)
            .collect::<Vec<_>>(),
        [page, 2 * page]
    );

    let mut across = range.view_mut(2 * page - 4000..2 * page + 4000)?;
    stream.copy_from_host(&mut across, &data)?;
    kernels.increment(&stream, &mut across)?;
    let expected: Vec<_> = data.iter().map(|value| value.wrapping_add(1)).collect();
    assert_same(&stream.to_vec(&across)?, &expected);
    Ok(())
}

fn unmapping_waits_and_keeps_the_contents() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let mut first = mapped(one_page(stream.context())?)?;
    let _stall = Stall::at_most(&stream, Duration::from_millis(20))?;
    stream.fill(&mut first.view_mut::<u32>(..)?, 9)?;
    let second = mapped(first.unmap(0)?)?;
    assert_eq!(
        cuda_tests::stream()?.to_vec(&second.view::<u32>(..8)?)?,
        [9; 2]
    );
    assert_invalid(first.view::<u8>(..1), "mapped");
    Ok(())
}

fn a_dropped_range_outlasts_its_work() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let (mut range, mut copy) = (mapped(one_page(stream.context())?)?, stream.alloc::<u8>(4)?);
    let stall = Stall::new(&stream)?;
    stream.fill(&mut range.view_mut::<u8>(..)?, 6)?;
    stream.copy(&mut copy, &range.view(..4)?)?;
    let address = range.as_raw();
    drop((range, stall));
    assert_eq!(stream.to_vec(&copy)?, [6; 4]);
    stream.context().synchronize()?;
    assert_eq!(stream.context().address_range(address)?, None);
    Ok(())
}

fn a_graph_keeps_its_range_mapped() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let (mut range, mut copy) = (mapped(one_page(stream.context())?)?, stream.alloc::<u8>(4)?);
    let (graph, ()) = stream.capture(|stream| {
        stream.fill(&mut range.view_mut::<u8>(..)?, 8)?;
        stream.copy(&mut copy, &range.view(..4)?)
    })?;
    assert_err!(range.unmap(0), Error::Busy { .. });
    drop(range);
    stream.context().synchronize()?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(stream.to_vec(&copy)?, [8; 4]);
    Ok(())
}

fn a_refused_mapping_hands_the_memory_back() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let context = context()?;
    let page = page(&context)?;
    let mut range = AddressRange::reserve(&context, 3 * page)?;
    range.map(page, one_page(&context)?)?;
    let mut memory = PhysicalMemory::new(&context, 2 * page, PhysicalOptions::new())?;
    let refusals = [
        (1, "granularity"),
        (0, "mapped already"),
        (page, "mapped already"),
        (2 * page, "within"),
        (page.wrapping_neg(), "within"),
    ];
    for (offset, words) in refusals {
        let error;
        (error, memory) = range.map(offset, memory).expect_err(words).into_parts();
        assert!(error.to_string().contains(words), "at {offset}: {error}");
    }
    assert_invalid(range.unmap(page + 1), "no mapping");
    range.unmap(page)?;
    range.map(page, memory)?;
    assert_eq!(
        range.memory_at(page).map(PhysicalMemory::bytes),
        Some(2 * page)
    );
    Ok(())
}

fn a_view_never_covers_a_hole() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let context = context()?;
    let page = page(&context)?;
    let mut range = AddressRange::reserve(&context, 3 * page)?;
    range.map(0, one_page(&context)?)?;
    range.map(2 * page, one_page(&context)?)?;
    assert_invalid(range.view::<u8>(..), "mapped");
    assert_invalid(range.view::<u8>(..=page), "mapped");
    assert_invalid(range.view_mut::<u8>(2 * page - 1..), "mapped");
    assert_invalid(range.view::<u32>(1..5), "aligned");
    assert_err!(
        range.view::<u8>(2 * page..=3 * page),
        Error::OutOfBounds { .. }
    );
    assert_eq!(range.view::<u32>(2 * page..)?.len(), page / 4);
    Ok(())
}

fn sizes_are_checked() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let (context, options) = (context()?, PhysicalOptions::new());
    assert_invalid(PhysicalMemory::new(&context, 1000, options), "granularity");
    assert_err!(
        PhysicalMemory::new(&context, 1 << 50, options),
        Error::OutOfMemory { .. }
    );
    assert_err!(
        AddressRange::reserve(&context, usize::MAX),
        Error::SizeOverflow { .. }
    );
    assert_invalid(AddressRange::reserve(&context, 1 << 62), "no room");
    assert_invalid(
        AddressRange::reserve_aligned(&context, 1, 3, None),
        "power of two",
    );
    assert_eq!(
        AddressRange::reserve_aligned(&context, 1, 1 << 30, None)?.as_raw() % (1 << 30),
        0
    );
    let mut empty = AddressRange::reserve(&context, 0)?;
    assert_eq!(empty.view::<u32>(..)?.len(), 0);
    assert_invalid(
        empty.map(0, PhysicalMemory::new(&context, 0, options)?),
        "0 bytes",
    );
    Ok(())
}

fn protection_is_set_and_read_back() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let (context, device) = (stream.context(), stream.device());
    let page = page(context)?;
    let mut range = AddressRange::reserve(context, 2 * page)?;
    range.map(0, one_page(context)?)?;
    stream.fill(&mut range.view_mut::<u8>(..page)?, 2)?;
    stream.synchronize()?;
    assert_eq!(
        (range.access(0, device)?, range.access(page, device)?),
        (Protection::ReadWrite, Protection::None)
    );

    // SAFETY: the write is complete, and only a read follows.
    unsafe { range.set_access(..page, device, Protection::Read) }?;
    assert_eq!(range.access(5, device)?, Protection::Read);
    assert_eq!(
        super::protection_at(context, range.as_raw())?,
        Protection::Read
    );
    assert_eq!(stream.to_vec(&range.view::<u8>(..2)?)?, [2; 2]);
    range.grant_access(device)?;
    assert_eq!(range.access(0, device)?, Protection::ReadWrite);
    Ok(())
}

fn a_retained_handle_is_the_same_memory() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let mut first = mapped(one_page(stream.context())?)?;
    // SAFETY: one stream orders the accesses through both.
    let second =
        mapped(unsafe { PhysicalMemory::retain(stream.context(), first.as_raw() + 100) }?)?;
    assert_eq!(second.bytes(), first.bytes());
    stream.fill(&mut first.view_mut::<u16>(..)?, 77)?;
    assert_eq!(stream.to_vec(&second.view::<u16>(..4)?)?, [77; 2]);
    // SAFETY: nothing is mapped there.
    assert_invalid(
        unsafe { PhysicalMemory::retain(stream.context(), 4096) },
        "no virtual memory",
    );
    Ok(())
}

fn a_raw_handle_goes_out_and_comes_back() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let stream = stream()?;
    let mut range = mapped(one_page(stream.context())?)?;
    stream.fill(&mut range.view_mut::<u8>(..)?, 4)?;
    let raw = range.unmap(0)?.into_raw()?;
    // SAFETY: it was given up above, with this size.
    range.map(0, unsafe {
        PhysicalMemory::from_raw(raw, range.bytes(), context()?)
    }?)?;
    assert_eq!(stream.to_vec(&range.view::<u8>(..2)?)?, [4; 2]);
    Ok(())
}

fn compressible_memory_holds_data() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    require(attribute::GENERIC_COMPRESSION_SUPPORTED, "compression")?;
    let (stream, options) = (stream()?, PhysicalOptions::new().compressible());
    let memory = PhysicalMemory::new(
        stream.context(),
        options.granularity(stream.context())?.recommended,
        options,
    )?;
    assert!(
        memory.options().is_compressible()
            && !one_page(stream.context())?.options().is_compressible()
    );
    let mut range = mapped(memory)?;
    stream.fill(&mut range.view_mut::<u32>(..)?, 1)?;
    assert_eq!(stream.to_vec(&range.view::<u32>(..8)?)?, [1; 2]);
    Ok(())
}

fn a_failure_to_set_access_undoes_the_mapping() -> Outcome {
    let context = context()?;
    let mut range = AddressRange::reserve(&context, 1)?;
    emulator().fail_call(
        Some(Export::cu_mem_set_access),
        0,
        CUresult::CUDA_ERROR_OUT_OF_MEMORY,
    );
    let (_, memory) = range
        .map(0, one_page(&context)?)
        .expect_err("planned")
        .into_parts();
    assert_invalid(range.view::<u8>(..1), "mapped");
    Ok(range.map(0, memory)?)
}

tests![
    a_view_spans_two_mappings,
    unmapping_waits_and_keeps_the_contents,
    a_dropped_range_outlasts_its_work,
    a_graph_keeps_its_range_mapped,
    a_refused_mapping_hands_the_memory_back,
    a_view_never_covers_a_hole,
    sizes_are_checked,
    protection_is_set_and_read_back,
    a_retained_handle_is_the_same_memory,
    a_raw_handle_goes_out_and_comes_back,
    compressible_memory_holds_data,
    emulated a_failure_to_set_access_undoes_the_mapping,
];
