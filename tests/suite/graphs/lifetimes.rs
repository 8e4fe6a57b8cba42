//! A graph keeps alive what it uses, and lets go of it in the end.

use std::sync::Arc;

use cuda_driver::graph::{Graph, Operation, UserObject};
use cuda_driver::{Device, Error, Event, Stream};
use cuda_tests::kernels::Kernels;
use cuda_tests::{Outcome, Stall, assert_err, stream, tests};

use super::{assert_refused, is_released, run, setup};

fn a_replay_is_right_after_inputs_temporaries_and_code_are_dropped() -> Outcome {
    let (stream, kernels) = setup()?;
    let input = stream.alloc_from_host(&[1.0f32, 2.0])?;
    let mut output = stream.alloc::<f32>(2)?;
    let (graph, ()) = stream.capture(|stream| {
        let mut twice = stream.alloc(2)?;
        kernels.add(stream, &mut twice, &input, &input)?;
        kernels.add(stream, &mut output, &twice, &input)
    })?;
    let replay = graph.instantiate()?;
    drop((graph, input, kernels));
    stream.context().trim()?;

    let squatters: Vec<_> = (0..8)
        .map(|_| stream.alloc_from_host(&[-1.0f32; 2]).unwrap())
        .collect();
    stream.launch_graph(&replay)?;
    assert_eq!(stream.to_vec(&output)?, [3.0, 6.0]);
    assert!(
        squatters
            .iter()
            .all(|buffer| stream.to_vec(buffer).unwrap() == [-1.0; 2])
    );
    Ok(())
}

fn memory_is_steady_over_many_replays_and_comes_back() -> Outcome {
    cuda_tests::require_pools()?;
    let (stream, kernels) = setup()?;
    let allocated = || {
        stream
            .context()
            .memory_status()
            .map(|status| status.allocated)
    };
    let mut total = stream.alloc_zeroed::<u32>(1 << 10)?;
    let before = allocated()?;
    let (graph, ()) = stream.capture(|stream| {
        let mut temporary = stream.alloc(total.len())?;
        stream.copy(&mut temporary, &total)?;
        kernels.increment(stream, &mut temporary)?;
        stream.copy(&mut total, &temporary)
    })?;
    let (replay, with_graph) = (graph.instantiate()?, allocated()?);
    assert_eq!(with_graph, before + total.bytes());
    for round in 1..=100 {
        stream.launch_graph(&replay)?;
        assert_eq!(stream.to_vec(&total)?, [round; 1 << 10]);
        assert_eq!(allocated()?, with_graph);
    }
    drop((graph, replay));
    assert_eq!(allocated()?, before);
    Ok(())
}

fn dropping_a_graph_and_then_its_buffers_leaves_no_error_behind() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(8)?;
    let (graph, inside) = stream.capture(|stream| {
        kernels
            .increment(stream, &mut data)
            .and(stream.alloc_zeroed::<u8>(8))
    })?;
    run(&stream, &graph)?;
    drop(graph);
    data.free().and(inside.free())?;
    assert_eq!(stream.to_vec(&stream.alloc_from_host(&[4u8])?)?, [4]);
    Ok(())
}

fn everything_may_be_dropped_while_a_launch_is_queued() -> Outcome {
    cuda_tests::require_no_sanitizer("the driver then waits for the stalled stream")?;
    let (stream, other) = (stream()?, stream()?);
    let (input, mut output) = (other.alloc_from_host(&[5u32; 4])?, other.alloc::<u32>(4)?);
    let (event, witness) = (Event::new(stream.context())?, Arc::new(()));
    let mut graph = Graph::new(stream.context())?;
    let copy = graph.add(&[], Operation::copy(&mut output, &input))?;
    graph.add(&[copy], Operation::record(&event))?;
    let owned = witness.clone();
    graph.add(
        &[copy],
        Operation::launch_host_fn(move || drop(owned.clone())),
    )?;

    let replay = graph.instantiate()?;
    let stall = Stall::new(&stream)?;
    stream.launch_graph(&replay)?;
    drop((graph, replay, input, event));
    let _squatter = other.alloc_zeroed::<u32>(4)?;
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(stall);
    assert_eq!(other.to_vec(&output)?, [5; 4]);
    stream.synchronize()?;
    assert!(is_released(&witness));
    Ok(())
}

fn what_a_graph_uses_cannot_be_given_away() -> Outcome {
    let stream = stream()?;
    let (mut data, event) = (stream.alloc::<u8>(1)?, Event::new(stream.context())?);
    let (graph, ()) =
        stream.capture(|stream| stream.fill(&mut data, 1).and(stream.record(&event)))?;
    let (error, _data) = data.into_raw().unwrap_err().into_parts();
    assert!(matches!(error, Error::Busy { .. }));
    let (error, event) = event.into_raw().unwrap_err().into_parts();
    assert!(matches!(error, Error::Busy { .. }));
    drop(graph);
    // SAFETY: the event was given up, and is taken back once.
    unsafe { Event::from_raw(event.into_raw()?, stream.context().clone()) }?.synchronize()?;
    Ok(())
}

fn a_user_object_lives_as_long_as_its_last_graph() -> Outcome {
    let stream = stream()?;
    let witness = Arc::new(());
    let object = UserObject::new(stream.context(), witness.clone())?;
    let (mut graph, _zeros) = stream.capture(|stream| stream.alloc_zeroed::<u8>(1))?;
    graph.retain(&object.try_clone()?)?;
    drop(object);
    let replay = graph.try_clone()?.instantiate()?;
    drop(graph);
    stream.launch_graph(&replay)?;
    stream.synchronize()?;
    assert_eq!(Arc::strong_count(&witness), 2);
    drop(replay);
    assert!(is_released(&witness));
    Ok(())
}

fn a_graph_releases_only_the_user_objects_that_it_has() -> Outcome {
    let context = cuda_tests::context()?;
    let witness = Arc::new(());
    let (mut graph, object) = (
        Graph::new(&context)?,
        UserObject::new(&context, witness.clone())?,
    );
    graph.retain(&object)?;
    graph.release(&object)?;
    assert_refused(graph.release(&object), "not retained");
    // SAFETY: the reference was given up, and is taken back once.
    drop(unsafe { UserObject::from_raw(object.into_raw(), context) }?);
    assert!(is_released(&witness));
    Ok(())
}

fn graphs_go_through_raw_handles_and_back() -> Outcome {
    cuda_tests::require_no_sanitizer("leaks on purpose")?;
    cuda_tests::allow_leaks();
    let (stream, kernels) = setup()?;
    let (context, mut counter) = (stream.context(), stream.alloc_zeroed::<u32>(1)?);
    let (graph, ()) = stream.capture(|stream| kernels.increment(stream, &mut counter))?;
    let replay = graph.instantiate()?;
    let (error, graph) = graph.into_raw().unwrap_err().into_parts();
    assert!(matches!(error, Error::Busy { .. }) && !graph.raw_node(graph.nodes()?[0])?.is_null());
    let (exec, graph) = (replay.into_raw()?, graph.into_raw()?);
    drop(kernels);
    // SAFETY: both were given up with all that they use, and one stream orders the launches.
    unsafe {
        run(&stream, &Graph::borrow_raw(graph, context.clone())?)?;
        run(&stream, &Graph::from_raw(graph, context.clone())?)?;
        stream.launch_graph(&cuda_driver::graph::GraphExec::borrow_raw(
            exec,
            context.clone(),
        )?)?;
        stream.launch_graph(&cuda_driver::graph::GraphExec::from_raw(
            exec,
            context.clone(),
        )?)?;
        assert_refused(
            Graph::from_raw(std::ptr::null_mut(), context.clone()),
            "null",
        );
    }
    assert_eq!(stream.to_vec(&counter)?, [4]);
    Ok(())
}

fn graphs_from_before_a_reset_give_errors() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let (mut graph, ()) = stream.capture(|stream| kernels.increment(stream, &mut data))?;
    let (node, mut replay) = (graph.nodes()?[0], graph.instantiate()?);
    stream.launch_graph(&replay)?;
    stream.device().reset()?;

    let (fresh, kernels) = setup()?;
    assert_err!(fresh.launch_graph(&replay), Error::DeviceReset);
    assert_err!(graph.instantiate(), Error::DeviceReset);
    assert_err!(graph.add(&[], Operation::empty()), Error::DeviceReset);
    assert_err!(replay.set(node, Operation::empty()), Error::DeviceReset);
    assert_err!(
        fresh.capture(|stream| stream.fill(&mut data, 1)),
        Error::DeviceReset
    );
    drop((graph, replay, data));
    let mut data = fresh.alloc_zeroed::<u32>(1)?;
    run(
        &fresh,
        &fresh
            .capture(|stream| kernels.increment(stream, &mut data))?
            .0,
    )?;
    assert_eq!(fresh.to_vec(&data)?, [1]);
    Ok(())
}

fn a_reset_of_another_device_stops_graphs_that_use_its_memory() -> Outcome {
    cuda_tests::emulator().set_device_count(2);
    let (stream, far) = (stream()?, Stream::new(&Device::new(1)?.primary_context()?)?);
    let (mut here, there) = (stream.alloc::<u8>(1)?, far.alloc_from_host(&[6u8])?);
    stream.context().enable_peer_access(far.context())?;
    let (graph, ()) = stream.capture(|stream| stream.copy(&mut here, &there))?;
    let replay = graph.instantiate()?;
    assert_refused(far.launch_graph(&replay), "different contexts");
    stream.launch_graph(&replay)?;
    far.device().reset()?;
    assert_eq!(stream.to_vec(&here)?, [6]);
    assert_err!(stream.launch_graph(&replay), Error::DeviceReset);
    assert_err!(graph.instantiate(), Error::DeviceReset);
    Ok(())
}

fn graphs_leave_no_handle_behind() -> Outcome {
    let context = Device::new(0)?.create_context()?;
    let (stream, kernels, event) = (
        Stream::new(&context)?,
        Kernels::load(&context)?,
        Event::new(&context)?,
    );
    let (graph, ()) = stream.capture(|stream| {
        kernels.increment(&stream.fork()?, &mut stream.alloc_zeroed(4)?)?;
        stream.record(&event)
    })?;
    run(&stream, &graph.try_clone()?)?;
    drop((graph, stream, kernels, event, context));
    assert_eq!(cuda_tests::emulator().leaks(), []);
    Ok(())
}

fn a_block_that_another_stream_filled_is_not_scratch() -> Outcome {
    let stream = cuda_tests::stream()?;
    let mut output = stream.alloc::<u32>(4)?;
    let (graph, ()) = stream.capture(|private| {
        let mut constants = private.alloc::<u32>(4)?;
        stream.copy_from_host(&mut constants, &[1, 2, 3, 4])?;
        private.copy(&mut output, &constants)?;
        drop(constants);
        private.fill(&mut private.alloc::<u32>(4)?, 9)
    })?;
    let replay = graph.instantiate()?;
    for _ in 0..2 {
        stream.launch_graph(&replay)?;
        assert_eq!(stream.to_vec(&output)?, [1, 2, 3, 4]);
    }
    Ok(())
}

tests![
    a_replay_is_right_after_inputs_temporaries_and_code_are_dropped,
    isolated memory_is_steady_over_many_replays_and_comes_back,
    dropping_a_graph_and_then_its_buffers_leaves_no_error_behind,
    everything_may_be_dropped_while_a_launch_is_queued,
    what_a_graph_uses_cannot_be_given_away,
    a_user_object_lives_as_long_as_its_last_graph,
    a_graph_releases_only_the_user_objects_that_it_has,
    isolated graphs_go_through_raw_handles_and_back,
    isolated graphs_from_before_a_reset_give_errors,
    emulated a_reset_of_another_device_stops_graphs_that_use_its_memory,
    emulated graphs_leave_no_handle_behind,
    a_block_that_another_stream_filled_is_not_scratch,
];
