//! What the first operations of a process take while the driver has no compiled kernel in its cache.

use std::env;
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};
use cuda_driver::region::CopyBatch;
use cuda_tensor::DType::{BF16, F32, F64, U8};
use cuda_tensor::{DynTensor, s};

use crate::measure::timed;
use crate::{Bench, Row, Unit};

const JOB: &str = "first_use";

/// Tells a new process whether to preload.
const VARIABLE: &str = "CUDA_BENCH_FIRST_USE";

pub(super) fn run(bench: &mut Bench) -> Result<()> {
    if !bench.wants(JOB) {
        return Ok(());
    }
    if let Ok(mode) = env::var(VARIABLE) {
        serve(mode == "preload")?;
        process::exit(0);
    }
    let row = |name: &str, seconds: f64| Row::new(name, Unit::Less("ms"), seconds * 1e3);
    // This one goes first, and brings the driver's compiler from the disk into the page cache.
    let preloaded = in_new_process("preload")?;
    let cold = in_new_process("plain")?;
    let rows = cold
        .iter()
        .map(|(name, seconds)| row(name, *seconds).at_most(150.0));
    bench.report_worst(JOB, rows.collect());

    let ((_, preload), after) = preloaded.split_first().context("nothing was timed")?;
    let slowest = after
        .iter()
        .map(|&(_, seconds)| seconds)
        .fold(0.0, f64::max);
    bench.report(row("first_use/preload", *preload));
    bench.report(row("first_use/after_preload", slowest));
    Ok(())
}

/// The name and the seconds of each operation.
fn in_new_process(mode: &str) -> Result<Vec<(String, f64)>> {
    let output = Command::new(env::current_exe()?)
        .arg(JOB)
        .env(VARIABLE, mode)
        .env("CUDA_CACHE_DISABLE", "1")
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the new process failed: {errors}");
    let parse = |line: &str| {
        let (name, seconds) = line.split_once('\t')?;
        Some((name.to_owned(), seconds.parse().ok()?))
    };
    Ok(String::from_utf8(output.stdout)?
        .lines()
        .filter_map(parse)
        .collect())
}

/// The slowest kernel to compile goes first, where it also pays for the start of the compiler.
fn serve(preloads: bool) -> Result<()> {
    let stream = cuda_tensor::current_stream()?;
    let time = |name: &str, work: &mut dyn FnMut() -> cuda_tensor::Result<()>| -> Result<()> {
        stream.synchronize()?;
        let seconds = timed(|| Ok(work().and_then(|()| stream.synchronize())?))?;
        println!("{name}\t{seconds}");
        Ok(())
    };
    if preloads {
        time("preload", &mut cuda_tensor::preload)?;
    }
    let copies: [(_, _, _, &[usize], &[usize]); 8] = [
        ("transposing_cast_f64", F64, F32, &[2000, 2000], &[1, 0]),
        ("transposing_cast", F32, BF16, &[2000, 2000], &[1, 0]),
        ("cast", F32, BF16, &[2000, 2000], &[0, 1]),
        ("cast_f64", F64, F32, &[2000, 2000], &[0, 1]),
        ("transpose", F32, F32, &[2000, 2000], &[1, 0]),
        ("channels", U8, U8, &[1080, 1920, 3], &[2, 0, 1]),
        ("permute_bytes", U8, U8, &[41, 43, 45, 47], &[3, 1, 0, 2]),
        (
            "permute_halves",
            BF16,
            BF16,
            &[41, 43, 45, 47],
            &[3, 1, 0, 2],
        ),
    ];
    for (name, from, to, shape, axes) in copies {
        let src = DynTensor::zeros(from, shape)?.into_permuted(axes)?;
        let mut dst = DynTensor::zeros(to, src.shape())?;
        time(name, &mut || dst.cast_from(&src))?;
    }
    let mut table = DynTensor::zeros(U8, [64, 63])?;
    time("fill", &mut || table.slice_mut(s![.., 1..])?.fill(1u8))?;
    time("gather", &mut || table.copy_indexed_within(0, &[0], &[1]))?;

    let src = stream.alloc_zeroed::<u8>(2)?;
    let mut dst = stream.alloc_zeroed::<u8>(2)?;
    let mut batch = CopyBatch::new();
    batch.push(&mut dst.slice_mut(..1)?, &src.slice(1..)?)?;
    batch.push(&mut dst.slice_mut(1..)?, &src.slice(..1)?)?;
    time("batch", &mut || stream.copy_batch(&batch))
}
