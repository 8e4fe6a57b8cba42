//! Green contexts.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use cuda_driver::green::{GreenContext, SmSplit, SplitFlags};
use cuda_driver::sys::Export;
use cuda_driver::{
    BufferRef, Context, Device, Error, Event, Function, LaunchConfig, Module, Stream, attribute,
};
use cuda_tests::{
    Outcome, Stall, assert_err, calls, context, emulator, on_gpu, require_version, stream, tests,
};

use super::{assert_invalid, completes, is_blocked};

const MOST_SMS: usize = 1024;

/// Two groups of 16 SMs, and the rest.
fn split() -> Result<SmSplit> {
    require_version(12, 5)?;
    let sms = context()?.sms()?;
    if sms.count() <= 32 {
        cuda_tests::skip!("the device has only {} SMs", sms.count());
    }
    Ok(sms.split(2, 16)?)
}

fn green() -> Result<GreenContext> {
    Ok(GreenContext::new(&split()?.groups[..1])?)
}

fn marking_kernel() -> Result<Function> {
    if !on_gpu() {
        emulator().register_kernel("mark_sms", |launch| {
            let (seen, sms) = (launch.argument(0)?, launch.sms());
            let seen = launch.slice_mut::<u32>(seen, MOST_SMS)?;
            sms.iter().for_each(|&sm| seen[sm as usize] = 1);
            Ok(())
        });
    }
    Ok(Module::from_ptx(&context()?, include_str!("sm_ids.ptx"))?.function("mark_sms")?)
}

fn mark(stream: &Stream, kernel: &Function, seen: &mut BufferRef<u32>) -> cuda_driver::Result<()> {
    // SAFETY: the buffer has an element for every SM id.
    unsafe { stream.launch(kernel, LaunchConfig::new(2048, 256), (seen,)) }
}

/// The SMs that the marking kernel ran on. Its buffer is filled and read on an ordinary stream.
fn sms_used_by(
    run: impl FnOnce(&Function, &mut BufferRef<u32>) -> cuda_driver::Result<()>,
) -> Result<BTreeSet<usize>> {
    let ordinary = stream()?;
    let mut seen = ordinary.alloc_zeroed(MOST_SMS)?;
    run(&marking_kernel()?, &mut seen)?;
    let seen = ordinary.to_vec(&seen)?;
    Ok((0..MOST_SMS).filter(|&sm| seen[sm] != 0).collect())
}

fn sms_of(stream: &Stream) -> Result<BTreeSet<usize>> {
    sms_used_by(|kernel, seen| mark(stream, kernel, seen))
}

fn kernels_stay_on_their_part() -> Outcome {
    let SmSplit {
        groups, remainder, ..
    } = split()?;
    let mut all = BTreeSet::new();
    for set in groups.into_iter().chain(remainder) {
        let green = GreenContext::new(std::slice::from_ref(&set))?;
        assert_eq!(green.sms()?.count(), set.count());
        let used = sms_of(&green.new_stream()?)?;
        assert_eq!(used.len(), set.count() as usize, "{used:?}");
        assert!(used.is_disjoint(&all), "{used:?} meets {all:?}");
        all.extend(used);
    }
    assert_eq!(all, sms_of(&stream()?)?);
    let total = Device::new(0)?.attribute(attribute::MULTIPROCESSOR_COUNT)?;
    assert_eq!(all.len(), total as usize);
    Ok(())
}

fn parts_combine_and_split_again() -> Outcome {
    let outer = GreenContext::new(&split()?.groups)?;
    let outer_sms = sms_of(&outer.new_stream()?)?;
    assert_eq!(outer_sms.len(), 32);
    let inner = GreenContext::new(&outer.sms()?.split(1, 8)?.groups)?;
    drop(outer);
    context()?.synchronize()?;
    let inner_sms = sms_of(&inner.new_stream()?)?;
    assert_eq!(inner_sms.len(), 8);
    assert!(
        inner_sms.is_subset(&outer_sms),
        "{inner_sms:?} in {outer_sms:?}"
    );
    Ok(())
}

fn forks_stay_on_the_part() -> Outcome {
    let stream = green()?.new_stream_with_priority(-1)?;
    assert_eq!(stream.priority()?, -1);
    assert_eq!(sms_of(&stream.fork()?)?, sms_of(&stream)?);
    Ok(())
}

fn a_captured_graph_stays_on_the_part_and_keeps_it() -> Outcome {
    cuda_tests::require_gpu("an emulated graph has no SMs of its own")?;
    let stream = green()?.new_stream()?;
    let expected = sms_of(&stream)?;
    let used = sms_used_by(|kernel, seen| {
        let (graph, ()) = stream.capture(|captured| mark(captured, kernel, seen))?;
        drop(stream);
        context()?.synchronize()?;
        cuda_tests::stream()?.launch_graph(&graph.instantiate()?)
    })?;
    assert_eq!(used, expected);
    Ok(())
}

fn a_bad_split_says_why() -> Outcome {
    let (first, second, sms) = (split()?, split()?, context()?.sms()?);
    assert_invalid(sms.split(0, 8), "at least one group");
    assert_invalid(sms.split(1, sms.count() + 1), "give 0 groups");
    assert_invalid(sms.split(2, sms.count() / 2 + 1), "give 1 groups");
    assert_invalid(sms.split(usize::MAX, 8), "groups of at least 8");
    assert_invalid(first.groups[0].split(1, 8), "cannot be split again");
    assert_invalid(GreenContext::new(&[]), "needs a set");
    let set = &first.groups[0];
    assert_invalid(GreenContext::new(&[set.clone(), set.clone()]), "twice");
    assert_invalid(
        GreenContext::new(&[set.clone(), second.groups[1].clone()]),
        "different splits",
    );
    Ok(())
}

fn groups_are_rounded_up_less_without_coscheduling() -> Outcome {
    split()?;
    let sms = context()?.sms()?;
    let plain = sms.split(1, 1)?.groups[0].count();
    let fine = sms
        .split_with_flags(1, 1, SplitFlags::IGNORE_COSCHEDULING)?
        .groups[0]
        .count();
    assert!(1 <= fine && fine < plain, "{fine} and {plain}");
    Ok(())
}

fn only_a_primary_context_divides() -> Outcome {
    assert_invalid(
        Device::new(0)?.create_context()?.sms(),
        "only a primary context",
    );
    Ok(())
}

fn a_green_stream_belongs_to_the_primary_context() -> Outcome {
    let (green, context) = (green()?, context()?);
    let own = green.new_stream()?;
    assert!(green.runs(&own)?);
    assert!(!green.runs(&stream()?)?);
    assert!(!green.runs(&Stream::per_thread(&context))?);
    // SAFETY: the stream is alive.
    assert_eq!(unsafe { Context::of_raw_stream(own.as_raw()) }?, context);

    context.make_current()?;
    let data = cuda_tests::random::<u32>(3 << 20, 1);
    let (was_current, buffer) =
        green.with_current(|| (context.is_current(), own.alloc_from_host(&data)))?;
    assert!(!was_current? && context.is_current()?);
    cuda_tests::assert_same(&stream()?.to_vec(&buffer?)?, &data);
    Ok(())
}

fn green_events_cover_only_their_own_streams() -> Outcome {
    let (green, ordinary) = (green()?, stream()?);
    let (own, event) = (green.new_stream()?, Event::new(green.context())?);
    let mut buffer = own.alloc_zeroed::<u32>(1)?;
    let stall = Stall::new(&ordinary)?;
    green.record(&event)?;
    event.synchronize()?;
    assert!(is_blocked(&ordinary)?);

    ordinary.record(&event)?;
    green.wait(&event)?;
    own.fill(&mut buffer, 1)?;
    assert!(is_blocked(&own)?);
    green.record(&event)?;
    assert!(!(event.is_complete()? || event.is_complete()?));
    drop(stall);
    assert!(completes(&own)?);
    Ok(())
}

fn memory_and_work_outlive_the_handles() -> Outcome {
    let (context, own) = (context()?, green()?.new_stream()?);
    context.synchronize()?;
    let destroyed = calls(Export::cu_green_ctx_destroy);
    let mut buffer = own.alloc::<u32>(2)?;
    let stall = Stall::at_most(&own, Duration::from_millis(20))?;
    own.fill(&mut buffer, 4)?;
    drop(own);
    context.synchronize()?;
    assert_eq!(calls(Export::cu_green_ctx_destroy), destroyed);
    assert_eq!(stream()?.to_vec(&buffer)?, [4, 4]);
    drop((buffer, stall));
    context.synchronize()?;
    assert_eq!(calls(Export::cu_green_ctx_destroy), destroyed + 1);
    Ok(())
}

fn reset_waits_for_green_contexts_to_be_dropped() -> Outcome {
    let (device, sets) = (Device::new(0)?, split()?.groups);
    let inner = GreenContext::new(&GreenContext::new(&sets)?.sms()?.split(1, 8)?.groups)?;
    let own = inner.new_stream()?;
    drop(inner);
    let error = assert_err!(device.reset(), Error::Busy { .. });
    assert!(error.to_string().contains("green context"), "{error}");
    assert_eq!(sms_of(&own)?.len(), 8);

    let _stall = Stall::at_most(&own, Duration::from_millis(20))?;
    drop(own);
    device.reset()?;
    assert!(!device.is_primary_context_active()?);
    assert_err!(GreenContext::new(&sets), Error::DeviceReset);
    assert_eq!(sms_of(&green()?.new_stream()?)?.len(), 16);
    Ok(())
}

fn reset_ends_a_green_context_that_only_a_running_graph_keeps() -> Outcome {
    let (own, ordinary) = (green()?.new_stream()?, stream()?);
    let mut buffer = ordinary.alloc::<u32>(1)?;
    let graph = own
        .capture(|captured| captured.fill(&mut buffer, 1))?
        .0
        .instantiate()?;
    drop(own);
    assert_err!(ordinary.device().reset(), Error::Busy { .. });
    let _stall = Stall::at_most(&ordinary, Duration::from_millis(20))?;
    ordinary.launch_graph(&graph)?;
    drop(graph);
    Ok(ordinary.device().reset()?)
}

tests![
    kernels_stay_on_their_part,
    parts_combine_and_split_again,
    forks_stay_on_the_part,
    isolated a_captured_graph_stays_on_the_part_and_keeps_it,
    a_bad_split_says_why,
    groups_are_rounded_up_less_without_coscheduling,
    emulated only_a_primary_context_divides,
    a_green_stream_belongs_to_the_primary_context,
    isolated green_events_cover_only_their_own_streams,
    memory_and_work_outlive_the_handles,
    isolated reset_waits_for_green_contexts_to_be_dropped,
    isolated reset_ends_a_green_context_that_only_a_running_graph_keeps,
];
