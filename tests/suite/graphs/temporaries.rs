//! What a capture allocates: reused within it, and shared between graphs.

use cuda_driver::graph::{Graph, GraphExec, Operation, SharedTemporaries};
use cuda_driver::{BufferRef, Error, Result, Stream};
use cuda_sys::Export;
use cuda_tests::*;

const MIB: usize = 1 << 20;

/// A graph that passes `batch` through a temporary of as many MiB.
fn step(
    stream: &Stream,
    shared: &SharedTemporaries,
    batch: usize,
    output: &mut BufferRef<u8>,
) -> Result<GraphExec> {
    let (graph, ()) = stream.capture_sharing(shared, |stream| {
        let mut hidden = stream.alloc::<u8>(batch * MIB)?;
        stream.fill(&mut hidden, batch as u8)?;
        stream.copy(output, &*hidden.slice(..output.len())?)
    })?;
    graph.instantiate()
}

fn graphs_for_16_batch_sizes_hold_the_temporaries_of_the_largest() -> Outcome {
    require_cache().and_then(|()| require_virtual_memory())?;
    let (context, streams) = (context()?, [stream()?, stream()?]);
    let ascending: Vec<usize> = (1..=16).collect();
    for batches in [ascending.iter().rev().copied().collect(), ascending] {
        let shared = SharedTemporaries::new(&context)?;
        let mut steps = Vec::new();
        for batch in batches {
            let mut output = streams[0].alloc::<u8>(4)?;
            steps.push((
                batch,
                step(&streams[0], &shared, batch, &mut output)?,
                output,
            ));
        }
        drop(shared);
        assert_eq!(context.memory_status()?.held_by_graphs, 16 * MIB);
        // Nothing but the shared memory orders these launches.
        for (batch, graph, _) in &steps {
            streams[batch % 2].launch_graph(graph)?;
        }
        for (batch, _, output) in &steps {
            assert_eq!(streams[0].to_vec(output)?, [*batch as u8; 4]);
        }
        drop(steps);
        context.synchronize()?;
        assert_eq!(context.memory_status()?.allocated, 0);
    }
    Ok(())
}

fn without_virtual_memory_each_graph_keeps_its_own() -> Outcome {
    emulator().hide(Export::cu_mem_address_reserve);
    let (context, stream) = (context()?, stream()?);
    let (shared, mut output) = (SharedTemporaries::new(&context)?, stream.alloc::<u8>(4)?);
    let steps = [
        step(&stream, &shared, 1, &mut output)?,
        step(&stream, &shared, 2, &mut output)?,
    ];
    stream.launch_graph(&steps[1])?;
    assert_eq!(stream.to_vec(&output)?, [2; 4]);
    assert_eq!(context.memory_status()?.held_by_graphs, 3 * MIB);
    Ok(())
}

fn a_shared_temporary_cannot_leave_its_capture() -> Outcome {
    let (stream, other) = (stream()?, stream()?);
    let shared = SharedTemporaries::new(stream.context())?;
    let returned = stream.capture_sharing(&shared, |stream| stream.alloc_zeroed::<u8>(4));
    super::assert_refused(returned, "allocate results before the capture");

    let (mut output, mut smuggled) = (stream.alloc::<u8>(4)?, None);
    let kept = stream.capture_sharing(&shared, |stream| {
        stream.alloc::<u8>(4).map(|buffer| smuggled = Some(buffer))
    });
    super::assert_refused(kept, "outlives");
    stream.launch_graph(&step(&stream, &shared, 1, &mut output)?)?;
    assert_eq!(stream.to_vec(&output)?, [1; 4]);

    require_cache().and_then(|()| require_virtual_memory())?;
    let mut smuggled = smuggled.unwrap();
    super::assert_refused(other.fill(&mut smuggled, 0), "only its own streams");
    super::assert_refused(smuggled.split_off(2), "only its own streams");
    stream.capture_sharing(&shared, |stream| {
        let mut temporary = stream.alloc::<u8>(4)?;
        super::assert_refused(other.fill(&mut temporary, 0), "only its own streams");
        super::assert_refused(temporary.with_ptr(&other, |_| ()), "only its own streams");
        temporary.with_ptr_mut(stream, |_| ())
    })?;
    Ok(())
}

fn a_sharing_capture_returns_the_closures_own_error() -> Outcome {
    let stream = stream()?;
    let shared = SharedTemporaries::new(stream.context())?;
    let failed = stream.capture_sharing(&shared, |_| Outcome::Err(anyhow::anyhow!("planted")));
    assert_eq!(failed.unwrap_err().to_string(), "planted");
    let too_much = stream.capture_sharing(&shared, |stream| stream.alloc::<u8>(1 << 50));
    assert_err!(too_much, Error::OutOfMemory { .. });
    Ok(())
}

fn a_capture_reuses_dropped_blocks_beside_many_live_ones() -> Outcome {
    require_cache()?;
    let stream = stream()?;
    let (_graph, live) = stream.capture(|stream| {
        let layer = |_| {
            let temporary = stream.alloc_zeroed::<u8>(512)?;
            let mut output = stream.alloc::<u8>(512)?;
            stream.copy(&mut output, &temporary).map(|()| output)
        };
        (0..300).map(layer).collect::<Result<Vec<_>>>()
    })?;
    let status = stream.context().memory_status()?;
    assert_eq!(
        (status.allocated, status.held_by_graphs),
        ((live.len() + 1) * 512, 512)
    );
    Ok(())
}

fn a_graph_cannot_contain_one_that_shares_its_temporaries() -> Outcome {
    require_cache().and_then(|()| require_virtual_memory())?;
    let stream = stream()?;
    let shared = SharedTemporaries::new(stream.context())?;
    let capture = |value, output: &mut BufferRef<u8>| {
        stream.capture_sharing(&shared, |stream| {
            let mut hidden = stream.alloc::<u8>(4)?;
            stream.fill(&mut hidden, value)?;
            stream.copy(output, &hidden)
        })
    };
    let (mut one, mut two) = (stream.alloc::<u8>(4)?, stream.alloc::<u8>(4)?);
    let (mut first, ()) = capture(1, &mut one)?;
    let (second, ()) = capture(2, &mut two)?;
    let nested = first.add(&[], Operation::child(&second));
    super::assert_refused(nested, "share their temporaries");

    let mut parent = Graph::new(stream.context())?;
    let earlier = parent.add(&[], Operation::child(&first))?;
    let later = parent.add(&[], Operation::child(&second))?;
    super::assert_refused(parent.instantiate(), "could race");
    parent.add_dependency(earlier, later)?;
    super::run(&stream, &parent)?;
    assert_eq!(stream.to_vec(&one)?, [1; 4]);
    assert_eq!(stream.to_vec(&two)?, [2; 4]);
    Ok(())
}

tests![
    isolated graphs_for_16_batch_sizes_hold_the_temporaries_of_the_largest,
    emulated without_virtual_memory_each_graph_keeps_its_own,
    a_shared_temporary_cannot_leave_its_capture,
    a_sharing_capture_returns_the_closures_own_error,
    isolated a_capture_reuses_dropped_blocks_beside_many_live_ones,
    a_graph_cannot_contain_one_that_shares_its_temporaries,
];
