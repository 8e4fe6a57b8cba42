//! A launch counts as a use of the graph's buffers.

use std::thread;
use std::time::Duration;

use cuda_driver::{Error, Event, Stream};
use cuda_sys::Export;
use cuda_tests::{Outcome, Stall, assert_err, calls, stream, tests};

use super::{run, setup};

fn a_launch_is_ordered_with_other_streams() -> Outcome {
    let (stream, kernels) = setup()?;
    let other = cuda_tests::stream()?;
    let (mut input, mut output) = (other.alloc::<u32>(4)?, other.alloc::<u32>(4)?);
    let (graph, ()) = stream.capture(|stream| {
        kernels.spin(stream, Duration::from_millis(1))?;
        stream.copy(&mut output, &input)
    })?;
    let replay = graph.instantiate()?;
    for round in 1..5 {
        kernels.spin(&other, Duration::from_millis(2))?;
        other.fill(&mut input, round)?;
        stream.launch_graph(&replay)?;
        other.fill(&mut input, 0)?;
        assert_eq!(other.to_vec(&output)?, [round; 4]);
    }
    Ok(())
}

/// Launches skip the buffers that nothing else has touched, so each kind of touch is tried between
/// them, at random. A missed one gives a wrong count, or a race on the emulator.
fn launches_stay_ordered_whatever_happens_between_them() -> Outcome {
    let (stream, kernels) = setup()?;
    let streams = [
        stream.clone(),
        cuda_tests::stream()?,
        Stream::legacy(stream.context()),
    ];
    let mut counters = [(); 3].map(|()| stream.alloc_zeroed::<u32>(1).unwrap());
    let (mut host, mut seen) = (
        stream.context().alloc_pinned::<u32>(1)?,
        stream.alloc::<u32>(1)?,
    );
    let mut replays = Vec::new();
    for first in 0..2 {
        let (graph, ()) = stream.capture(|stream| {
            kernels.spin(stream, Duration::from_micros(50))?;
            kernels.increment(stream, &mut counters[first])?;
            kernels.increment(stream, &mut counters[2])?;
            stream.copy(
                if first == 0 { &mut seen } else { &mut host },
                &counters[1 - first],
            )
        })?;
        replays.push(graph.instantiate()?);
    }
    let (mut rng, mut expected) = (fastrand::Rng::with_seed(2), [0; 3]);
    for _ in 0..1500 {
        let stream = &streams[[0, 0, 0, 0, 0, 0, 1, 2][rng.usize(..8)]];
        let (index, replay) = (rng.usize(..3), rng.usize(..2));
        match rng.u8(..10) {
            0 => assert_eq!(stream.to_vec(&counters[index])?, [expected[index]]),
            1 => {
                stream.copy(&mut host, &counters[index])?;
                assert_eq!(*host.read()?, [expected[index]]);
            }
            2 => stream.copy(&mut host, &counters[index])?,
            3 => counters[index].with_ptr_mut(stream, drop)?,
            4 => kernels
                .increment(stream, &mut counters[index])
                .map(|()| expected[index] += 1)?,
            _ => {
                stream.launch_graph(&replays[replay])?;
                expected[replay] += 1;
                expected[2] += 1;
            }
        }
    }
    Ok(())
}

fn launches_on_one_thread_take_turns_with_work_on_another() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut counters = [(); 4].map(|()| stream.alloc_zeroed::<u32>(64).unwrap());
    let (graph, ()) = stream.capture(|stream| {
        counters
            .iter_mut()
            .try_for_each(|counter| kernels.increment(stream, counter))
    })?;
    let (replay, other) = (graph.instantiate()?, cuda_tests::stream()?);
    thread::scope(|scope| {
        scope.spawn(|| (0..400).for_each(|_| stream.launch_graph(&replay).unwrap()));
        (0..400).try_for_each(|round| kernels.increment(&other, &mut counters[round % 4]))
    })?;
    assert!(
        counters
            .iter()
            .all(|counter| other.to_vec(counter).unwrap() == [500; 64])
    );
    Ok(())
}

fn two_instantiations_on_two_threads_take_turns() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut counter = stream.alloc_zeroed::<u32>(4)?;
    let (graph, ()) = stream.capture(|stream| {
        let mut temporary = stream.alloc(4)?;
        stream.copy(&mut temporary, &counter)?;
        kernels.increment(stream, &mut temporary)?;
        stream.copy(&mut counter, &temporary)
    })?;
    let shared = graph.instantiate()?;
    let work = || {
        let (stream, own) = (cuda_tests::stream()?, graph.instantiate()?);
        (0..25).try_for_each(|_| stream.launch_graph(&own).and(stream.launch_graph(&shared)))
    };
    thread::scope(|scope| {
        [scope.spawn(work), scope.spawn(work)].map(|thread| thread.join().unwrap().unwrap())
    });
    assert_eq!(stream.to_vec(&counter)?, [100; 4]);
    Ok(())
}

fn a_launch_under_a_conflicting_guard_is_busy() -> Outcome {
    let stream = stream()?;
    let pinned = || stream.context().alloc_pinned::<u32>(1);
    let (mut input, mut output) = (pinned()?, pinned()?);
    let (graph, ()) = stream.capture(|stream| {
        let mut on_device = stream.alloc(1)?;
        stream.copy(&mut on_device, &input)?;
        stream.copy(&mut output, &on_device)
    })?;
    let replay = graph.instantiate()?;
    for round in 1..4 {
        let mut guard = input.write()?;
        guard[0] = round;
        assert_err!(stream.launch_graph(&replay), Error::Busy { .. });
        drop(guard);
        let _reading = input.read()?;
        stream.launch_graph(&replay)?;
        let result = output.read()?;
        assert_eq!(*result, [round]);
        assert_err!(stream.launch_graph(&replay), Error::Busy { .. });
    }
    Ok(())
}

fn launches_on_one_stream_make_no_event_calls() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut buffers: Vec<_> = (0..30)
        .map(|_| stream.alloc_zeroed::<u32>(1).unwrap())
        .collect();
    let (graph, ()) = stream.capture(|stream| {
        buffers
            .iter_mut()
            .try_for_each(|buffer| kernels.increment(stream, buffer))
    })?;
    let replay = graph.instantiate()?;
    let event_calls = || calls(Export::cu_event_record) + calls(Export::cu_stream_wait_event);
    let before = event_calls();
    for _ in 0..10 {
        kernels.increment(&stream, &mut buffers[0])?;
        stream.launch_graph(&replay)?;
    }
    assert_eq!(event_calls(), before);
    assert_eq!(
        [stream.to_vec(&buffers[0])?, stream.to_vec(&buffers[29])?],
        [[20], [10]]
    );
    Ok(())
}

fn a_launch_allocates_nothing() -> Outcome {
    cuda_tests::require_gpu("the emulator's own launch allocates")?;
    let stream = stream()?;
    let (graph, mut buffers) = stream.capture(|stream| {
        (0..300)
            .map(|_| stream.alloc_zeroed::<u32>(1))
            .collect::<Result<Vec<_>, _>>()
    })?;
    let replay = graph.instantiate()?;
    let mut step = || {
        stream
            .fill(&mut buffers[1], 1)
            .and(stream.launch_graph(&replay))
    };
    // The first steps make the links that later ones use again.
    (0..4).try_for_each(|_| step())?;
    assert_eq!(crate::kernels::heap::allocations(step)?, 0);
    Ok(stream.synchronize()?)
}

fn repeated_launches_stay_ordered_with_all_other_use() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let mut input = stream.alloc_zeroed::<u32>(1)?;
    let mut host = stream.context().alloc_pinned::<u32>(1)?;
    let mut output = stream.alloc::<u32>(1)?;
    let (to_device, ()) = stream.capture(|stream| stream.copy(&mut output, &input))?;
    let (to_host, ()) = stream.capture(|stream| stream.copy(&mut host, &output))?;
    let graphs = [to_device.instantiate()?, to_host.instantiate()?];
    let launch_both = || {
        graphs
            .iter()
            .try_for_each(|graph| stream.launch_graph(graph))
    };
    for value in 1..=4 {
        // Only the last launches are late, and no history has heard of them in any other way.
        other.fill(&mut input, value)?;
        (0..3).try_for_each(|_| launch_both())?;
        stream.synchronize()?;
        stream.fill(&mut input, value + 10)?;
        let _stall = Stall::at_most(&stream, Duration::from_millis(20))?;
        launch_both()?;
        match value % 2 {
            0 => assert_eq!(other.to_vec(&output)?, [value + 10]),
            _ => assert_eq!(*host.read()?, [value + 10]),
        }
    }
    launch_both()?;
    let guard = host.read()?;
    assert_err!(launch_both(), Error::Busy { .. });
    drop(guard);
    Ok(launch_both()?)
}

fn a_captured_wait_holds_each_replay_until_the_outside_event() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let event = Event::new(stream.context())?;
    let (graph, ()) = stream.capture(|stream| stream.wait(&event))?;
    let replay = graph.instantiate()?;
    let stall = Stall::new(&other)?;
    other.record(&event)?;
    stream.launch_graph(&replay)?;
    thread::sleep(Duration::from_millis(5));
    assert!(!stream.is_complete()? && !stream.is_complete()?);
    drop(stall);
    Ok(stream.synchronize()?)
}

fn work_of_another_library_in_a_pointer_scope_is_captured_and_tracked() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let (mut data, mut copy) = (other.alloc::<u32>(2)?, other.alloc::<u32>(2)?);
    let (mut graph, [foreign, ours]) = stream.capture(|stream| {
        let fork = stream.fork()?;
        // SAFETY: the scope lends these two words.
        let fill = |address| unsafe {
            super::driver!(cu_memset_d32_async(address, 7, 2, stream.as_raw()))
        };
        assert_eq!(data.with_ptr_mut(stream, fill)?, super::SUCCESS);
        fork.copy(&mut copy, &data)?;
        Ok([super::last_node(stream)?, super::last_node(&fork)?])
    })?;
    drop(data);
    run(&stream, &graph)?;
    assert_eq!(other.to_vec(&copy)?, [7, 7]);
    graph.remove_dependency(foreign, ours)?;
    super::assert_refused(graph.instantiate(), "could race");
    Ok(())
}

tests![
    a_launch_is_ordered_with_other_streams,
    launches_stay_ordered_whatever_happens_between_them,
    launches_on_one_thread_take_turns_with_work_on_another,
    two_instantiations_on_two_threads_take_turns,
    a_launch_under_a_conflicting_guard_is_busy,
    isolated launches_on_one_stream_make_no_event_calls,
    isolated a_launch_allocates_nothing,
    repeated_launches_stay_ordered_with_all_other_use,
    a_captured_wait_holds_each_replay_until_the_outside_event,
    work_of_another_library_in_a_pointer_scope_is_captured_and_tracked,
];
