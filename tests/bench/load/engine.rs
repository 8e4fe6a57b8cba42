//! What an inference engine asks of a checkpoint: all of it, some tensors, a shard, or a cast.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cuda_tensor::safetensors::{Checkpoint, LoadPlan, Part};
use cuda_tensor::{DType, DynTensor, bf16, synchronize};

use super::checkpoint::Written;
use super::python::Python;
use super::{ROUNDS, cold, pinned_upload};
use crate::measure::{interleave, timed};
use crate::{Bench, Row, Unit};

/// The ranks that share each weight, and the one that is loaded.
const RANKS: usize = 8;
const RANK: usize = 3;

/// The elements in a row of a large model. The cost of a column shard lies in its number of rows.
const WIDE_ROW: usize = 8192;

/// Of the tensors that a job loads, one in this many is compared with the file.
const CHECK_EVERY: usize = 7;

type Tensors = BTreeMap<String, DynTensor>;

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    let jobs = [
        "load_best",
        "load_some",
        "load_shard",
        "load_cast",
        "load_cold",
    ];
    let [best, some, shard, cast, cold] = jobs.map(|job| bench.wants(job));
    if !(best || some || shard || cast || cold) {
        return Ok(());
    }
    let mut python = (best || some || cold)
        .then(|| Python::start_for(bench))
        .flatten();
    let model = Written::deep_model()?;
    if best {
        load_best(bench, &model, python.as_mut())?;
    }
    if some {
        load_some(bench, &model, python.as_mut())?;
    }
    if shard {
        load_shard(bench, &model)?;
    }
    if cast {
        load_cast(bench, &model)?;
    }
    // Last, since it takes the file out of the cache.
    if cold {
        cold::run(bench, &model, python.as_mut())?;
    }
    Ok(())
}

fn load_best(bench: &mut Bench, model: &Written, python: Option<&mut Python>) -> Result<()> {
    let rate = Unit::Rate(model.bytes());
    let bus = pinned_upload(model.bytes())?;
    let mut ours = || super::load(model.path());
    let peers = ["prefetch", "fastsafetensors"];
    if let Some(python) = python.filter(|python| peers.iter().all(|peer| python.has(peer))) {
        let python = std::cell::RefCell::new(python);
        let peer = |name| Ok(python.borrow_mut().load(name, model.path())?.seconds);
        let [ours, first, second] = interleave(
            ROUNDS,
            [&mut ours, &mut || peer(peers[0]), &mut || peer(peers[1])],
        )?;
        let row = Row::new("load_best", rate, ours).peer(first.min(second));
        bench.report(row.beats_peer(1.0).ceiling(bus).reaches(0.8));
        for (name, seconds) in peers.into_iter().zip([first, second]) {
            bench.report(Row::new(format!("load_best/{name}"), rate, ours).peer(seconds));
        }
    } else {
        bench.skip(
            "load_best",
            "it needs Python's safetensors 0.9 and fastsafetensors",
        );
        let [ours] = interleave(ROUNDS, [&mut ours])?;
        bench.report(Row::new("load_best/without_peers", rate, ours).ceiling(bus));
    }
    check(
        model,
        &cuda_tensor::safetensors::load(model.path())?,
        |_, stored| stored.into(),
    )
}

fn load_some(bench: &mut Bench, model: &Written, python: Option<&mut Python>) -> Result<()> {
    let load = || load_parts(model, 2, |part| Ok(part));
    let bytes = bytes_of(&load()?);
    check(model, &load()?, |_, stored| stored.into())?;
    let mut python = python.filter(|python| python.has("prefetch_some"));
    if python.is_none() {
        bench.skip("load_some's peer", "it needs Python's safetensors 0.9");
    }
    let mut peer = || match &mut python {
        Some(python) => Ok(python.load("prefetch_some", model.path())?.seconds),
        None => Ok(0.0),
    };
    let mut whole = || whole_file_time(model, bytes);
    let [ours, peer, whole] = interleave(ROUNDS, [&mut || timed(load), &mut peer, &mut whole])?;
    let row = Row::new("load_some", Unit::Rate(bytes), ours).peer(python.map(|_| peer));
    bench.report(row.ceiling(whole).reaches(0.9));
    Ok(())
}

fn load_shard(bench: &mut Bench, model: &Written) -> Result<()> {
    let rows = measure_shard(model, "rows", 0, None)?.reaches(0.8);
    let columns = measure_shard(model, "columns", 1, None)?.reaches(0.5);
    bench.report_worst("load_shard", vec![rows, columns]);
    let name = "load_shard/wide_columns";
    bench.report(measure_shard(model, name, 1, Some(WIDE_ROW))?);

    let [open] = interleave(
        ROUNDS,
        [&mut || timed(|| Ok(Checkpoint::open(model.path())?))],
    )?;
    bench.report(Row::new("load_shard/open", Unit::Microseconds(1), open));
    Ok(())
}

/// One rank's share of each matrix, which is first reshaped to rows of `width` if that is given.
fn measure_shard(model: &Written, name: &str, axis: usize, width: Option<usize>) -> Result<Row> {
    let load = || {
        load_parts(model, 1, |part| match *part.shape() {
            [rows, columns] => {
                let width = width.unwrap_or(columns);
                let matrix = part.reshape([rows * columns / width, width])?;
                matrix.shard(axis, RANK, RANKS)
            }
            // Every rank needs all of a vector.
            _ => Ok(part),
        })
    };
    let tensors = load()?;
    let bytes = bytes_of(&tensors);
    check(model, &tensors, |shape, stored| {
        let block_bytes = match (shape, axis) {
            ([_], _) => return stored.into(),
            (_, 0) => stored.len(),
            _ => width.unwrap_or(shape[1]) * size_of::<f32>(),
        };
        let share = block_bytes / RANKS;
        let blocks = stored.chunks(block_bytes);
        let shares = blocks.map(|block| &block[RANK * share..][..share]);
        shares.collect::<Vec<_>>().concat()
    })?;
    drop(tensors);
    let mut whole = || whole_file_time(model, bytes);
    let [ours, whole] = interleave(ROUNDS, [&mut || timed(load), &mut whole])?;
    Ok(Row::new(name, Unit::Rate(bytes), ours).ceiling(whole))
}

fn load_cast(bench: &mut Bench, model: &Written) -> Result<()> {
    let load = || load_parts(model, 1, |part| part.cast(DType::BF16));
    for (name, tensor) in load()?.iter().step_by(CHECK_EVERY) {
        let stored = model.tensor(name)?.1.as_chunks().0.iter();
        let expected = stored.map(|&bytes| bf16::from_f32(f32::from_le_bytes(bytes)));
        let is_right = |(a, b): (bf16, bf16)| a == b || a.is_nan() && b.is_nan();
        let found = tensor.view::<bf16>()?.to_vec()?;
        let same_len = found.len() == expected.len();
        ensure!(
            same_len && expected.zip(found).all(is_right),
            "{name} is wrong"
        );
    }
    let mut whole = || super::load(model.path());
    let [ours, whole] = interleave(ROUNDS, [&mut || timed(load), &mut whole])?;
    let row = Row::new("load_cast", Unit::Rate(model.bytes()), ours);
    bench.report(row.ceiling(whole).reaches(0.85));
    Ok(())
}

/// Opens the file, and loads what `choose` takes of every `step`th tensor.
fn load_parts(
    model: &Written,
    step: usize,
    choose: impl Fn(Part<'_>) -> cuda_tensor::Result<Part<'_>>,
) -> Result<Tensors> {
    let checkpoint = Checkpoint::open(model.path())?;
    let mut plan = LoadPlan::new();
    for name in checkpoint.names().step_by(step) {
        plan.add(choose(checkpoint.part(name)?)?)?;
    }
    let tensors = plan.run()?;
    synchronize()?;
    Ok(tensors)
}

/// The seconds that `bytes` take at the rate at which the whole file loads.
fn whole_file_time(model: &Written, bytes: usize) -> Result<f64> {
    Ok(super::load(model.path())? * bytes as f64 / model.bytes() as f64)
}

fn bytes_of(tensors: &Tensors) -> usize {
    tensors.values().map(DynTensor::bytes).sum()
}

/// `expected` gets a stored tensor's shape and bytes.
pub(super) fn check(
    model: &Written,
    tensors: &Tensors,
    expected: impl Fn(&[usize], &[u8]) -> Vec<u8>,
) -> Result<()> {
    ensure!(!tensors.is_empty(), "nothing was loaded");
    for (name, tensor) in tensors.iter().step_by(CHECK_EVERY) {
        let (shape, stored) = model.tensor(name)?;
        ensure!(
            tensor.to_bytes()? == expected(shape, stored),
            "{name} is wrong"
        );
    }
    Ok(())
}
