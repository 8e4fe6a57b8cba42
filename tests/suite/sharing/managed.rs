//! Managed memory.

use std::time::Duration;

use cuda_driver::graph::{Graph, Operation};
use cuda_driver::managed::{Advice, Attachment, Location, RangeInfo};
use cuda_driver::{AllocOptions, Error, MemoryKind, Stream, Version, attribute};
use cuda_sys::{CUdevice_attribute, Export};
use cuda_tests::kernels::Kernels;
use cuda_tests::{
    Outcome, assert_err, assert_same, calls, context, emulator, random, require_version, stream,
    tests,
};

use super::{MIB, assert_invalid, require};

fn require_concurrent() -> Outcome {
    require(
        attribute::CONCURRENT_MANAGED_ACCESS,
        "concurrent managed access",
    )
}

fn end_concurrent_access() {
    emulator().set_attribute(
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        0,
    );
}

fn host_and_kernels_see_each_others_writes() -> Outcome {
    let stream = stream()?;
    let kernels = Kernels::load(stream.context())?;
    let mut values = stream.alloc_with::<u32>(1000, &AllocOptions::managed())?;
    assert_eq!(values.kind(), MemoryKind::Managed);
    values
        .write()?
        .iter_mut()
        .zip(0..)
        .for_each(|(value, index)| *value += index);
    kernels.spin(&stream, Duration::from_millis(5))?;
    kernels.increment(&stream, &mut values)?;
    assert_same(&values.read()?, &(1..=1000).collect::<Vec<_>>());
    Ok(())
}

fn it_starts_zeroed_even_where_memory_was_used() -> Outcome {
    let context = context()?;
    for _ in 0..3 {
        let mut bytes = context.alloc_managed::<u8>(5000)?;
        assert_same(&bytes.read()?, &[0; 5000]);
        bytes.write()?.fill(0xff);
    }
    Ok(())
}

fn it_copies_to_and_from_every_kind() -> Outcome {
    let (stream, data) = (stream()?, random::<u32>(MIB, 1));
    let mut first = stream.context().alloc_managed(MIB)?;
    let mut second = stream.context().alloc_managed(MIB)?;
    let (mut device, mut pinned) = (stream.alloc(MIB)?, stream.context().alloc_pinned(MIB)?);
    stream.copy_from_host(&mut first, &data)?;
    stream.copy(&mut device, &first)?;
    stream.copy(&mut second, &device)?;
    stream.copy(&mut pinned, &second)?;
    assert_same(&pinned.read()?, &data);
    assert_same(&stream.to_vec(&second)?, &data);
    Ok(())
}

fn a_guard_keeps_conflicting_work_away() -> Outcome {
    let stream = stream()?;
    let mut values = stream.context().alloc_managed::<u8>(64)?;
    let (left, mut right) = values.split_at_mut(32)?;
    let guard = left.read()?;
    assert_err!(stream.fill(&mut right, 1), Error::Busy { .. });
    drop(guard);
    stream.fill(&mut right, 1)?;
    assert_eq!(values.read()?[31..33], [0, 1]);
    Ok(())
}

fn advice_is_read_back_and_undone() -> Outcome {
    require_concurrent()?;
    let context = context()?;
    let (gpu, values) = (
        Location::Device(context.device()),
        context.alloc_managed::<u8>(4 * MIB)?,
    );
    assert_eq!(values.range_info()?, RangeInfo::default());

    values.advise(Advice::ReadMostly)?;
    values.advise(Advice::PreferredLocation(Location::Host))?;
    values.advise(Advice::AccessedBy(gpu))?;
    let info = values.range_info()?;
    assert_eq!(
        (info.read_mostly, info.preferred_location, info.accessed_by),
        (true, Some(Location::Host), vec![gpu])
    );

    values.advise(Advice::NotReadMostly)?;
    values.advise(Advice::NoPreferredLocation)?;
    values.advise(Advice::NotAccessedBy(gpu))?;
    assert_eq!(values.range_info()?, RangeInfo::default());
    Ok(())
}

fn advice_covers_only_its_range() -> Outcome {
    require_concurrent()?;
    let context = context()?;
    let (gpu, values) = (
        Location::Device(context.device()),
        context.alloc_managed::<u32>(MIB)?,
    );
    values
        .slice(MIB / 2..)?
        .advise(Advice::PreferredLocation(gpu))?;
    assert_eq!(
        values.slice(MIB / 2..)?.range_info()?.preferred_location,
        Some(gpu)
    );
    assert_eq!(
        values.slice(..MIB / 2)?.range_info()?.preferred_location,
        None
    );
    assert_eq!(values.range_info()?.preferred_location, None);
    Ok(())
}

fn prefetching_moves_it_and_keeps_its_contents() -> Outcome {
    require_concurrent()?;
    let (stream, data) = (stream()?, random::<u8>(2 * MIB, 2));
    let mut values = stream.context().alloc_managed(data.len())?;
    values.write()?.copy_from_slice(&data);
    for to in [Location::Device(stream.device()), Location::Host] {
        stream.prefetch(&values, to)?;
        stream.synchronize()?;
        assert_eq!(values.range_info()?.last_prefetch, Some(to));
    }
    assert_same(&values.read()?, &data);
    Ok(())
}

fn advice_names_a_numa_node() -> Outcome {
    require_version(12, 2).and_then(|()| require_concurrent())?;
    let values = context()?.alloc_managed::<u8>(2 * MIB)?;
    values.advise(Advice::PreferredLocation(Location::HostNode(0)))?;
    // Not every driver reports the node, but each checks it.
    let preferred = values.range_info()?.preferred_location;
    assert!(
        matches!(preferred, None | Some(Location::HostNode(0))),
        "{preferred:?}"
    );
    let absent = Advice::PreferredLocation(Location::HostNode(1000));
    assert_err!(values.advise(absent), Error::Driver { .. });
    assert_invalid(
        values.advise(Advice::AccessedBy(Location::HostNode(0))),
        "NUMA node",
    );
    assert_invalid(
        values.advise(Advice::PreferredLocation(Location::HostNode(u32::MAX))),
        "NUMA node",
    );
    Ok(())
}

fn a_prefetch_names_a_numa_node() -> Outcome {
    require_version(12, 2).and_then(|()| require_concurrent())?;
    let stream = stream()?;
    let values = stream.context().alloc_managed::<u8>(2 * MIB)?;
    stream.prefetch(&values, Location::HostNode(0))?;
    assert_eq!(
        values.range_info()?.last_prefetch,
        Some(Location::HostNode(0))
    );
    stream.prefetch(&values, stream.device())?;
    stream.prefetch(&values, Location::NearestHostNode)?;
    let nearest = values.range_info()?.last_prefetch;
    assert!(
        matches!(nearest, Some(Location::HostNode(_))),
        "{nearest:?}"
    );
    Ok(())
}

fn attach<T: cuda_driver::Pod>(
    stream: &Stream,
    buffer: &mut cuda_driver::BufferRef<T>,
    to: Attachment,
) -> cuda_driver::Result<()> {
    // SAFETY: these tests launch kernels only where the attachment allows them.
    unsafe { stream.attach(buffer, to) }
}

fn attached_memory_goes_from_a_stream_to_the_host_to_every_stream() -> Outcome {
    require_concurrent()?;
    let (first, second) = (stream()?, stream()?);
    let kernels = Kernels::load(first.context())?;
    let mut values = first.context().alloc_managed::<u32>(100)?;
    attach(&first, &mut *values.slice_mut(10..20)?, Attachment::Stream)?;
    kernels.increment(&first, &mut values)?;
    attach(&first, &mut values, Attachment::Host)?;
    values.write()?.iter_mut().for_each(|value| *value += 1);
    attach(&first, &mut values, Attachment::Global)?;
    kernels.increment(&second, &mut values)?;
    assert_same(&values.read()?, &[3; 100]);
    assert_invalid(
        attach(
            &Stream::legacy(first.context()),
            &mut values,
            Attachment::Stream,
        ),
        "legacy",
    );
    Ok(())
}

fn hints_for_other_memory_are_refused() -> Outcome {
    let stream = stream()?;
    let mut device = stream.alloc::<u8>(16)?;
    assert_invalid(device.advise(Advice::ReadMostly), "managed memory");
    assert_invalid(device.range_info(), "managed memory");
    assert_invalid(stream.prefetch(&device, Location::Host), "managed memory");
    assert_invalid(
        attach(&stream, &mut device, Attachment::Global),
        "managed memory",
    );
    Ok(())
}

fn empty_and_overflowing_sizes() -> Outcome {
    require_concurrent()?;
    let stream = stream()?;
    let mut empty = stream.context().alloc_managed::<u64>(0)?;
    empty.advise(Advice::ReadMostly)?;
    stream.prefetch(&empty, Location::Host)?;
    attach(&stream, &mut empty, Attachment::Host)?;
    assert_eq!(
        (empty.read()?.len(), empty.range_info()?),
        (0, RangeInfo::default())
    );
    assert_err!(
        stream.context().alloc_managed::<u64>(usize::MAX / 4),
        Error::SizeOverflow { .. }
    );
    Ok(())
}

fn a_capture_refuses_hints_and_goes_on() -> Outcome {
    let stream = stream()?;
    let (graph, values) = stream.capture(|stream| {
        let mut values = stream.alloc_with::<u32>(4, &AllocOptions::managed())?;
        assert_err!(
            stream.prefetch(&values, Location::Host),
            Error::Capturing { .. }
        );
        assert_err!(
            attach(stream, &mut values, Attachment::Global),
            Error::Capturing { .. }
        );
        stream.fill(&mut values, 9)?;
        Ok(values)
    })?;
    assert_eq!(*values.read()?, [0; 4]);
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(*values.read()?, [9; 4]);
    Ok(())
}

fn without_concurrent_access_a_guard_takes_the_memory_from_the_devices() -> Outcome {
    end_concurrent_access();
    let stream = stream()?;
    let (mut values, mut copy) = (stream.context().alloc_managed::<u32>(4)?, stream.alloc(4)?);
    stream.fill(&mut values, 1)?;

    let attachments = || calls(Export::cu_stream_attach_mem_async);
    let before = attachments();
    let guard = values.read()?;
    assert_eq!((&*guard, attachments()), (&[1; 4][..], before + 1));
    assert_err!(stream.copy(&mut copy, &values), Error::Busy { .. });
    drop(guard);
    assert_eq!(attachments(), before + 2);

    // The emulator faults here unless the memory went back to the devices.
    stream.fill(&mut values, 2)?;
    assert_eq!(*values.read()?, [2; 4]);
    assert_err!(
        attach(&stream, &mut values, Attachment::Stream),
        Error::Unsupported { .. }
    );
    Ok(())
}

fn a_graph_copies_it() -> Outcome {
    let stream = stream()?;
    let (context, data) = (stream.context(), stream.alloc_from_host(&[1u32, 2, 3])?);
    let (mut values, mut graph) = (context.alloc_managed(3)?, Graph::new(context)?);
    graph.add(&[], Operation::copy(&mut values, &data))?;
    stream.launch_graph(&graph.instantiate()?)?;
    assert_eq!(*values.read()?, [1, 2, 3]);
    Ok(())
}

fn without_concurrent_access_a_graph_copies_it() -> Outcome {
    end_concurrent_access();
    a_graph_copies_it()
}

fn an_old_driver_takes_hints_but_no_numa_node() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    let stream = stream()?;
    let values = stream.context().alloc_managed::<u8>(100)?;
    stream.prefetch(&values, Location::Host)?;
    assert_eq!(values.range_info()?.last_prefetch, Some(Location::Host));
    assert_err!(
        stream.prefetch(&values, Location::HostNode(0)),
        Error::DriverTooOld { needed, .. } if *needed == Version::new(12, 2)
    );
    Ok(())
}

fn a_device_without_it_says_so() -> Outcome {
    emulator().set_attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 0);
    assert_err!(context()?.alloc_managed::<u8>(1), Error::Unsupported { .. });
    Ok(())
}

tests![
    host_and_kernels_see_each_others_writes,
    it_starts_zeroed_even_where_memory_was_used,
    it_copies_to_and_from_every_kind,
    a_guard_keeps_conflicting_work_away,
    advice_is_read_back_and_undone,
    advice_covers_only_its_range,
    prefetching_moves_it_and_keeps_its_contents,
    advice_names_a_numa_node,
    a_prefetch_names_a_numa_node,
    attached_memory_goes_from_a_stream_to_the_host_to_every_stream,
    hints_for_other_memory_are_refused,
    empty_and_overflowing_sizes,
    a_capture_refuses_hints_and_goes_on,
    emulated without_concurrent_access_a_guard_takes_the_memory_from_the_devices,
    a_graph_copies_it,
    emulated without_concurrent_access_a_graph_copies_it,
    emulated an_old_driver_takes_hints_but_no_numa_node,
    emulated a_device_without_it_says_so,
];
