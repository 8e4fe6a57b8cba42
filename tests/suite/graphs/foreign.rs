//! Our work in another library's capture.

use std::time::Duration;
use std::{ptr, thread};

use cuda_driver::array::{Array, ArrayDescriptor, ArrayFlags, ArrayPart, Format, TilePool};
use cuda_driver::{Context, Device, Error, Event, Limit, Stream};
use cuda_sys::CUstreamCaptureMode;
use cuda_tests::*;

use super::{SUCCESS, driver, run, setup};

const MIB: usize = 1 << 20;

fn borrow(owned: &Stream) -> Stream {
    // SAFETY: the clone keeps the stream alive.
    unsafe { Stream::from_foreign(owned.as_raw(), owned.context().clone(), owned.clone()) }
}

/// Allocates what would take the place of dropped buffers of this size.
fn assert_not_reused(stream: &Stream, len: usize, addresses: &[u64]) -> Outcome {
    for _ in 0..2 {
        let squatters: Vec<_> = (0..16)
            .map(|_| stream.alloc_zeroed::<u32>(len).unwrap())
            .collect();
        assert!(
            squatters
                .iter()
                .all(|buffer| !addresses.contains(&buffer.as_raw()))
        );
        drop(squatters);
        stream.context().trim()?;
    }
    Ok(())
}

fn memory_that_another_capture_used_returns_when_its_graph_is_gone() -> Outcome {
    let (owned, kernels) = setup()?;
    for stream in [&owned, &borrow(&owned)] {
        let input = stream.alloc_from_host(&[4u32; 8])?;
        let mut output = stream.alloc::<u32>(8)?;
        let mut addresses = vec![input.as_raw()];
        let (graph, ()) = capture_as_another_library(stream, || {
            let mut temporary = stream.alloc(8)?;
            addresses.push(temporary.as_raw());
            stream.copy(&mut temporary, &input)?;
            drop(input);
            kernels.increment(stream, &mut temporary)?;
            Ok(stream.copy(&mut output, &temporary)?)
        })?;
        let instance = graph.instantiate()?;
        drop(graph);
        assert_not_reused(&owned, 8, &addresses)?;
        stream.launch_graph(&instance)?;
        assert_eq!(stream.to_vec(&output)?, [5; 8]);
        let refusal = output.into_raw().unwrap_err();
        assert!(matches!(refusal.error(), Error::Busy { .. }));
        drop((refusal, instance));
        wait_until_graphs_hold_nothing()?;
        assert_eq!(stream.context().memory_status()?.allocated, 0);
    }
    Ok(())
}

fn a_queued_launch_of_another_graph_keeps_its_memory() -> Outcome {
    let stream = stream()?;
    let input = stream.alloc_from_host(&[4u32; 8])?;
    let mut output = stream.alloc::<u32>(8)?;
    let (graph, ()) =
        capture_as_another_library(&stream, || Ok(stream.copy(&mut output, &input)?))?;
    let instance = graph.instantiate()?;
    let side = cuda_tests::stream()?;
    stream.synchronize()?;
    let stall = Stall::at_most(&side, Duration::from_millis(100))?;
    side.launch_graph(&instance)?;
    drop((input, graph, instance));
    let squat = || -> Outcome {
        thread::sleep(Duration::from_millis(2));
        let _squatter = stream.alloc_zeroed::<u32>(8)?;
        Ok(stream.synchronize()?)
    };
    (0..10).try_for_each(|_| squat())?;
    // Nobody waits for the launch, so only the driver's release says that the memory is free.
    drop(stall);
    (0..50).try_for_each(|_| squat())?;
    side.synchronize()?;
    assert_eq!(stream.to_vec(&output)?, [4; 8]);
    drop(output);
    wait_until_graphs_hold_nothing()
}

fn temporaries_are_reused_within_another_capture() -> Outcome {
    require_cache()?;
    let owned = stream()?;
    for stream in [&owned, &borrow(&owned)] {
        let data = random::<u8>(MIB, 1);
        let input = stream.alloc_from_host(&data)?;
        let (graph, output) = capture_as_another_library(stream, || {
            let mut latest = stream.alloc(MIB)?;
            stream.copy(&mut latest, &input)?;
            for _layer in 0..32 {
                let mut next = stream.alloc(MIB)?;
                stream.copy(&mut next, &latest)?;
                latest = next;
            }
            Ok(latest)
        })?;
        assert_eq!(stream.context().memory_status()?.allocated, 3 * MIB);
        run(stream, &graph)?;
        assert_same(&stream.to_vec(&output)?, &data);
        drop((graph, input, output));
        wait_until_graphs_hold_nothing()?;
    }
    Ok(())
}

fn a_block_that_was_filled_outside_another_capture_is_not_reused_within_it() -> Outcome {
    let stream = stream()?;
    let side = cuda_tests::stream()?;
    let mut output = stream.alloc::<u8>(4 * MIB)?;
    let data = random::<u8>(4 * MIB, 2);
    let (graph, ()) = capture_as_another_library(&stream, || {
        let mut constant = stream.alloc(data.len())?;
        side.copy_from_host(&mut constant, &data)?;
        stream.copy(&mut output, &constant)?;
        drop(constant);
        Ok(stream.alloc_zeroed::<u8>(data.len()).map(drop)?)
    })?;
    for _ in 0..2 {
        run(&stream, &graph)?;
        assert_same(&stream.to_vec(&output)?, &data);
    }
    drop((graph, output));
    wait_until_graphs_hold_nothing()
}

fn a_stream_that_is_drawn_into_another_capture_is_ordered_within_it() -> Outcome {
    let stream = stream()?;
    let side = cuda_tests::stream()?;
    let input = side.alloc_from_host(&[4u32; 8])?;
    let mut between = side.alloc::<u32>(8)?;
    let mut output = side.alloc::<u32>(8)?;
    let address = input.as_raw();
    let event = Event::new(stream.context())?;
    side.synchronize()?;
    let (graph, ()) = capture_as_another_library(&stream, || {
        stream.record(&event)?;
        side.wait(&event)?;
        side.copy(&mut between, &input)?;
        // Only the memory joins the two streams.
        Ok(stream.copy(&mut output, &between)?)
    })?;
    drop(input);
    assert_not_reused(&side, 8, &[address])?;
    run(&side, &graph)?;
    assert_eq!(side.to_vec(&output)?, [4; 8]);
    drop((graph, between, output));
    wait_until_graphs_hold_nothing()
}

fn giving_memory_back_leaves_another_capture_whole() -> Outcome {
    let context = context()?;
    let side = stream()?;
    let pinned = context.alloc_pinned::<u8>(64)?;
    let idle = side.alloc_zeroed::<u8>(8 * MIB)?;
    let give_back = || -> Outcome {
        drop((pinned, idle));
        context.memory_status()?;
        context.trim()?;
        assert_eq!(context.memory_status()?.cached, 0);
        Ok(())
    };
    capture_as_another_library(&stream()?, || {
        thread::scope(|scope| scope.spawn(give_back).join().unwrap())
    })?;
    Ok(())
}

/// On a GPU the pool would fill the whole card before it refuses, which takes many seconds.
fn a_shortage_of_memory_leaves_another_capture_whole() -> Outcome {
    emulator().set_device_memory(256 * MIB);
    let side = stream()?;
    let _held = side.alloc::<u8>(64 * MIB)?;
    capture_as_another_library(&stream()?, || {
        drop(side.alloc_zeroed::<u8>(MIB)?);
        assert_err!(side.alloc::<u8>(224 * MIB), Error::OutOfMemory { .. });
        Ok(())
    })?;
    Ok(())
}

fn an_event_for_the_whole_context_invalidates_a_capture() -> Outcome {
    require_version(12, 5)?;
    let context = context()?;
    let event = Event::new(&context)?;
    let failure = capture_as_another_library(&stream()?, || {
        // SAFETY: both handles are alive.
        let status = unsafe { driver!(cu_ctx_record_event(context.as_raw(), event.as_raw())) };
        assert_ne!(status, SUCCESS);
        Ok(())
    });
    assert!(
        failure
            .unwrap_err()
            .to_string()
            .contains("the capture ended with")
    );
    Ok(())
}

fn calls_that_would_break_another_capture_are_refused() -> Outcome {
    let stream = stream()?;
    let (mut data, unrelated) = (stream.alloc_zeroed::<u8>(1)?, stream.alloc::<u8>(1 << 20)?);
    let (graph, ()) = capture_as_another_library(&stream, || {
        let info = stream.capture_info()?.unwrap();
        assert!(stream.is_capturing()? && info.id.is_some() && info.dependencies.is_none());
        assert_err!(stream.synchronize(), Error::Capturing { .. });
        assert_err!(stream.to_vec(&data), Error::Capturing { .. });
        assert_err!(
            stream.copy_from_host(&mut data, &[1]),
            Error::Capturing { .. }
        );
        drop(unrelated);
        Ok(())
    })?;
    assert_eq!(graph.nodes()?, []);
    Ok(())
}

fn an_array_that_another_capture_used_stays_mapped() -> Outcome {
    require_version(11, 6)?;
    allow_leaks();
    let stream = stream()?;
    let descriptor =
        ArrayDescriptor::new([64, 64], Format::U32).with_flags(ArrayFlags::DEFERRED_MAPPING);
    let mut array = Array::new(stream.context(), descriptor)?;
    let pool = TilePool::new(stream.context(), 2 << 20)?;
    stream.map_array(&mut array, ArrayPart::Whole, &pool)?;
    let mut output = stream.alloc::<u32>(64 * 64)?;
    let _graph = capture_as_another_library(&stream, || {
        Ok(stream.copy_region(output.region_mut([64, 64])?, array.region()?)?)
    })?;
    assert_err!(
        stream.unmap_array(&mut array, ArrayPart::Whole),
        Error::Busy { .. }
    );
    Ok(())
}

fn a_wait_for_the_context_leaves_another_capture_whole() -> Outcome {
    let (context, side) = (context()?, stream()?);
    let mut data = side.alloc::<u8>(MIB)?;
    // We know nothing of this stream, as we know nothing of most of PyTorch's.
    // SAFETY: the handle is given up, and destroyed below after its last use.
    let theirs = unsafe { Stream::borrow_raw(stream()?.into_raw()?, context.clone()) };
    capture_as_another_library(&theirs, || {
        let _stall = Stall::at_most(&side, Duration::from_millis(50))?;
        side.fill(&mut data, 1)?;
        thread::scope(|scope| scope.spawn(|| context.synchronize()).join().unwrap())?;
        assert!(side.is_complete()?);
        Ok(())
    })?;
    // SAFETY: nothing else destroys it.
    drop(unsafe { Stream::from_raw(theirs.as_raw(), context) });
    Ok(())
}

fn calls_on_the_whole_context_spare_a_capture_that_we_can_see() -> Outcome {
    let context = context()?;
    let _second = context.device().create_context()?;
    let event = Event::new(&context)?;
    capture_as_another_library(&stream()?, || {
        assert_err!(context.record(&event), Error::Busy { .. });
        assert_err!(context.wait(&event), Error::Busy { .. });
        assert_err!(
            context.set_limit(Limit::StackSize, 4096),
            Error::Busy { .. }
        );
        Ok(context.synchronize()?)
    })?;
    Ok(())
}

fn a_refused_reset_leaves_another_capture_whole() -> Outcome {
    let device = Device::new(0)?;
    let (mut theirs, mut graph) = (ptr::null_mut(), ptr::null_mut());
    let stream = stream()?;
    let raw = stream.as_raw();
    let global = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    stream.context().make_current()?;
    // SAFETY: the pointers are outputs, and the handles are alive.
    unsafe {
        assert_eq!(
            driver!(cu_device_primary_ctx_retain(&mut theirs, device.as_raw())),
            SUCCESS
        );
        assert_eq!(driver!(cu_stream_begin_capture(raw, global)), SUCCESS);
        assert_err!(device.reset(), Error::Busy { reason } if reason.contains("another library"));
        assert_eq!(driver!(cu_stream_end_capture(raw, &mut graph)), SUCCESS);
        assert_eq!(driver!(cu_graph_destroy(graph)), SUCCESS);
        assert_eq!(
            driver!(cu_device_primary_ctx_release(device.as_raw())),
            SUCCESS
        );
    }
    Ok(())
}

fn dropping_a_borrowed_context_leaves_its_owners_capture_whole() -> Outcome {
    let theirs = Device::new(0)?.create_context()?;
    // SAFETY: its owner outlives it.
    let borrowed = unsafe { Context::borrow_raw(theirs.as_raw()) }?;
    capture_as_another_library(&Stream::new(&theirs)?, || {
        drop(borrowed);
        Ok(())
    })?;
    Ok(())
}

tests![
    isolated memory_that_another_capture_used_returns_when_its_graph_is_gone,
    isolated a_queued_launch_of_another_graph_keeps_its_memory,
    isolated temporaries_are_reused_within_another_capture,
    isolated a_block_that_was_filled_outside_another_capture_is_not_reused_within_it,
    isolated a_stream_that_is_drawn_into_another_capture_is_ordered_within_it,
    isolated giving_memory_back_leaves_another_capture_whole,
    emulated a_shortage_of_memory_leaves_another_capture_whole,
    isolated an_event_for_the_whole_context_invalidates_a_capture,
    calls_that_would_break_another_capture_are_refused,
    emulated an_array_that_another_capture_used_stays_mapped,
    isolated a_wait_for_the_context_leaves_another_capture_whole,
    isolated calls_on_the_whole_context_spare_a_capture_that_we_can_see,
    isolated a_refused_reset_leaves_another_capture_whole,
    isolated dropping_a_borrowed_context_leaves_its_owners_capture_whole,
];
