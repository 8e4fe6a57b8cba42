//! Parallel branches of a capture.

use std::time::Duration;

use cuda_driver::graph::NodeKind;
use cuda_driver::{Event, Stream};
use cuda_tests::{Outcome, stream, tests};

use super::{assert_refused, last_node, run, setup};

fn independent_forks_are_parallel_and_join_at_the_end() -> Outcome {
    let stream = stream()?;
    let (mut left, mut right) = (stream.alloc::<u32>(2)?, stream.alloc::<u32>(2)?);
    let (graph, ()) = stream.capture(|stream| {
        stream.fork()?.fill(&mut left, 1)?;
        stream.fork()?.fork()?.fill(&mut right, 2)
    })?;
    assert_eq!((graph.nodes()?.len(), graph.edges()?), (2, vec![]));
    run(&stream, &graph)?;
    assert_eq!(
        [stream.to_vec(&left)?, stream.to_vec(&right)?],
        [[1, 1], [2, 2]]
    );
    Ok(())
}

fn forks_are_ordered_by_their_memory_and_no_further() -> Outcome {
    let (stream, kernels) = setup()?;
    let [mut shared, mut left, mut right, mut apart] =
        [(); 4].map(|()| stream.alloc::<f32>(4).unwrap());
    let (graph, [write, read_left, read_right, rewrite]) = stream.capture(|stream| {
        let (one, two) = (stream.fork()?, stream.fork()?);
        kernels.spin(stream, Duration::from_millis(1))?;
        let write = stream
            .fill(&mut shared, 1.0)
            .and_then(|()| last_node(stream))?;
        stream.fill(&mut apart, 9.0)?;
        let read_left = one
            .copy(&mut left, &shared)
            .and_then(|()| last_node(&one))?;
        kernels.spin(&two, Duration::from_millis(2))?;
        let read_right = two
            .copy(&mut right, &shared)
            .and_then(|()| last_node(&two))?;
        let rewrite = one.fill(&mut shared, 2.0).and_then(|()| last_node(&one))?;
        Ok([write, read_left, read_right, rewrite])
    })?;
    assert_eq!(graph.dependencies(read_left)?, [write]);
    assert!(!graph.dependencies(read_right)?.contains(&read_left));
    assert!(graph.dependencies(rewrite)?.contains(&read_right));
    run(&stream, &graph)?;
    let values = [&left, &right, &shared].map(|buffer| stream.to_vec(buffer).unwrap()[0]);
    assert_eq!(values, [1.0, 1.0, 2.0]);
    Ok(())
}

fn a_join_or_an_event_orders_what_no_buffer_does() -> Outcome {
    let stream = stream()?;
    let event = Event::new(stream.context())?;
    let step = |stream: &Stream| {
        stream
            .alloc_zeroed::<u8>(1)
            .and_then(|kept| Ok((last_node(stream)?, kept)))
    };
    let (graph, [(first, _), (joined, _), (waited, _)]) = stream.capture(|stream| {
        let (one, two) = (stream.fork()?, stream.fork()?);
        let first = step(&one)?;
        stream.join(&one)?;
        let joined = step(stream)?;
        stream.record(&event)?;
        two.wait(&event)?;
        Ok([first, joined, step(&two)?])
    })?;
    assert_eq!(graph.dependencies(joined)?, [first]);
    let record = graph.dependencies(waited)?[0];
    assert_eq!(
        (graph.kind(record)?, graph.dependencies(record)?),
        (NodeKind::RecordEvent, vec![joined])
    );
    Ok(run(&stream, &graph)?)
}

fn a_temporary_of_a_parallel_branch_is_not_taken() -> Outcome {
    let stream = stream()?;
    let (graph, [first, second]) = stream.capture(|stream| {
        let (one, two) = (stream.fork()?, stream.fork()?);
        let first = one.alloc_zeroed::<u8>(64)?.as_raw();
        Ok([first, two.alloc_zeroed::<u8>(64)?.as_raw()])
    })?;
    assert!(first != second && graph.edges()?.is_empty());
    Ok(())
}

fn replacing_the_dependencies_cannot_cause_a_race() -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut counter, mut other) = (stream.alloc::<u32>(1)?, stream.alloc::<u32>(1)?);
    let (graph, [fill, free, bound, last]) = stream.capture(|stream| {
        let fill = stream
            .fill(&mut counter, 1)
            .and_then(|()| last_node(stream))?;
        stream.set_capture_dependencies(&[])?;
        let free = stream
            .fill(&mut other, 5)
            .and_then(|()| last_node(stream))?;
        stream.set_capture_dependencies(&[])?;
        let bound = kernels
            .increment(stream, &mut counter)
            .and_then(|()| last_node(stream))?;
        stream.add_capture_dependencies(&[free, free])?;
        kernels.spin(stream, Duration::ZERO)?;
        Ok([fill, free, bound, last_node(stream)?])
    })?;
    assert_eq!(
        (graph.dependencies(free)?, graph.dependencies(bound)?),
        (vec![], vec![fill])
    );
    let mut both = graph.dependencies(last)?;
    both.sort();
    assert_eq!(both, [free, bound]);
    run(&stream, &graph)?;
    assert_eq!(
        [stream.to_vec(&counter)?, stream.to_vec(&other)?],
        [[2], [5]]
    );

    stream.capture(|stream| {
        assert_refused(
            stream.add_capture_dependencies(&[fill]),
            "not in this graph",
        );
        Ok(())
    })?;
    Ok(())
}

fn an_ordinary_stream_cannot_slip_into_a_capture() -> Outcome {
    let stream = stream()?;
    let event = Event::new(stream.context())?;
    stream.capture(|private| {
        assert_refused(stream.join(private), "only with each other");
        assert_refused(private.join(&stream), "only with each other");
        private.record(&event)?;
        stream.wait(&event)?;
        assert!(!stream.is_capturing()? && event.is_complete()?);
        Ok(())
    })?;
    Ok(())
}

fn forks_and_joins_work_outside_a_capture() -> Outcome {
    let stream = Stream::with_priority(&cuda_tests::context()?, -1)?;
    let stall = cuda_tests::Stall::new(&stream)?;
    let (fork, joined) = (stream.fork()?, cuda_tests::stream()?);
    joined.join(&fork)?;
    assert_eq!(fork.priority()?, stream.priority()?);
    assert!(!joined.is_complete()? && !joined.is_complete()?);
    drop(stall);
    Ok(joined.synchronize()?)
}

tests![
    independent_forks_are_parallel_and_join_at_the_end,
    forks_are_ordered_by_their_memory_and_no_further,
    a_join_or_an_event_orders_what_no_buffer_does,
    a_temporary_of_a_parallel_branch_is_not_taken,
    replacing_the_dependencies_cannot_cause_a_race,
    an_ordinary_stream_cannot_slip_into_a_capture,
    forks_and_joins_work_outside_a_capture,
];
