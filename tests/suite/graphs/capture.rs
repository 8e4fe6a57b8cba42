//! Capturing one stream.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use cuda_driver::graph::{NodeKind, NodeParameters};
use cuda_driver::virtual_memory::GrowableBuffer;
use cuda_driver::{Error, Event, EventFlags, Stream};
use cuda_sys::CUresult;
use cuda_tests::{Outcome, assert_err, emulator, require_cache, stream, tests};

use super::{assert_refused, last_node, run, setup};

fn captured_work_runs_only_at_each_launch() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut counter = stream.alloc_zeroed::<u32>(3)?;
    let (graph, ()) = stream.capture(|stream| kernels.increment(stream, &mut counter))?;
    assert_eq!(stream.to_vec(&counter)?, [0; 3]);

    let replay = graph.instantiate()?;
    stream.upload_graph(&replay)?;
    assert_eq!(stream.to_vec(&counter)?, [0; 3]);
    (0..5).try_for_each(|_| stream.launch_graph(&replay))?;
    assert_eq!(stream.to_vec(&counter)?, [5; 3]);
    Ok(())
}

fn an_empty_capture_runs() -> Outcome {
    let stream = stream()?;
    let (graph, nothing) = stream.capture(|stream| stream.alloc_zeroed::<u64>(0))?;
    assert!(graph.nodes()?.is_empty() && nothing.is_empty());
    run(&stream, &graph)?;
    Ok(stream.synchronize()?)
}

fn fills_of_any_width_and_pinned_copies_are_captured() -> Outcome {
    let stream = stream()?;
    let mut host = stream.context().alloc_pinned::<[u64; 3]>(5)?;
    let (graph, ()) = stream.capture(|stream| {
        let mut wide = stream.alloc(5)?;
        stream.fill(&mut wide, [1u64, 2, 3])?;
        stream.copy(&mut host, &wide)
    })?;
    run(&stream, &graph)?;
    assert_eq!(*host.read()?, [[1, 2, 3]; 5]);
    Ok(())
}

fn a_dropped_temporary_makes_room_for_the_next() -> Outcome {
    require_cache()?;
    let (stream, kernels) = setup()?;
    let one = stream.alloc_from_host(&[1.0f32; 64])?;
    let mut addresses = std::collections::HashSet::new();
    let (graph, sum) = stream.capture(|stream| {
        let mut sum = stream.alloc_zeroed::<f32>(64)?;
        for _ in 0..50 {
            let mut next = stream.alloc(64)?;
            kernels.add(stream, &mut next, &sum, &one)?;
            addresses.insert(next.as_raw());
            sum = next;
        }
        Ok(sum)
    })?;
    assert_eq!(addresses.len(), 2);
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&sum)?, [50.0; 64]);
    Ok(())
}

fn calls_that_wait_or_borrow_are_refused_and_the_capture_goes_on() -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc_zeroed::<u8>(4)?;
    let mut large = stream.alloc::<u8>(3 << 20)?;
    let other = stream.capture(|_| Ok(()))?.0.instantiate()?;
    let (graph, ()) = stream.capture(|stream| {
        assert_err!(stream.synchronize(), Error::Capturing { .. });
        assert_err!(stream.is_complete(), Error::Capturing { .. });
        assert_err!(stream.to_vec(&data), Error::Capturing { .. });
        assert_err!(stream.to_vec(&large), Error::Capturing { .. });
        assert_err!(
            stream.copy_from_host(&mut data, &[1; 4]),
            Error::Capturing { .. }
        );
        assert_err!(
            stream.copy_from_host(&mut large, &vec![1; 3 << 20]),
            Error::Capturing { .. }
        );
        assert_err!(stream.launch_graph(&other), Error::Capturing { .. });
        assert_err!(stream.context().synchronize(), Error::Busy { .. });
        assert_err!(stream.device().reset(), Error::Busy { .. });
        stream.fill(&mut data, 9)
    })?;
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&data)?, [9; 4]);
    Ok(())
}

fn other_streams_and_threads_work_during_a_capture() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(2)?;
    let elsewhere = |stream: &Stream| {
        let pinned = stream.context().alloc_pinned::<u32>(1)?;
        assert_eq!(*pinned.read()?, [0]);
        stream.to_vec(&stream.alloc_from_host(&[3u32])?)
    };
    let (graph, ()) = stream.capture(|private| {
        kernels.increment(private, &mut data)?;
        assert_eq!(stream.to_vec(&data)?, [0, 0]);
        assert_eq!(elsewhere(&stream)?, [3]);
        let answer =
            thread::scope(|scope| scope.spawn(|| elsewhere(&cuda_tests::stream()?)).join());
        assert_eq!(answer.unwrap()?, [3]);
        // The private stream itself may be used from any thread.
        thread::scope(|scope| scope.spawn(|| kernels.increment(private, &mut data)).join()).unwrap()
    })?;
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&data)?, [2, 2]);
    Ok(())
}

fn unmapping_and_unregistering_leave_a_capture_valid() -> Outcome {
    cuda_tests::require_virtual_memory()?;
    let (stream, host) = (stream()?, vec![0u8; 4096]);
    let (context, mut data) = (stream.context(), stream.alloc::<u8>(1)?);
    let mut growable = GrowableBuffer::<u8>::new(context, 1)?;
    growable.reserve(1)?;
    let (begun, has_begun) = mpsc::channel();
    let (released, is_released) = mpsc::channel::<()>();
    let record = move |private: &Stream| {
        begun.send(()).unwrap();
        assert!(is_released.recv().is_err());
        private.fill(&mut data, 7).map(|()| data)
    };
    let (graph, data) = thread::scope(|scope| {
        let capturing = context.with_registered(&host, |_| {
            let capturing = scope.spawn(|| stream.capture(record));
            has_begun.recv().unwrap();
            capturing
        });
        let shrunk = growable.shrink_to_fit();
        drop(released);
        shrunk.and(capturing?.join().unwrap())
    })?;
    assert_eq!(growable.capacity(), 0);
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&data)?, [7]);
    Ok(())
}

fn a_wait_for_the_context_never_invalidates_a_capture() -> Outcome {
    let stream = stream()?;
    let (context, is_over) = (stream.context(), AtomicBool::new(false));
    let mut data = stream.alloc::<u8>(1)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                assert!(matches!(
                    context.synchronize(),
                    Ok(()) | Err(Error::Busy { .. })
                ));
                context.trim().unwrap();
            }
        });
        let captured =
            (0..300).try_for_each(|_| stream.capture(|stream| stream.fill(&mut data, 1)).map(drop));
        is_over.store(true, Ordering::Relaxed);
        Ok(captured?)
    })
}

fn an_error_or_a_panic_leaves_everything_usable() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(2)?;
    let mut begin = |stream: &Stream| {
        kernels.increment(&stream.fork()?, &mut data)?;
        stream.alloc_zeroed::<u32>(100)
    };
    let failed = stream.capture(|stream| begin(stream).and(Err::<(), _>(Error::TimedOut)));
    assert_err!(failed, Error::TimedOut);
    let give_up = |stream: &Stream| -> cuda_driver::Result<()> {
        let _temporary = begin(stream)?;
        std::panic::resume_unwind(Box::new("on purpose"))
    };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(give_up))).is_err());

    stream.context().synchronize()?;
    run(
        &stream,
        &stream
            .capture(|stream| kernels.increment(stream, &mut data))?
            .0,
    )?;
    assert_eq!(stream.to_vec(&data)?, [1, 1]);
    Ok(())
}

fn a_private_stream_that_escapes_gives_errors() -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc_zeroed::<u32>(2)?;
    let (_graph, escaped) = stream.capture(|stream| Ok([stream.clone(), stream.fork()?]))?;
    for escaped in escaped {
        assert_refused(escaped.fill(&mut data, 1), "ended");
        assert_refused(escaped.alloc::<u8>(1), "ended");
        assert_refused(escaped.to_vec(&data), "ended");
        assert_refused(escaped.synchronize(), "ended");
        assert_refused(escaped.fork(), "ended");
        assert_refused(escaped.record(&Event::new(stream.context())?), "ended");
        assert_refused(escaped.capture(|_| Ok(())), "ended");
        assert_refused(escaped.into_raw().map_err(Error::from), "private");
    }
    assert_eq!(stream.to_vec(&data)?, [0, 0]);
    Ok(())
}

fn a_capture_inside_a_capture_is_a_graph_of_its_own() -> Outcome {
    let stream = stream()?;
    let (outer, (inner, ones, twos)) = stream.capture(|stream| {
        let filled = |stream: &Stream, value: u32| {
            let mut buffer = stream.alloc(2)?;
            stream.fill(&mut buffer, value).map(|()| buffer)
        };
        let ones = filled(stream, 1)?;
        let (inner, twos) = stream.capture(|stream| filled(stream, 2))?;
        Ok((inner, ones, twos))
    })?;
    assert_eq!((outer.nodes()?.len(), inner.nodes()?.len()), (1, 1));
    run(&stream, &outer).and(run(&stream, &inner))?;
    assert_eq!(
        [stream.to_vec(&ones)?, stream.to_vec(&twos)?],
        [[1, 1], [2, 2]]
    );
    Ok(())
}

fn a_capture_can_start_from_the_default_streams() -> Outcome {
    let context = cuda_tests::context()?;
    for stream in [Stream::legacy(&context), Stream::per_thread(&context)] {
        let (graph, zeros) = stream.capture(|stream| stream.alloc_zeroed::<u32>(2))?;
        run(&stream, &graph)?;
        assert_eq!(stream.to_vec(&zeros)?, [0, 0]);
    }
    Ok(())
}

fn captured_events_take_the_time_of_each_replay() -> Outcome {
    let (stream, kernels) = setup()?;
    let timer = || Event::with_flags(stream.context(), EventFlags::TIMING);
    let (start, end, pause) = (timer()?, timer()?, std::time::Duration::from_millis(2));
    let (graph, ()) = stream.capture(|stream| {
        stream.record(&start)?;
        kernels.spin(stream, pause)?;
        stream.record(&end)
    })?;
    let kinds = graph
        .nodes()?
        .into_iter()
        .map(|node| graph.kind(node).unwrap());
    assert_eq!(
        kinds.filter(|&kind| kind == NodeKind::RecordEvent).count(),
        2
    );
    assert_err!(end.elapsed_since(&start), Error::InvalidArgument { .. });
    run(&stream, &graph)?;
    let elapsed = end.elapsed_since(&start)?;
    assert!(elapsed >= pause / 2 || !cuda_tests::on_gpu(), "{elapsed:?}");
    Ok(())
}

fn captured_nodes_can_be_inspected() -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut first, mut second) = (stream.alloc::<u32>(300)?, stream.alloc::<u32>(300)?);
    let (graph, nodes) = stream.capture(|stream| {
        let fill = stream
            .fill(&mut first, 1000)
            .and_then(|()| last_node(stream))?;
        let copy = stream
            .copy(&mut second, &first)
            .and_then(|()| last_node(stream))?;
        kernels.increment(stream, &mut second)?;
        Ok([fill, copy, last_node(stream)?])
    })?;
    let found = nodes.map(|node| graph.parameters(node).unwrap().unwrap());
    let is_expected = matches!(
        found,
        [
            NodeParameters::Fill { word: 1000, width: 300, .. },
            NodeParameters::Copy { extent, .. },
            NodeParameters::Kernel { grid, .. },
        ] if extent.width == 1200 && grid.x == 2
    );
    assert!(is_expected, "{found:?}");
    Ok(())
}

fn capture_information_follows_the_capture() -> Outcome {
    let stream = stream()?;
    assert_eq!(
        (stream.is_capturing()?, stream.capture_info()?),
        (false, None)
    );
    let (graph, info) = stream.capture(|private| {
        assert!(private.is_capturing()? && !stream.is_capturing()?);
        let before = private.capture_info()?.unwrap();
        assert_eq!(before.dependencies, Some(Vec::new()));
        private.alloc_zeroed::<u32>(1)?;
        assert!(before.id.is_some() && private.fork()?.capture_info()?.unwrap().id == before.id);
        private.capture_info()
    })?;
    assert_eq!(info.unwrap().dependencies, Some(graph.nodes()?));
    assert_refused(stream.set_capture_dependencies(&[]), "private");
    Ok(())
}

fn a_failure_of_any_call_leaves_everything_usable() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(2)?;
    cuda_tests::allow_leaks();
    for export in cuda_sys::Export::all() {
        let name = export.name();
        let is_relevant = ["cuStream", "cuEvent", "cuGraph"]
            .iter()
            .any(|area| name.starts_with(area));
        for calls_before in (0..).take_while(|_| is_relevant) {
            emulator().fail_call(Some(export), calls_before, CUresult::CUDA_ERROR_UNKNOWN);
            let attempt = stream.capture(|stream| {
                stream.fork()?.fill(&mut data, 1)?;
                kernels.increment(stream, &mut data)
            });
            let attempt = attempt.and_then(|(graph, ())| run(&stream, &graph));
            let was_not_reached = emulator().cancel_failures() != 0;
            stream.context().synchronize()?;
            if attempt.is_ok() {
                assert_eq!(
                    stream.to_vec(&data)?,
                    [2, 2],
                    "{name} after {calls_before} calls"
                );
            }
            stream.fill(&mut data, 0)?;
            if was_not_reached {
                attempt?;
                break;
            }
        }
    }
    Ok(())
}

tests![
    captured_work_runs_only_at_each_launch,
    an_empty_capture_runs,
    fills_of_any_width_and_pinned_copies_are_captured,
    a_dropped_temporary_makes_room_for_the_next,
    calls_that_wait_or_borrow_are_refused_and_the_capture_goes_on,
    other_streams_and_threads_work_during_a_capture,
    unmapping_and_unregistering_leave_a_capture_valid,
    a_wait_for_the_context_never_invalidates_a_capture,
    an_error_or_a_panic_leaves_everything_usable,
    a_private_stream_that_escapes_gives_errors,
    a_capture_inside_a_capture_is_a_graph_of_its_own,
    a_capture_can_start_from_the_default_streams,
    captured_events_take_the_time_of_each_replay,
    captured_nodes_can_be_inspected,
    capture_information_follows_the_capture,
    emulated a_failure_of_any_call_leaves_everything_usable,
];
