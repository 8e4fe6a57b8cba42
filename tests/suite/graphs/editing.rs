//! The shape of a graph, and the races that a shape can allow.

use cuda_driver::Error;
use cuda_driver::graph::{DotFlags, Graph, Operation};
use cuda_tests::{Outcome, assert_err, stream, tests};

use super::{assert_refused, increment, last_node, run, setup};

fn nodes_and_edges_can_be_listed_added_and_removed() -> Outcome {
    let mut graph = Graph::new(&cuda_tests::context()?)?;
    let first = graph.add(&[], Operation::empty())?;
    let second = graph.add(&[first, first], Operation::empty())?;
    let third = graph.add(&[], Operation::empty())?;
    graph.add_dependency(second, third)?;
    let mut edges = graph.edges()?;
    edges.sort();
    assert_eq!(edges, [(first, second), (second, third)]);
    assert_eq!(
        (graph.dependencies(second)?, graph.dependents(second)?),
        (vec![first], vec![third])
    );
    assert_eq!(graph.parameters(first)?, None);

    assert_refused(graph.add_dependency(second, third), "already");
    assert_refused(graph.add_dependency(third, third), "already");
    assert_refused(graph.remove_dependency(first, third), "no edge");
    graph.remove_dependency(second, third)?;
    graph.remove(first)?;
    assert_eq!((graph.nodes()?.len(), graph.edges()?), (2, vec![]));
    Ok(())
}

fn a_removed_or_foreign_node_gives_errors() -> Outcome {
    let context = cuda_tests::context()?;
    let (mut graph, mut other) = (Graph::new(&context)?, Graph::new(&context)?);
    let (removed, foreign) = (
        graph.add(&[], Operation::empty())?,
        other.add(&[], Operation::empty())?,
    );
    let mut replay = graph.instantiate()?;
    graph.remove(removed)?;
    let late = graph.add(&[], Operation::empty())?;
    for node in [removed, foreign] {
        assert_refused(graph.kind(node), "not in this graph");
        assert_refused(graph.add(&[node], Operation::empty()), "not in this graph");
        assert_refused(graph.set(node, Operation::empty()), "not in this graph");
        assert_refused(graph.add_dependency(node, late), "not in this graph");
        assert_refused(graph.remove(node), "not in this graph");
    }
    for node in [removed, foreign, late] {
        assert_refused(replay.set(node, Operation::empty()), "not in this graph");
    }
    Ok(())
}

fn nodes_that_could_race_are_refused_until_they_are_ordered() -> Outcome {
    let (stream, kernels) = setup()?;
    let [mut data, mut left, mut right] = [(); 3].map(|()| stream.alloc::<u32>(2).unwrap());
    let mut graph = Graph::new(stream.context())?;
    let read_left = graph.add(&[], Operation::copy(&mut left, &data))?;
    let read_right = graph.add(&[], Operation::copy(&mut right, &data))?;
    graph.instantiate()?;

    let write = graph.add(&[], Operation::fill(&mut data, 3))?;
    graph.add_dependency(write, read_left)?;
    assert_refused(
        graph.instantiate(),
        &format!("{read_right:?} and {write:?} could race"),
    );
    let between = graph.add(&[write], Operation::empty())?;
    graph.add_dependency(between, read_right)?;
    let rewrite = graph.add(&[read_left], increment(&kernels, &mut data))?;
    assert_refused(
        graph.instantiate(),
        &format!("{read_right:?} and {rewrite:?} could race"),
    );
    graph.add_dependency(read_right, rewrite)?;
    run(&stream, &graph)?;
    assert_eq!(
        [&left, &right, &data].map(|buffer| stream.to_vec(buffer).unwrap()[0]),
        [3, 3, 4]
    );

    graph.remove(between)?;
    assert_refused(graph.instantiate(), "could race");
    assert_refused(
        Graph::new(stream.context())?.add(&[], Operation::child(&graph)),
        "could race",
    );
    Ok(())
}

fn an_edit_of_a_captured_graph_is_checked() -> Outcome {
    let stream = stream()?;
    let (mut left, mut right) = (stream.alloc::<u8>(1)?, stream.alloc::<u8>(1)?);
    let (graph, node) = stream.capture(|stream| {
        stream.fork()?.fill(&mut left, 1)?;
        stream.fill(&mut right, 2).and_then(|()| last_node(stream))
    })?;
    let mut changed = graph.try_clone()?;
    changed.set(node, Operation::fill(&mut left, 2))?;
    assert_refused(changed.instantiate(), "could race");
    let mut extended = graph.try_clone()?;
    extended.add(&[node], Operation::child(&graph))?;
    assert_refused(extended.instantiate(), "could race");
    graph.instantiate()?;
    Ok(())
}

/// Compares the check with a plain search for paths, and lets the emulator's race detector see
/// each graph that passes.
fn random_graphs_are_refused_exactly_if_they_could_race() -> Outcome {
    let stream = stream()?;
    let mut buffers = [(); 4].map(|()| stream.alloc_zeroed::<u8>(1).unwrap());
    let (mut rng, mut verdicts) = (fastrand::Rng::with_seed(1), [0; 2]);
    for _ in 0..200 {
        let mut graph = Graph::new(stream.context())?;
        let (mut nodes, mut ancestors, mut uses) = (Vec::new(), Vec::<u32>::new(), Vec::new());
        let mut could_race = false;
        for _ in 0..rng.usize(2..8) {
            let parents: Vec<_> = (0..nodes.len()).filter(|_| rng.f32() < 0.6).collect();
            let before = parents
                .iter()
                .fold(0, |set, &parent| set | ancestors[parent] | 1 << parent);
            let (dst, step) = (rng.usize(..4), rng.usize(1..4));
            let src = (dst + step) % 4;
            let conflicts =
                |&(other_dst, other_src)| other_dst == dst || other_dst == src || other_src == dst;
            could_race |= uses
                .iter()
                .enumerate()
                .any(|(other, used)| before >> other & 1 == 0 && conflicts(used));
            let [to, from] = buffers.get_disjoint_mut([dst, src])?;
            let after: Vec<_> = parents.iter().map(|&parent| nodes[parent]).collect();
            nodes.push(graph.add(&after, Operation::copy(to, from))?);
            ancestors.push(before);
            uses.push((dst, src));
        }
        assert_eq!(
            run(&stream, &graph).is_err(),
            could_race,
            "{uses:?} after {ancestors:?}"
        );
        verdicts[usize::from(could_race)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count >= 20), "{verdicts:?}");
    Ok(())
}

fn a_cycle_is_refused() -> Outcome {
    let mut graph = Graph::new(&cuda_tests::context()?)?;
    let first = graph.add(&[], Operation::empty())?;
    let second = graph.add(&[first], Operation::empty())?;
    graph.add_dependency(second, first)?;
    assert_refused(graph.instantiate(), "cycle");
    Ok(())
}

fn a_clone_is_changed_on_its_own_by_the_same_names() -> Outcome {
    let stream = stream()?;
    let mut data = stream.alloc::<u32>(1)?;
    let mut graph = Graph::new(stream.context())?;
    let node = graph.add(&[], Operation::fill(&mut data, 1))?;
    let mut clone = graph.try_clone()?;
    clone.set(node, Operation::fill(&mut data, 2))?;
    assert_refused(clone.set(node, Operation::empty()), "`Fill` cannot become");
    for (graph, expected) in [(graph, 1), (clone, 2)] {
        run(&stream, &graph)?;
        assert_eq!(stream.to_vec(&data)?, [expected]);
    }
    Ok(())
}

fn a_graph_is_written_as_dot() -> Outcome {
    let (stream, kernels) = setup()?;
    let (graph, ()) =
        stream.capture(|stream| kernels.increment(stream, &mut stream.alloc_zeroed(1)?))?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("graph.dot");
    graph.write_dot(&path, DotFlags::VERBOSE)?;
    let text = std::fs::read_to_string(&path)?;
    assert!(
        text.starts_with("digraph") && text.matches("\" -> \"").count() == 1,
        "{text}"
    );
    assert_err!(
        graph.write_dot(path.join("below"), DotFlags::empty()),
        Error::Io { .. }
    );
    Ok(())
}

tests![
    nodes_and_edges_can_be_listed_added_and_removed,
    a_removed_or_foreign_node_gives_errors,
    nodes_that_could_race_are_refused_until_they_are_ordered,
    an_edit_of_a_captured_graph_is_checked,
    random_graphs_are_refused_exactly_if_they_could_race,
    a_cycle_is_refused,
    a_clone_is_changed_on_its_own_by_the_same_names,
    a_graph_is_written_as_dot,
];
