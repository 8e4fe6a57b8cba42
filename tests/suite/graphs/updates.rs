//! Updating an instantiated graph.

use std::sync::Arc;

use cuda_driver::graph::{Graph, Operation};
use cuda_driver::{DeviceBuffer, Status, Stream};
use cuda_tests::{Outcome, Stall, require_version, stream, tests};

use super::{assert_refused, increment, is_released, last_node, setup};

/// A buffer whose end shows in the count of the `Arc`.
fn watched(
    stream: &Stream,
    value: u32,
) -> anyhow::Result<(DeviceBuffer<u32>, Arc<DeviceBuffer<u32>>)> {
    let owner = Arc::new(stream.alloc_from_host(&[value])?);
    // SAFETY: the owner keeps the element, and is not used for anything else.
    Ok((
        unsafe { DeviceBuffer::from_foreign(owner.as_raw(), 1, stream, owner.clone()) }?,
        owner,
    ))
}

pub(super) fn a_second_capture_updates_the_first() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut output = stream.alloc::<u32>(1)?;
    let mut one_more_than = |value| -> anyhow::Result<_> {
        let (input, owner) = watched(&stream, value)?;
        let (graph, ()) = stream.capture(|stream| {
            stream
                .copy(&mut output, &input)
                .and(kernels.increment(stream, &mut output))
        })?;
        Ok((graph, owner))
    };
    let ((first, first_input), (second, second_input)) = (one_more_than(10)?, one_more_than(20)?);
    let mut replay = first.instantiate()?;
    replay.update(&second)?;
    drop((first, second));
    stream.launch_graph(&replay)?;
    assert_eq!(cuda_tests::stream()?.to_vec(&output)?, [21]);
    stream.synchronize()?;
    assert!(is_released(&first_input) && Arc::strong_count(&second_input) == 2);
    Ok(())
}

fn a_queued_launch_keeps_what_an_update_replaces() -> Outcome {
    let stream = stream()?;
    let ((old, old_owner), (new, _)) = (watched(&stream, 1)?, watched(&stream, 2)?);
    let (mut first, mut second) = (stream.alloc::<u32>(1)?, stream.alloc::<u32>(1)?);
    let (graph, node) = stream.capture(|stream| {
        stream
            .copy(&mut first, &old)
            .and_then(|()| last_node(stream))
    })?;
    let mut replay = graph.instantiate()?;
    drop((graph, old));

    let stall = Stall::new(&stream)?;
    stream.launch_graph(&replay)?;
    replay.set(node, Operation::copy(&mut second, &new))?;
    drop(new);
    stream.launch_graph(&replay)?;
    assert_eq!(Arc::strong_count(&old_owner), 2);
    drop(stall);
    let other = cuda_tests::stream()?;
    assert_eq!([other.to_vec(&second)?, other.to_vec(&first)?], [[2], [1]]);
    stream.synchronize()?;
    assert!(is_released(&old_owner));
    Ok(())
}

fn a_refused_update_says_why_and_changes_nothing() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let mut replay = stream
        .capture(|stream| kernels.increment(stream, &mut data))?
        .0
        .instantiate()?;
    let longer = stream.capture(|stream| {
        kernels
            .increment(stream, &mut data)
            .and(kernels.increment(stream, &mut data))
    });
    let other_kind = stream.capture(|stream| stream.fill(&mut data, 9));
    for ((graph, ()), words) in [
        (longer?, "nodes or edges differ"),
        (other_kind?, "another kind"),
    ] {
        let error = replay.update(&graph).unwrap_err();
        assert!(
            error.status() == Some(Status::GraphExecUpdateFailure)
                && error.to_string().contains(words),
            "{error}"
        );
    }
    drop(kernels);
    stream.launch_graph(&replay)?;
    assert_eq!(stream.to_vec(&data)?, [1]);
    Ok(())
}

fn no_update_can_make_two_nodes_race() -> Outcome {
    let stream = stream()?;
    let [mut a, mut b, mut c] = [(); 3].map(|()| stream.alloc_zeroed::<u8>(1).unwrap());
    let mut graph = Graph::new(stream.context())?;
    let left = graph.add(&[], Operation::fill(&mut a, 1))?;
    let right = graph.add(&[], Operation::fill(&mut b, 2))?;
    let mut replay = graph.instantiate()?;
    assert_refused(replay.set(left, Operation::fill(&mut b, 3)), "could race");
    replay.set(right, Operation::fill(&mut c, 4))?;
    replay.set(left, Operation::fill(&mut b, 5))?;

    // An edge that the graph gains later is not in the instantiation.
    let mut other = graph.try_clone()?;
    graph.add_dependency(left, right)?;
    assert_refused(replay.set(left, Operation::fill(&mut c, 6)), "could race");
    stream.launch_graph(&replay)?;
    assert_eq!(
        [&a, &b, &c].map(|buffer| stream.to_vec(buffer).unwrap()[0]),
        [0, 5, 4]
    );

    other.set(left, Operation::fill(&mut b, 7))?;
    assert_refused(replay.update(&other), "could race");
    other.set(left, Operation::fill(&mut a, 8))?;
    replay.update(&other)?;
    assert_refused(replay.set(left, Operation::fill(&mut b, 9)), "could race");
    stream.launch_graph(&replay)?;
    assert_eq!(
        [&a, &b].map(|buffer| stream.to_vec(buffer).unwrap()[0]),
        [8, 2]
    );
    Ok(())
}

fn nodes_can_be_updated_after_a_whole_update() -> Outcome {
    let (stream, kernels) = setup()?;
    let (mut first, mut second) = (
        stream.alloc_zeroed::<u32>(1)?,
        stream.alloc_zeroed::<u32>(1)?,
    );
    let mut graph = Graph::new(stream.context())?;
    let fill = graph.add(&[], Operation::fill(&mut first, 10))?;
    let kernel = graph.add(&[fill], increment(&kernels, &mut first))?;
    let mut replay = graph.instantiate()?;
    graph.set(fill, Operation::fill(&mut second, 20))?;
    for source in [&graph, &graph.try_clone()?] {
        replay.update(source)?;
        replay.set(kernel, increment(&kernels, &mut second))?;
        stream.launch_graph(&replay)?;
        assert_eq!(
            [stream.to_vec(&first)?, stream.to_vec(&second)?],
            [[0], [21]]
        );
    }
    Ok(())
}

fn a_node_can_be_switched_off_and_on() -> Outcome {
    require_version(11, 7)?;
    let (stream, kernels) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let (graph, node) = stream.capture(|stream| {
        kernels
            .increment(stream, &mut data)
            .and_then(|()| last_node(stream))
    })?;
    let mut replay = graph.instantiate()?;
    for enabled in [false, true] {
        replay.set_enabled(node, enabled)?;
        stream.launch_graph(&replay)?;
        assert_eq!(
            (replay.is_enabled(node)?, stream.to_vec(&data)?),
            (enabled, vec![enabled.into()])
        );
    }
    Ok(())
}

fn a_node_can_be_updated_after_its_first_module_is_unloaded() -> Outcome {
    let (stream, first) = setup()?;
    let mut data = stream.alloc_zeroed::<u32>(1)?;
    let mut graph = Graph::new(stream.context())?;
    let node = graph.add(&[], increment(&first, &mut data))?;
    let mut replay = graph.instantiate()?;
    drop((graph, first));
    for count in 1..=3 {
        let (_, next) = setup()?;
        replay.set(node, increment(&next, &mut data))?;
        stream.launch_graph(&replay)?;
        stream.context().synchronize()?;
        assert_eq!(stream.to_vec(&data)?, [count]);
    }
    Ok(())
}

tests![
    a_second_capture_updates_the_first,
    a_queued_launch_keeps_what_an_update_replaces,
    a_refused_update_says_why_and_changes_nothing,
    no_update_can_make_two_nodes_race,
    nodes_can_be_updated_after_a_whole_update,
    a_node_can_be_switched_off_and_on,
    isolated a_node_can_be_updated_after_its_first_module_is_unloaded,
];
