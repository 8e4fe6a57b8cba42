//! Development tasks, run as `cargo xtask TASK`.

mod artifacts;
mod bindgen;
mod bundle;
mod chart;
mod coverage;
mod features;
mod generated;
mod guide;
mod kernels;
mod layers;
mod mutants;
mod outside;
mod package;
mod ptx;
mod semver;
mod shell;
mod wheel;

use clap::Parser;

/// Development tasks of the workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Remove the barriers of each shipped PTX file in turn, and check that the suite notices.
    Barriers,
    /// Generate cuda-sys from NVIDIA's headers.
    Bindgen(bindgen::Options),
    /// Write stripped release binaries to dist/, for a GPU machine without Rust.
    Bundle,
    /// Write docs/coverage.md from the calls that test runs recorded.
    Coverage(coverage::Options),
    /// Compile the project's CUDA sources to the checked-in PTX.
    Ptx(ptx::Options),
    /// Draw docs/benchmark.svg from docs/benchmark.json.
    Chart(chart::Options),
    /// Build each crate with each of its features alone.
    Features,
    /// Follow docs/guide.md in an empty folder, and check the output that it shows.
    Guide,
    /// Check that no module of cuda-driver uses a higher level.
    Layers,
    /// Remove safety mechanisms one at a time, and check that the tests notice.
    Mutants,
    /// Run other projects' tests and kernels on the emulator.
    Outside(outside::Options),
    /// Package the crates, and run programs against the packages and against a git URL.
    Package,
    /// Check that nothing public has broken since a git revision.
    Semver(semver::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Barriers => kernels::remove_barriers(),
        Task::Bindgen(options) => bindgen::run(&options),
        Task::Bundle => bundle::run(),
        Task::Coverage(options) => coverage::run(&options),
        Task::Chart(options) => chart::run(&options),
        Task::Features => features::run(),
        Task::Guide => guide::run(),
        Task::Layers => layers::run(),
        Task::Mutants => mutants::run(),
        Task::Outside(options) => outside::run(&options),
        Task::Package => package::run(),
        Task::Semver(options) => semver::run(&options),
        Task::Ptx(options) => ptx::run(&options),
    }
}
