//! Allocation and free nodes.

use cuda_driver::graph::{Graph, NodeKind, NodeParameters, Operation};
use cuda_tests::{Outcome, stream, tests};

use super::{assert_refused, increment, run, setup};

fn a_graph_allocates_uses_and_frees_in_each_run() -> Outcome {
    let (stream, kernels) = setup()?;
    let mut total = stream.alloc_zeroed::<u32>(100)?;
    let mut graph = Graph::new(stream.context())?;
    let (alloc, mut scratch) = graph.add_alloc::<u32>(&[], 100)?;
    let load = graph.add(&[alloc], Operation::copy(&mut scratch, &total))?;
    let work = graph.add(&[load], increment(&kernels, &mut scratch))?;
    let store = graph.add(&[work], Operation::copy(&mut total, &scratch))?;
    let free = graph.add_free(&[store], &scratch)?;

    assert_eq!(
        [graph.kind(alloc)?, graph.kind(free)?],
        [NodeKind::Alloc, NodeKind::Free]
    );
    let start = scratch.as_raw();
    assert!(
        matches!(graph.parameters(alloc)?, Some(NodeParameters::Alloc { address, bytes: 400, .. }) if address == start)
    );
    assert!(
        matches!(graph.parameters(free)?, Some(NodeParameters::Free { address, .. }) if address == start)
    );
    let mut replay = graph.instantiate()?;
    (0..3).try_for_each(|_| stream.launch_graph(&replay))?;
    replay.set(work, increment(&kernels, &mut scratch.slice_mut(..1)?))?;
    drop((graph, scratch));
    stream.launch_graph(&replay)?;
    assert_eq!(stream.to_vec(&total)?[..2], [4, 3]);
    Ok(())
}

fn its_memory_cannot_be_used_outside_its_life() -> Outcome {
    let stream = stream()?;
    let mut graph = Graph::new(stream.context())?;
    let (alloc, mut scratch) = graph.add_alloc::<u8>(&[], 4)?;
    assert_refused(graph.instantiate(), "no node frees");
    let free = graph.add_free(&[alloc], &scratch)?;
    assert_refused(graph.add_free(&[alloc], &scratch), "freed once");
    let mut outside = stream.alloc::<u8>(4)?;
    let late = graph.add(&[free], Operation::fill(&mut outside, 1))?;
    let mut replay = graph.instantiate()?;
    assert_refused(
        replay.set(late, Operation::fill(&mut scratch, 1)),
        "must run between",
    );
    graph.set(late, Operation::fill(&mut scratch, 1))?;
    assert_refused(replay.update(&graph), "must run between");
    assert_refused(graph.instantiate(), "must run between");

    assert_refused(stream.fill(&mut scratch, 1), "only the nodes");
    assert_refused(stream.to_vec(&scratch), "only the nodes");
    assert_refused(scratch.set_sync_memops(true), "only the nodes");
    assert_refused(scratch.with_ptr(&stream, drop), "only the nodes");
    assert_refused(
        stream.capture(|stream| stream.fill(&mut scratch, 1)),
        "only the nodes",
    );
    let mut other = Graph::new(stream.context())?;
    assert_refused(other.add_free(&[], &scratch), "freed once");
    let in_other = other.add(&[], Operation::fill(&mut scratch, 1));
    assert_refused(in_other, "only the nodes");

    assert_refused(graph.try_clone(), "allocation nodes");
    assert_refused(graph.remove(late), "allocation nodes");
    assert_refused(graph.remove_dependency(alloc, free), "allocation nodes");
    Ok(())
}

fn an_allocation_of_no_elements_runs() -> Outcome {
    let stream = stream()?;
    let mut graph = Graph::new(stream.context())?;
    let (alloc, nothing) = graph.add_alloc::<f32>(&[], 0)?;
    graph.add_free(&[alloc], &nothing)?;
    assert!(nothing.is_empty() && graph.add_alloc::<f32>(&[], usize::MAX).is_err());
    run(&stream, &graph)?;
    Ok(stream.synchronize()?)
}

fn graph_memory_is_shown_and_trimmed() -> Outcome {
    const BYTES: usize = 4 << 20;
    let stream = stream()?;
    let (device, mut graph) = (stream.device(), Graph::new(stream.context())?);
    let (alloc, mut scratch) = graph.add_alloc::<u8>(&[], BYTES)?;
    let fill = graph.add(&[alloc], Operation::fill(&mut scratch, 1))?;
    graph.add_free(&[fill], &scratch)?;
    let replay = graph.instantiate()?;
    stream.launch_graph(&replay).and(stream.synchronize())?;
    let after_run = device.graph_memory()?;
    assert!(
        after_run.reserved >= BYTES && after_run.used_peak >= BYTES,
        "{after_run:?}"
    );

    drop((graph, replay));
    device.trim_graph_memory()?;
    let trimmed = device.graph_memory()?;
    assert!(
        trimmed.reserved == 0 && trimmed.used == 0 && trimmed.reserved_peak >= BYTES,
        "{trimmed:?}"
    );
    device.reset_graph_memory_peaks()?;
    let reset = device.graph_memory()?;
    assert_eq!((reset.used_peak, reset.reserved_peak), (0, 0));
    Ok(())
}

tests![
    a_graph_allocates_uses_and_frees_in_each_run,
    its_memory_cannot_be_used_outside_its_life,
    an_allocation_of_no_elements_runs,
    graph_memory_is_shown_and_trimmed,
];
