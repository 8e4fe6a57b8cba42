//! Conditional nodes.

use cuda_driver::graph::{Condition, Conditional, Graph, NodeKind, Operation};
use cuda_driver::{BufferRef, DeviceBuffer, Function, LaunchConfig, Module, Result, Stream};
use cuda_tests::{Outcome, on_gpu, require_version, stream, tests};

use super::{assert_refused, run, setup};

fn load_count_down(stream: &Stream) -> Result<Function> {
    if !on_gpu() {
        cuda_tests::emulator().register_kernel("test_count_down", |launch| {
            let (condition, counter) = (launch.argument(0)?, launch.argument(1)?);
            let counter = &mut launch.slice_mut::<u32>(counter, 1)?[0];
            let value = std::mem::replace(counter, counter.saturating_sub(1));
            launch.set_conditional(condition, value)
        });
    }
    Module::from_ptx(stream.context(), include_str!("conditional.ptx"))?.function("test_count_down")
}

fn count_down<'a>(
    function: &'a Function,
    condition: Condition,
    counter: &'a mut BufferRef<u32>,
) -> Operation<'a> {
    // SAFETY: it touches one element, and runs only in the condition's graph.
    unsafe { Operation::launch(function, LaunchConfig::new(1, 1), (condition, counter)) }
}

fn writing(stream: &Stream, result: &mut DeviceBuffer<u32>, value: u32) -> Result<Graph> {
    let source = stream.alloc_from_host(&[value])?;
    Ok(stream.capture(|stream| stream.copy(result, &source))?.0)
}

/// What the node writes for the values 0 to 3, if body `n` writes `n + 1`.
fn results(
    choose: impl for<'a> FnOnce(&'a [&'a Graph]) -> Conditional<'a>,
) -> anyhow::Result<Vec<u32>> {
    let stream = stream()?;
    let function = load_count_down(&stream)?;
    let (mut input, mut result) = (stream.alloc::<u32>(1)?, stream.alloc::<u32>(1)?);
    let bodies = [1, 2, 3].map(|value| writing(&stream, &mut result, value).unwrap());
    let mut graph = Graph::new(stream.context())?;
    let condition = graph.new_condition(0)?;
    let decide = graph.add(&[], count_down(&function, condition, &mut input))?;
    let node = graph.add_conditional(&[decide], condition, choose(&bodies.each_ref()))?;
    assert_eq!(graph.kind(node)?, NodeKind::Conditional);
    let (replay, other) = (graph.instantiate()?, cuda_tests::stream()?);
    drop((graph, bodies));
    let result_for = |value| {
        other
            .fill(&mut input, value)
            .and(other.fill(&mut result, 0))?;
        stream.launch_graph(&replay)?;
        Ok(other.to_vec(&result)?[0])
    };
    (0..4).map(result_for).collect()
}

fn an_if_runs_its_body_unless_the_condition_is_zero() -> Outcome {
    require_version(12, 3)?;
    assert_eq!(results(|bodies| Conditional::If(bodies[0]))?, [0, 1, 1, 1]);
    Ok(())
}

fn an_else_and_a_switch_choose_their_bodies() -> Outcome {
    require_version(12, 8)?;
    assert_eq!(
        results(|bodies| Conditional::IfElse(bodies[0], bodies[1]))?,
        [2, 1, 1, 1]
    );
    assert_eq!(results(|bodies| Conditional::Switch(bodies))?, [1, 2, 3, 0]);
    Ok(())
}

fn a_while_loops_on_the_device() -> Outcome {
    require_version(12, 3)?;
    let (stream, kernels) = setup()?;
    let function = load_count_down(&stream)?;
    let (mut remaining, mut rounds) = (
        stream.alloc_from_host(&[4u32])?,
        stream.alloc_zeroed::<u32>(1)?,
    );
    let mut graph = Graph::new(stream.context())?;
    let condition = graph.new_condition(1)?;
    let (mut body, ()) = stream.capture(|stream| kernels.increment(stream, &mut rounds))?;
    body.add(&[], count_down(&function, condition, &mut remaining))?;
    graph.add_conditional(&[], condition, Conditional::While(&body))?;
    let replay = graph.instantiate()?;
    for expected in [5, 6] {
        stream.launch_graph(&replay)?;
        assert_eq!(stream.to_vec(&rounds)?, [expected]);
    }
    Ok(())
}

fn conditions_and_bodies_are_checked() -> Outcome {
    require_version(12, 8)?;
    let stream = stream()?;
    let mut result = stream.alloc::<u32>(1)?;
    let body = writing(&stream, &mut result, 7)?;
    let (mut graph, mut other) = (Graph::new(stream.context())?, Graph::new(stream.context())?);
    let (condition, foreign) = (graph.new_condition(1)?, other.new_condition(1)?);
    assert_refused(graph.instantiate(), "decides no node");
    assert_refused(
        graph.add_conditional(&[], foreign, Conditional::If(&body)),
        "decides one node",
    );
    assert_refused(
        graph.add_conditional(&[], condition, Conditional::Switch(&[])),
        "at least one",
    );
    assert_refused(
        graph.add_conditional(&[], condition, Conditional::If(&other)),
        "cannot be cloned or nested",
    );
    graph.add_conditional(&[], condition, Conditional::If(&body))?;
    assert_refused(
        graph.add_conditional(&[], condition, Conditional::If(&body)),
        "decides one node",
    );
    run(&stream, &graph)?;
    assert_eq!(stream.to_vec(&result)?, [7]);
    graph.add(&[], Operation::fill(&mut result, 0))?;
    assert_refused(graph.instantiate(), "could race");
    Ok(())
}

tests![
    an_if_runs_its_body_unless_the_condition_is_zero,
    an_else_and_a_switch_choose_their_bodies,
    a_while_loops_on_the_device,
    conditions_and_bodies_are_checked,
];
