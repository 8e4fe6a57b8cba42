//! Capture into a graph that exists.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use cuda_driver::graph::{Graph, Operation};
use cuda_driver::{Error, Result, Stream, Version};
use cuda_tests::{Outcome, assert_err, emulator, require_version, tests};

use super::{assert_refused, driver, increment, last_node, run, setup};

fn captured_nodes_run_between_explicit_ones() -> Outcome {
    require_version(12, 3)?;
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc::<u32>(4)?;
    let mut other = stream.alloc::<u32>(4)?;
    let mut graph = Graph::new(stream.context())?;
    let fill = graph.add(&[], Operation::fill(&mut data, 10))?;
    graph.add(&[], Operation::fill(&mut other, 1))?;
    let (last, copy) = stream.capture_into(&mut graph, &[fill], |private| {
        let mut temporary = private.alloc::<u32>(4)?;
        private.copy(&mut temporary, &data)?;
        kernels.increment(&private.fork()?, &mut temporary)?;
        private.copy(&mut data, &temporary)?;
        last_node(private)
    })?;
    assert!(last.contains(&copy) && graph.dependents(fill)?.len() == 1);
    graph.add(&last, increment(&kernels, &mut data))?;
    assert_eq!(graph.nodes()?.len(), 6);
    drop(kernels);
    stream.context().trim()?;
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&data)?, [12; 4]);
    assert_eq!(stream.to_vec(&other)?, [1; 4]);

    assert_eq!(
        stream
            .capture_into(&mut graph, &[fill], |_| Ok::<_, Error>(()))?
            .0,
        [fill]
    );
    Ok(())
}

fn new_nodes_that_race_with_earlier_ones_are_refused() -> Outcome {
    require_version(12, 3)?;
    let (stream, _) = setup()?;
    let mut data = stream.alloc::<u32>(4)?;
    let (mut graph, ()) = stream.capture(|private| private.fill(&mut data, 1))?;
    stream.capture_into(&mut graph, &[], |private| private.fill(&mut data, 2))?;
    assert_refused(graph.instantiate(), "could race");
    Ok(())
}

fn an_error_or_a_panic_leaves_the_graph_as_it_was() -> Outcome {
    require_version(12, 3)?;
    let (stream, _) = setup()?;
    let mut data = stream.alloc::<u32>(4)?;
    let mut graph = Graph::new(stream.context())?;
    let fill = graph.add(&[], Operation::fill(&mut data, 1))?;
    let failed = stream.capture_into(&mut graph, &[fill], |private| {
        private.fill(&mut data, 2)?;
        private.synchronize()
    });
    assert_err!(failed, Error::Capturing { .. });
    let panics = |private: &Stream| -> Result<()> {
        private.fill(&mut data, 3)?;
        resume_unwind(Box::new("planted"))
    };
    let capture = || stream.capture_into(&mut graph, &[fill], panics);
    assert!(catch_unwind(AssertUnwindSafe(capture)).is_err());
    assert_eq!(graph.nodes()?, [fill]);

    let replay = graph.instantiate()?;
    assert_err!(
        stream.capture_into(&mut graph, &[], |_| Ok::<_, Error>(())),
        Error::Busy { .. }
    );
    stream.launch_graph(&replay)?;
    assert_eq!(stream.to_vec(&data)?, [1; 4]);
    let mut another = Graph::new(stream.context())?;
    assert_refused(
        stream.capture_into(&mut another, &[fill], |_| Ok::<_, Error>(())),
        "not in this graph",
    );
    Ok(())
}

fn a_graph_whose_capture_the_driver_invalidated_is_never_used_again() -> Outcome {
    require_version(12, 3)?;
    let (stream, _) = setup()?;
    let mut graph = Graph::new(stream.context())?;
    let invalidate = |private: &Stream| {
        // SAFETY: the stream is alive. Waiting for it is what another library might do by mistake.
        let wait = || unsafe { driver!(cu_stream_synchronize(private.as_raw())) };
        private.context().with_current(wait)
    };
    assert!(stream.capture_into(&mut graph, &[], invalidate).is_err());
    assert_refused(graph.nodes(), "the graph is lost");
    assert_refused(graph.instantiate(), "the graph is lost");
    Ok(stream.context().synchronize()?)
}

fn an_old_driver_says_what_it_needs() -> Outcome {
    emulator().set_driver_version(Version::new(12, 2));
    let (stream, _) = setup()?;
    let mut graph = Graph::new(stream.context())?;
    assert_err!(
        stream.capture_into(&mut graph, &[], |_| Ok::<_, Error>(())),
        Error::DriverTooOld { .. }
    );
    graph.instantiate()?;
    Ok(stream.context().synchronize()?)
}

tests![
    captured_nodes_run_between_explicit_ones,
    new_nodes_that_race_with_earlier_ones_are_refused,
    an_error_or_a_panic_leaves_the_graph_as_it_was,
    isolated a_graph_whose_capture_the_driver_invalidated_is_never_used_again,
    emulated an_old_driver_says_what_it_needs,
];
