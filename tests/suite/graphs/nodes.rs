//! Each kind of node: added, inspected, changed and updated, with a checked result each time.

use std::sync::mpsc;
use std::time::Duration;

use cuda_driver::graph::{Graph, InstantiateFlags, NodeKind, NodeParameters, Operation};
use cuda_driver::region::Layout;
use cuda_driver::stream_ops::{Condition, MemOpBatch};
use cuda_driver::{
    BufferRef, Dim3, Error, Event, LaunchConfig, Result, Stream, Version, attribute,
};
use cuda_tests::{Outcome, Stall, assert_err, emulator, require_version, skip, stream, tests};

use super::{assert_refused, increment, run, setup};

/// Adds the operation for `0`, changes it to that for `1`, updates it to that for `2`, and runs and
/// checks each. It gives the graph.
macro_rules! three_ways {
    ($stream:expr, $kind:ident, |$round:ident| $operation:expr, $check:block) => {{
        let mut graph = Graph::new($stream.context())?;
        let $round = 0usize;
        let node = graph.add(&[], $operation)?;
        assert_eq!(graph.kind(node)?, NodeKind::$kind);
        run(&$stream, &graph)?;
        $check
        let $round = 1usize;
        graph.set(node, $operation)?;
        let mut replay = graph.instantiate()?;
        $stream.launch_graph(&replay)?;
        $check
        let $round = 2usize;
        replay.set(node, $operation)?;
        $stream.launch_graph(&replay)?;
        $check
        graph.parameters(node)?
    }};
}

fn kernel_nodes() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = [1, 300, 600].map(|len| stream.alloc_zeroed::<u32>(len).unwrap());
    let parameters = three_ways!(
        stream,
        Kernel,
        |round| increment(&kernels, &mut data[round]),
        {
            for (index, buffer) in data.iter().enumerate() {
                assert_eq!(
                    stream.to_vec(buffer)?,
                    vec![u32::from(index <= round); buffer.len()]
                );
            }
        }
    );
    let Some(NodeParameters::Kernel {
        grid,
        block,
        shared_memory: 0,
        ..
    }) = parameters
    else {
        panic!("{parameters:?}");
    };
    assert_eq!((grid, block), (Dim3::from(2), Dim3::from(256)));
    Ok(())
}

fn kernel_nodes_and_whole_updates_on_the_oldest_driver() -> Outcome {
    emulator().set_driver_version(Version::new(11, 4));
    kernel_nodes()?;
    super::updates::a_second_capture_updates_the_first()?;
    assert_eq!(
        cuda_tests::calls(cuda_sys::Export::cu_graph_exec_update_v1),
        1
    );
    let mut graph = Graph::new(&cuda_tests::context()?)?;
    assert_err!(graph.new_condition(0), Error::DriverTooOld { .. });
    Ok(())
}

fn a_kernel_node_is_checked_like_a_launch() -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut graph, mut data) = (Graph::new(stream.context())?, stream.alloc::<u32>(1)?);
    // SAFETY: neither launch ever runs.
    unsafe {
        let too_few = Operation::launch(&kernels.increment, LaunchConfig::new(1, 1), (&mut data,));
        assert_refused(graph.add(&[], too_few), "takes 2 arguments");
        let too_wide = Operation::launch(
            &kernels.increment,
            LaunchConfig::new(1, 4096),
            (&mut data, 1usize),
        );
        assert_err!(graph.add(&[], too_wide), Error::InvalidArgument { .. });
    }
    assert_eq!(graph.nodes()?, []);
    Ok(())
}

fn runs_with_attributes(special: LaunchConfig, replacement: LaunchConfig) -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut graph, mut data) = (
        Graph::new(stream.context())?,
        stream.alloc_zeroed::<u32>(128)?,
    );
    // SAFETY: each launch touches 128 elements.
    unsafe {
        let node = graph.add(
            &[],
            Operation::launch(&kernels.increment, special, (&mut data, 128usize)),
        )?;
        let mut replay = graph.instantiate()?;
        let other = Operation::launch(&kernels.increment, replacement, (&mut data, 128usize));
        assert_refused(replay.set(node, other), "cannot change");
        replay.set(
            node,
            Operation::launch(&kernels.increment, special, (&mut data, 128usize)),
        )?;
        stream.launch_graph(&replay)?;
    }
    assert_eq!(stream.to_vec(&data)?, [1; 128]);
    Ok(())
}

fn cooperative_kernel_nodes() -> Outcome {
    runs_with_attributes(
        LaunchConfig::new(4, 32).cooperative(),
        LaunchConfig::new(4, 32),
    )
}

fn cluster_kernel_nodes() -> Outcome {
    if !cuda_tests::context()?
        .device()
        .attribute(attribute::CLUSTER_LAUNCH)?
    {
        skip!("the device has no clusters");
    }
    runs_with_attributes(
        LaunchConfig::new(4, 32).with_cluster(2),
        LaunchConfig::new(4, 32).with_cluster(4),
    )
}

fn copy_nodes() -> Outcome {
    let stream = stream()?;
    let sources = [0u16, 1, 2].map(|value| stream.alloc_from_host(&[value; 5]).unwrap());
    let mut host = stream.context().alloc_pinned::<u16>(5)?;
    host.write()?.fill(9);
    let parameters = three_ways!(
        stream,
        Copy,
        |round| Operation::copy(&mut host, &sources[round]),
        {
            assert_eq!(*host.read()?, [round as u16; 5]);
        }
    );
    assert!(
        matches!(parameters, Some(NodeParameters::Copy { extent, .. }) if extent == [10, 1, 1].into())
    );
    Ok(())
}

fn fill_nodes() -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc::<u32>(6)?;
    let parameters = three_ways!(
        stream,
        Fill,
        |round| Operation::fill(&mut data, 1000 + round as u32),
        {
            assert_eq!(stream.to_vec(&data)?, [1000 + round as u32; 6]);
        }
    );
    let Some(NodeParameters::Fill {
        address,
        word,
        word_size,
        width,
        height,
        ..
    }) = parameters
    else {
        panic!("{parameters:?}");
    };
    assert_eq!(
        (address, word, word_size, width, height),
        (data.as_raw(), 1001, 4, 6, 1)
    );
    Ok(())
}

fn a_fill_node_is_updated_to_a_value_of_another_pattern() -> Outcome {
    let stream = stream()?;
    let (mut data, values) = (stream.alloc::<f32>(6)?, [0.0, 1.5, 0.0]);
    three_ways!(
        stream,
        Fill,
        |round| Operation::fill(&mut data, values[round]),
        {
            assert_eq!(stream.to_vec(&data)?, [values[round]; 6]);
        }
    );
    Ok(())
}

fn region_and_wide_fills_and_copies_leave_the_gaps() -> Outcome {
    let stream = stream()?;
    let (mut narrow, mut wide) = (
        stream.alloc_zeroed::<u8>(6)?,
        stream.alloc_zeroed::<f64>(6)?,
    );
    let mut packed = stream.alloc::<f64>(4)?;
    let [narrow_rows, rows] = [3, 24].map(|pitch| Layout::from([2, 2]).with_pitch(pitch));
    let mut graph = Graph::new(stream.context())?;
    graph.add(
        &[],
        Operation::fill_region(narrow.region_mut(narrow_rows)?, 7),
    )?;
    let fill = graph.add(&[], Operation::fill_region(wide.region_mut(rows)?, 0.1))?;
    graph.add(
        &[fill],
        Operation::copy_region(packed.region_mut([2, 2])?, wide.region(rows)?),
    )?;
    assert_eq!(graph.kind(fill)?, NodeKind::Child);
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&narrow)?, [7, 7, 0, 7, 7, 0]);
    assert_eq!(stream.to_vec(&wide)?, [0.1, 0.1, 0.0, 0.1, 0.1, 0.0]);
    assert_eq!(stream.to_vec(&packed)?, [0.1; 4]);
    Ok(())
}

fn fills_and_copies_reach_beyond_four_gibibytes() -> Outcome {
    const LEN: usize = (1 << 32) + 3;
    cuda_tests::require_gpu("takes 8 GiB")?;
    cuda_tests::require_no_sanitizer("takes 8 GiB")?;
    let stream = stream()?;
    if stream.context().memory_status()?.free < 3 * LEN {
        skip!("the device has too little memory");
    }
    let (mut first, mut second) = (stream.alloc::<u8>(LEN)?, stream.alloc_zeroed::<u8>(LEN)?);
    let mut graph = Graph::new(stream.context())?;
    let fill = graph.add(&[], Operation::fill(&mut first, 7))?;
    graph.add(&[fill], Operation::copy(&mut second, &first))?;
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&second.slice(LEN - 5..)?)?, [7; 5]);
    drop((graph, first, second));
    Ok(stream.context().trim()?)
}

fn bad_copies_and_fills_are_refused() -> Outcome {
    let stream = stream()?;
    let (mut short, long) = (stream.alloc::<u8>(1)?, stream.alloc::<u8>(2)?);
    let mut graph = Graph::new(stream.context())?;
    assert_err!(
        graph.add(&[], Operation::copy(&mut short, &long)),
        Error::LengthMismatch { src: 2, dst: 1 }
    );
    let mut slice = [0u8];
    let borrowed = cuda_driver::region::RegionMut::from_slice(&mut slice, [1])?;
    assert_refused(
        graph.add(&[], Operation::copy_region(borrowed, short.region([1])?)),
        "slice",
    );
    let borrowed = cuda_driver::region::RegionMut::from_slice(&mut slice, [1])?;
    assert_refused(graph.add(&[], Operation::fill_region(borrowed, 1)), "slice");
    Ok(())
}

fn operations_on_nothing_are_empty_nodes() -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut none, other) = (stream.alloc::<u32>(0)?, stream.alloc::<u32>(0)?);
    let mut graph = Graph::new(stream.context())?;
    graph.add(&[], Operation::empty())?;
    graph.add(&[], Operation::copy(&mut none, &other))?;
    graph.add(&[], Operation::fill(&mut none, 1))?;
    graph.add(&[], increment(&kernels, &mut none))?;
    graph.add(&[], Operation::run_batch(&MemOpBatch::new()))?;
    graph.add(&[], Operation::signal_semaphores(&[]))?;
    let kinds: Result<Vec<_>> = graph
        .nodes()?
        .into_iter()
        .map(|node| graph.kind(node))
        .collect();
    assert_eq!(kinds?, [NodeKind::Empty; 6]);
    run(&stream, &graph)?;
    Ok(stream.synchronize()?)
}

fn host_nodes() -> Outcome {
    let stream = stream()?;
    let (sender, receiver) = mpsc::channel();
    let report = |round| {
        let (sender, stream) = (sender.clone(), stream.clone());
        move || {
            sender
                .send((
                    round,
                    matches!(stream.synchronize(), Err(Error::InCallback)),
                ))
                .unwrap()
        }
    };
    three_ways!(
        stream,
        Host,
        |round| Operation::launch_host_fn(report(round)),
        {
            assert_eq!(
                receiver.recv_timeout(Duration::from_secs(5))?,
                (round, true)
            );
        }
    );
    Ok(stream.synchronize()?)
}

fn a_host_node_that_panics_runs_again() -> Outcome {
    let stream = stream()?;
    let ((sender, receiver), mut runs) = (mpsc::channel(), 0);
    let mut graph = Graph::new(stream.context())?;
    let callback = move || {
        runs += 1;
        sender.send(runs).unwrap();
        std::panic::resume_unwind(Box::new("on purpose"));
    };
    graph.add(&[], Operation::launch_host_fn(callback))?;
    run(&stream, &graph)
        .and(run(&stream, &graph))
        .and(stream.synchronize())?;
    assert_eq!(receiver.try_iter().collect::<Vec<_>>(), [1, 2]);
    Ok(())
}

fn child_nodes() -> Outcome {
    require_version(12, 2)?;
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc::<u32>(2)?;
    let one_more_than = |stream: &Stream, data: &mut BufferRef<u32>, round: usize| {
        let start = stream.alloc_from_host(&[round as u32; 2])?;
        stream.capture(|stream| {
            stream
                .copy(data, &start)
                .and(kernels.increment(stream, data))
        })
    };
    three_ways!(
        stream,
        Child,
        |round| Operation::child(&one_more_than(&stream, &mut data, round)?.0),
        {
            assert_eq!(stream.to_vec(&data)?, [round as u32 + 1; 2]);
        }
    );
    Ok(())
}

fn event_record_nodes() -> Outcome {
    let stream = stream()?;
    let events = [(); 3].map(|()| Event::new(stream.context()).unwrap());
    let mut stall = Stall::new(&stream)?;
    three_ways!(
        stream,
        RecordEvent,
        |round| Operation::record(&events[round]),
        {
            assert!(!events[round].is_complete()? && !events[round].is_complete()?);
            drop(stall);
            events[round].synchronize()?;
            stall = Stall::new(&stream)?;
        }
    );
    drop(stall);
    Ok(())
}

fn event_wait_nodes() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let events = [(); 3].map(|()| Event::new(stream.context()).unwrap());
    let mut stall;
    three_ways!(
        stream,
        WaitEvent,
        |round| {
            stall = Stall::new(&other)?;
            other.record(&events[round])?;
            Operation::wait(&events[round])
        },
        {
            std::thread::sleep(Duration::from_millis(5));
            assert!(
                !stream.is_complete()? && !stream.is_complete()?,
                "round {round}"
            );
            drop(stall);
            stream.synchronize()?;
        }
    );
    Ok(())
}

fn batch_nodes() -> Outcome {
    require_version(11, 7)?;
    let stream = stream()?;
    let mut words = stream.context().alloc_pinned::<u32>(2)?;
    let mut batches = [(); 3].map(|()| MemOpBatch::new());
    for (batch, value) in batches.iter_mut().zip(1..) {
        batch
            .write_value(&mut words, 0, value)?
            .wait_value(&words, 0, Condition::Equal(value))?;
        batch.write_value(&mut words, 1, value * 10)?;
    }
    let parameters = three_ways!(
        stream,
        Batch,
        |round| Operation::run_batch(&batches[round]),
        {
            assert_eq!(
                stream.to_vec(&words)?,
                [round as u32 + 1, (round as u32 + 1) * 10]
            );
        }
    );
    assert!(
        matches!(parameters, Some(NodeParameters::Batch { len: 3, .. })),
        "{parameters:?}"
    );
    Ok(())
}

fn nodes_can_keep_their_priorities() -> Outcome {
    require_version(11, 7)?;
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let urgent = Stream::with_priority(stream.context(), -1)?;
    let (graph, priority) =
        urgent.capture(|stream| kernels.increment(stream, &mut data).and(stream.priority()))?;
    stream.launch_graph(&graph.instantiate_with_flags(InstantiateFlags::NODE_PRIORITIES)?)?;
    assert_eq!(
        (stream.to_vec(&data)?, priority),
        (vec![1], urgent.priority()?)
    );
    Ok(())
}

tests![
    kernel_nodes,
    emulated kernel_nodes_and_whole_updates_on_the_oldest_driver,
    a_kernel_node_is_checked_like_a_launch,
    cooperative_kernel_nodes,
    cluster_kernel_nodes,
    copy_nodes,
    fill_nodes,
    a_fill_node_is_updated_to_a_value_of_another_pattern,
    region_and_wide_fills_and_copies_leave_the_gaps,
    fills_and_copies_reach_beyond_four_gibibytes,
    bad_copies_and_fills_are_refused,
    operations_on_nothing_are_empty_nodes,
    host_nodes,
    a_host_node_that_panics_runs_again,
    child_nodes,
    event_record_nodes,
    event_wait_nodes,
    batch_nodes,
    nodes_can_keep_their_priorities,
];
