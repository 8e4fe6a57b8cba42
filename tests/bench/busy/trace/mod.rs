//! Replays a model's allocations, against PyTorch's allocator and against cudarc.
//!
//! `CUDA_BENCH_TRACE` may name a file with one more trace, in the text form of [`Trace`].

mod model;

use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{Library, Ours, Peer};
use crate::measure::p99;
use crate::{Bench, Row, Unit};
use model::{Step, Trace};

/// From the second replay of a trace.
#[derive(Clone, Copy)]
struct Figures {
    /// The seconds of an allocation together with its free.
    mean: f64,
    /// The seconds of an allocation.
    p99: f64,
    /// The most bytes reserved in either replay, over the most that were live.
    reserved: f64,
}

pub(super) fn trace(bench: &mut Bench, ours: &Ours, peer: &Peer) -> Result<()> {
    let mut traces = vec![
        ("serving", Trace::serving(2)),
        ("training", Trace::training(2)),
    ];
    if let Some(path) = env::var_os("CUDA_BENCH_TRACE") {
        let text = fs::read_to_string(path).context("cannot read CUDA_BENCH_TRACE")?;
        traces.push(("file", Trace::parse(&text)?));
    }
    let torch = replay_in_torch(&traces)
        .inspect_err(|error| bench.skip("trace/pytorch", error))
        .ok();
    // SAFETY: each buffer stays on one stream.
    unsafe { peer.stop_tracking() };
    let time = Unit::Microseconds(1);
    let mut means = Vec::new();
    let mut details = Vec::new();
    for (index, (name, trace)) in traces.iter().enumerate() {
        let our = replay(ours, ours, trace)?;
        let cudarc = replay(peer, ours, trace)?;
        let torch = torch.as_ref().map(|figures| figures[index]);
        means.push(
            Row::new(*name, time, our.mean)
                .peer(torch.map(|torch| torch.mean))
                .beats_peer(2.0),
        );
        let row = |detail: &str, unit, ours| Row::new(format!("trace/{name}_{detail}"), unit, ours);
        details.extend([
            row("p99", time, our.p99)
                .peer(torch.map(|torch| torch.p99))
                .at_most(4.0),
            row("held", Unit::Less("x live"), our.reserved)
                .peer(torch.map(|torch| torch.reserved))
                .at_most(1.2),
            row("cudarc", time, our.mean)
                .peer(cudarc.mean)
                .beats_peer(1.0),
            row("cudarc_held", Unit::Less("x live"), our.reserved).peer(cudarc.reserved),
        ]);
    }
    bench.report_worst("trace", means);
    details.into_iter().for_each(|row| bench.report(row));
    Ok(())
}

fn replay<L: Library>(library: &L, ours: &Ours, trace: &Trace) -> Result<Figures> {
    let stream = library.stream()?;
    let free = ours.free_memory()?;
    let mut least_free = free;
    let mut most_live = 0;
    let mut allocations = Vec::with_capacity(trace.slots);
    let mut freeing = 0.0;
    for _ in 0..2 {
        let mut slots: Vec<_> = (0..trace.slots).map(|_| None).collect();
        let mut live = 0;
        // Asking the driver is slow, so it happens only when a step ends or the live bytes grow.
        let mut next_look = 0;
        allocations.clear();
        freeing = 0.0;
        for &step in &trace.steps {
            match step {
                Step::Alloc { slot, bytes } => {
                    let start = Instant::now();
                    let buffer = L::alloc(&stream, bytes);
                    allocations.push(start.elapsed().as_secs_f64());
                    slots[slot] = Some((buffer?, bytes));
                    live += bytes;
                    most_live = most_live.max(live);
                    if live > next_look {
                        next_look = live + live / 50;
                        least_free = least_free.min(ours.free_memory()?);
                    }
                }
                Step::Free { slot } => {
                    let (buffer, bytes) = slots[slot].take().context("a slot is freed twice")?;
                    let start = Instant::now();
                    drop(buffer);
                    freeing += start.elapsed().as_secs_f64();
                    live -= bytes;
                }
                Step::Synchronize => {
                    least_free = least_free.min(ours.free_memory()?);
                    L::synchronize(&stream)?;
                }
            }
        }
    }
    ensure!(!allocations.is_empty(), "the trace allocates nothing");
    library.give_back()?;
    Ok(Figures {
        mean: (allocations.iter().sum::<f64>() + freeing) / allocations.len() as f64,
        p99: p99(allocations),
        reserved: (free - least_free) as f64 / most_live as f64,
    })
}

fn replay_in_torch(traces: &[(&str, Trace)]) -> Result<Vec<Figures>> {
    let folder = tempfile::tempdir()?;
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("torch_allocator.py")]);
    for (name, trace) in traces {
        let path = folder.path().join(name);
        fs::write(&path, trace.to_string())?;
        python.arg(path);
    }
    let output = python.output().context("python3 does not start")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        errors.lines().last().unwrap_or("Python failed")
    );
    let figures: Vec<[f64; 3]> = serde_json::from_slice(&output.stdout)?;
    Ok(figures
        .into_iter()
        .map(|[mean, p99, reserved]| Figures {
            mean,
            p99,
            reserved,
        })
        .collect())
}
