//! A load in a new process, which has no staging memory, threads or cached blocks yet.

use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::Load;
use crate::measure::cpu_seconds;

const FILE_VARIABLE: &str = "CUDA_BENCH_LOAD_ONCE";

pub(super) fn first_load(path: &Path) -> Result<Load> {
    let threads = cuda_driver::transfer_threads().to_string();
    let output = Command::new(env::current_exe()?)
        .args(["load", "--threads", &threads])
        .env(FILE_VARIABLE, path)
        .output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the new process failed: {errors}");
    let text = String::from_utf8(output.stdout)?;
    let load = text.lines().last().and_then(Load::parse);
    load.with_context(|| format!("the new process printed {text:?}"))
}

/// In the process that [`first_load`] starts: loads, prints the result and exits.
pub(super) fn serve_if_asked() -> Result<()> {
    let Some(path) = env::var_os(FILE_VARIABLE) else {
        return Ok(());
    };
    cuda_tensor::synchronize()?;
    let before = status_mib("VmRSS:");
    let mut seconds = 0.0;
    let cpu = cpu_seconds(|| super::load(path.as_ref()).inspect(|&time| seconds = time))?;
    match status_mib("VmHWM:").zip(before) {
        Some((peak, before)) => println!("{seconds} {cpu} {}", peak - before),
        None => println!("{seconds} {cpu}"),
    }
    process::exit(0)
}

fn status_mib(field: &str) -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.split_once(field)?.1.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}
