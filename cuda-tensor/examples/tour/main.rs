//! A tour of cuda-tensor, on the GPU if there is one and else on the emulator.
//!
//! `cargo run --release --example tour` creates, copies, sets and frees tensors.
//!
//! `cargo run --release --example tour -- FILE` moves each tensor of a safetensors file, a sharded
//! checkpoint's index, a model's folder, or an `.npy` or `.npz` file to the device and back, and
//! prints its checksum.

mod backend;
mod bar;
mod checksums;
mod operations;
mod rates;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use backend::Backend;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: tour [FILE.safetensors | INDEX.json | FOLDER | FILE.npy | FILE.npz]";

fn main() -> ExitCode {
    match run(&mut io::stdout().lock()) {
        Err(error) if !is_closed_pipe(&*error) => {
            eprintln!("error: {}", one_line(&error.to_string()));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(out: &mut impl Write) -> Result {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let backend = Backend::start()?;
            writeln!(out, "{backend}\n")?;
            operations::walk(out)?;
            if backend.is_gpu() {
                rates::measure(out)?;
            }
            Ok(writeln!(out, "\nAll operations gave the right results.")?)
        }
        [flag] if flag == "-h" || flag == "--help" => Ok(writeln!(out, "{USAGE}")?),
        [file] => checksums::print(Path::new(file), out),
        _ => Err(USAGE.into()),
    }
}

/// As after `| head`, which is no failure.
fn is_closed_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    kind == Some(io::ErrorKind::BrokenPipe)
}

/// Escapes what would break a line or drive the terminal.
fn one_line(text: &str) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().to_string(),
        false => c.to_string(),
    };
    text.chars().map(escape).collect()
}
