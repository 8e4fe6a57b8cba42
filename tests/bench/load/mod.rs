//! Checkpoints against Python's loaders.

mod checkpoint;
mod cold;
mod engine;
mod fresh;
mod python;

use std::path::Path;

use anyhow::Result;
use cuda_tensor::{current_stream, safetensors, synchronize};

use crate::measure::{cpu_seconds, interleave, timed};
use crate::{Bench, Row, Unit};
use checkpoint::Written;
use python::Python;

const ROUNDS: usize = 5;

pub(crate) fn run(bench: &mut Bench) -> Result<()> {
    if bench.wants("load") {
        against_load_file(bench)?;
    }
    engine::run(bench)
}

/// Whole files, against the loader that most Python code uses.
fn against_load_file(bench: &mut Bench) -> Result<()> {
    fresh::serve_if_asked()?;
    let mut python = Python::start_for(bench);

    let model = Written::model()?;
    let ours = fresh::first_load(model.path())?;
    let peer = python
        .as_mut()
        .map(|python| python.load("plain", model.path()));
    let peer = peer.transpose()?;
    let [warm, warm_peer] = compare(&model, python.as_mut())?;
    let (rate, warm_peer) = (Unit::Rate(model.bytes()), peer.map(|_| warm_peer));
    let row = Row::new("load", rate, warm).peer(warm_peer);
    bench.report(row.ceiling(pinned_upload(model.bytes())?).beats_peer(5.0));
    let row = Row::new("load/first_in_process", rate, ours.seconds);
    bench.report(row.peer(peer.map(|peer| peer.seconds)));
    if let Some(megabytes) = ours.host_mib {
        let row = Row::new("load/peak_host_memory", Unit::Less("MiB"), megabytes);
        bench.report(row.peer(peer.and_then(|peer| peer.host_mib)));
    }
    let cpu = cpu_seconds(|| load(model.path()))?;
    bench.report(Row::new("load/cpu", Unit::Less("s"), cpu));
    drop(model);

    let small = Written::small_tensors()?;
    let [ours, peer] = compare(&small, python.as_mut())?;
    let row = Row::new(
        "load/small_tensors",
        Unit::Microseconds(small.count()),
        ours,
    );
    bench.report(row.peer(python.map(|_| peer)));
    Ok(())
}

/// One load: its times, and by how much it raised the process's resident memory at its peak.
#[derive(Clone, Copy)]
struct Load {
    seconds: f64,
    cpu_seconds: f64,
    host_mib: Option<f64>,
}

impl Load {
    /// From a line of the three numbers, where the last may be missing.
    fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().map(|word| word.parse().ok());
        Some(Self {
            seconds: numbers.next()??,
            cpu_seconds: numbers.next()??,
            host_mib: numbers.next().flatten(),
        })
    }
}

fn load(path: &Path) -> Result<f64> {
    timed(|| {
        let tensors = safetensors::load(path)?;
        synchronize()?;
        Ok(tensors)
    })
}

fn compare(file: &Written, mut python: Option<&mut Python>) -> Result<[f64; 2]> {
    let mut peer = || match &mut python {
        Some(python) => Ok(python.load("plain", file.path())?.seconds),
        None => Ok(0.0),
    };
    let times = interleave(ROUNDS, [&mut || load(file.path()), &mut peer])?;
    file.check(&safetensors::load(file.path())?)?;
    Ok(times)
}

/// The seconds in which the bus moves this many bytes from pinned memory.
fn pinned_upload(bytes: usize) -> Result<f64> {
    const SAMPLE: usize = 256 << 20;
    let stream = current_stream()?;
    let src = stream.context().alloc_pinned::<u8>(SAMPLE)?;
    let mut dst = stream.alloc(SAMPLE)?;
    let mut upload = || {
        timed(|| {
            stream.copy(&mut dst, &src)?;
            Ok(stream.synchronize()?)
        })
    };
    let [seconds] = interleave(ROUNDS, [&mut upload])?;
    Ok(seconds * bytes as f64 / SAMPLE as f64)
}
