//! Costs that must not grow with the number of objects. Each row is the time of one operation, and
//! its ceiling is that time with a tenth as many objects.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use cuda_driver::DeviceBuffer;
use cuda_driver::graph::{Graph, Operation};
use cuda_driver::stream_ops::Signal;

use super::{KIB, Library, Ours, Peer};
use crate::measure::{interleave, timed, timed_loop};
use crate::{Bench, Row, Unit, raw};

/// A size that takes longer is the last, since ten times as much could take minutes.
const PATIENCE: Duration = Duration::from_millis(600);

pub(super) fn growth(bench: &mut Bench, ours: &Ours, _: &Peer) -> Result<()> {
    type Case = fn(&Ours, usize) -> Result<f64>;
    let cases: [(&str, usize, Case); 4] = [
        ("graph_live", 1000, capture_live_buffers),
        ("graph_wide", 1000, check_a_wide_graph),
        ("streams", 40, allocate_among_streams),
        ("signals", 100, synchronize_after_signals),
    ];
    let mut rows = Vec::new();
    for (name, smallest, case) in cases {
        case(ours, smallest)?;
        let mut at_a_tenth = case(ours, smallest)?;
        for size in [10 * smallest, 100 * smallest] {
            ours.give_back()?;
            let start = Instant::now();
            let seconds = case(ours, size)?;
            let row = Row::new(format!("{name}_{size}"), Unit::Microseconds(1), seconds);
            rows.push(row.ceiling(at_a_tenth).reaches(0.5));
            at_a_tenth = seconds;
            if size < 100 * smallest && start.elapsed() > PATIENCE {
                bench.skip(
                    &format!("growth/{name}_{}", 10 * size),
                    "a tenth of it was too slow",
                );
                break;
            }
        }
    }
    bench.report_worst("growth", rows);
    bench.report(instantiate_a_wide_graph(ours, 10_000)?);
    Ok(())
}

fn capture_live_buffers(ours: &Ours, buffers: usize) -> Result<f64> {
    let stream = ours.stream()?;
    let seconds = timed(|| {
        Ok(stream.capture(|stream| {
            (0..buffers)
                .map(|_| stream.alloc_zeroed::<u32>(64))
                .collect::<Result<Vec<_>, _>>()
        })?)
    })?;
    Ok(seconds / buffers as f64)
}

/// Half of the nodes are independent, and the others form a chain behind them all.
fn wide_graph(ours: &Ours, nodes: usize) -> Result<(Graph, DeviceBuffer<u32>)> {
    let stream = ours.stream()?;
    let mut graph = Graph::new(&ours.context)?;
    let mut roots = Vec::new();
    for _ in 0..nodes / 2 {
        roots.push(graph.add(&[], Operation::fill(&mut stream.alloc::<u32>(64)?, 1))?);
    }
    let mut last = graph.add(&roots, Operation::empty())?;
    let mut shared = stream.alloc::<u32>(64)?;
    for _ in 0..nodes / 2 {
        last = graph.add(&[last], Operation::fill(&mut shared, 1))?;
    }
    Ok((graph, shared))
}

/// Our part of instantiating. One more node races with the chain, so the driver never gets the graph.
fn check_a_wide_graph(ours: &Ours, nodes: usize) -> Result<f64> {
    let (mut graph, mut shared) = wide_graph(ours, nodes)?;
    graph.add(&[], Operation::fill(&mut shared, 2))?;
    let seconds = timed(|| match graph.instantiate() {
        Err(error) if error.to_string().contains("could race") => Ok(()),
        other => bail!("the race was not found: {other:?}"),
    })?;
    Ok(seconds / nodes as f64)
}

/// The ceiling is the driver's own call, whose time for each node grows with the graph.
fn instantiate_a_wide_graph(ours: &Ours, nodes: usize) -> Result<Row> {
    let (graph, _) = wide_graph(ours, nodes)?;
    let bare = || {
        let mut exec = std::ptr::null_mut();
        // SAFETY: the graph is alive, and its instantiation is destroyed without having run.
        unsafe {
            let instantiate = || {
                raw!(cu_graph_instantiate_with_flags(
                    &mut exec,
                    graph.as_raw(),
                    0
                ))
            };
            timed(instantiate)
                .and_then(|seconds| raw!(cu_graph_exec_destroy(exec)).map(|()| seconds))
        }
    };
    let [our_time, ceiling] = interleave(
        1,
        [&mut || timed(|| Ok(graph.instantiate()?)), &mut || {
            ours.context.with_current(bare)?
        }],
    )?;
    let row = Row::new(
        format!("growth/instantiate_{nodes}"),
        Unit::Microseconds(nodes),
        our_time,
    );
    Ok(row.ceiling(ceiling))
}

/// One allocation that the cache serves and one that it cannot, when every stream has allocated.
fn allocate_among_streams(ours: &Ours, streams: usize) -> Result<f64> {
    const ROUNDS: usize = 1000;
    let streams = (0..streams)
        .map(|_| ours.stream())
        .collect::<Result<Vec<_>>>()?;
    let first_buffers = streams.iter().map(|stream| Ours::alloc(stream, KIB));
    let mut kept = first_buffers.collect::<Result<Vec<_>>>()?;
    let last = &streams[streams.len() - 1];
    let seconds = timed_loop(ROUNDS, || {
        drop(Ours::alloc(last, KIB)?);
        kept.push(Ours::alloc(last, 2 * KIB)?);
        Ok(())
    })?;
    Ok(seconds / ROUNDS as f64)
}

fn synchronize_after_signals(ours: &Ours, signals: usize) -> Result<f64> {
    const ROUNDS: usize = 200;
    let stream = ours.stream()?;
    for _ in 0..signals {
        stream.signal(&Signal::new(&ours.context, 0u32)?, 1)?;
        stream.synchronize()?;
    }
    Ok(timed_loop(ROUNDS, || Ours::synchronize(&stream))? / ROUNDS as f64)
}
