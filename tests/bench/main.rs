//! The benchmark: ours, a peer and the raw-call ceiling, interleaved in one run.
//!
//! An area's `run` asks [`Bench::wants`] for each of its jobs, times the contestants with
//! [`measure::interleave`] on random data, checks their results, and [reports](Bench::report) a
//! [`Row`]. A job's details are rows named `job/detail`.

mod busy;
mod extension;
mod launch;
mod layout;
mod load;
mod measure;
mod memory;
mod pinned;
mod raw;
mod regions;
mod replay;
mod row;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use cuda_driver::Device;

pub(crate) use row::{Row, Unit};

/// Measures the library against its peers and against raw driver calls. Needs a GPU.
#[derive(Parser)]
struct Options {
    /// The jobs to run; all by default.
    jobs: Vec<String>,
    /// Also write the rows to this file, as a list of {job, unit, ours, peer, ceiling}.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The threads of a large transfer, in place of the default.
    #[arg(long)]
    threads: Option<usize>,
}

pub(crate) struct Bench {
    jobs: Vec<String>,
    known_jobs: Vec<String>,
    rows: Vec<Row>,
}

impl Bench {
    pub(crate) fn wants(&mut self, job: &str) -> bool {
        self.known_jobs.push(job.to_owned());
        self.jobs.is_empty() || self.jobs.iter().any(|wanted| wanted == job)
    }

    pub(crate) fn report(&mut self, row: Row) {
        println!("{row}");
        self.rows.push(row);
    }

    /// Reports the row that is furthest from its target as `job`, and then each as a detail of it.
    pub(crate) fn report_worst(&mut self, job: &str, rows: Vec<Row>) {
        let worst = rows.iter().min_by(|a, b| a.margin().total_cmp(&b.margin()));
        if let Some(worst) = worst {
            self.report(worst.clone().renamed(|_| job.to_owned()));
        }
        for row in rows {
            self.report(row.renamed(|detail| format!("{job}/{detail}")));
        }
    }

    pub(crate) fn skip(&self, job: &str, reason: impl std::fmt::Display) {
        println!("{job:<28} skipped: {reason}");
    }

    fn to_json(&self) -> String {
        let line = |row: &Row| row.to_json().to_string();
        let lines: Vec<_> = self.rows.iter().map(line).collect();
        format!("[\n{}\n]\n", lines.join(",\n"))
    }
}

fn main() -> Result<()> {
    let Options {
        jobs,
        json,
        threads,
    } = Options::parse();
    threads.map_or(Ok(()), cuda_driver::set_transfer_threads)?;
    let device = Device::new(0).context("the benchmark needs a GPU")?;
    let name = device.name()?;
    ensure!(
        !name.starts_with("Emulated"),
        "the benchmark needs a GPU, not the emulator"
    );
    let (version, cores) = (
        cuda_driver::driver_version()?,
        std::thread::available_parallelism()?,
    );
    println!("{name}, CUDA {version}, {cores} cores\n{}", Row::HEADER);

    let mut bench = Bench {
        jobs,
        known_jobs: Vec::new(),
        rows: Vec::new(),
    };
    let mut failures = 0;
    for area in [
        memory::run,
        pinned::run,
        regions::run,
        launch::run,
        replay::run,
        extension::run,
        layout::run,
        load::run,
        busy::run,
    ] {
        if let Err(error) = area(&mut bench).and_then(|()| Ok(cuda_tensor::trim()?)) {
            eprintln!("error: {error:?}");
            failures += 1;
        }
        // After each area, so that a run that is cut short keeps what it has measured.
        if let Some(path) = &json {
            std::fs::write(path, bench.to_json())?;
        }
    }
    ensure!(failures == 0, "{failures} areas failed");
    if let Some(job) = bench
        .jobs
        .iter()
        .find(|job| !bench.known_jobs.contains(job))
    {
        bail!(
            "there is no job {job}; the jobs are {}",
            bench.known_jobs.join(", ")
        );
    }
    Ok(())
}
