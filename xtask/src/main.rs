//! Development tasks, run as `cargo xtask TASK`.

mod bindgen;
mod bundle;
mod coverage;
mod generated;
mod ptx;
mod shell;
mod wheel;

use clap::Parser;

/// Development tasks of the workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate cuda-sys from NVIDIA's headers.
    Bindgen(bindgen::Options),
    /// Write stripped release binaries to dist/, for a GPU machine without Rust.
    Bundle,
    /// Write docs/coverage.md from the calls that test runs recorded.
    Coverage(coverage::Options),
    /// Compile the project's CUDA sources to the checked-in PTX.
    Ptx(ptx::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bindgen(options) => bindgen::run(&options),
        Task::Bundle => bundle::run(),
        Task::Coverage(options) => coverage::run(&options),
        Task::Ptx(options) => ptx::run(&options),
    }
}
