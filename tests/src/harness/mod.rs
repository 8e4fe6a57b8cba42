//! Runs the suite. The driver is global to a process, so tests run in worker processes, which
//! also lets a test that hangs or crashes fail alone.

pub(crate) mod backend;
mod supervisor;
pub(crate) mod worker;

use std::fmt;
use std::process::ExitCode;

#[doc(hidden)]
pub use inventory;

/// Where a test runs: see the table on the crate's page.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Mode {
    Shared,
    Isolated,
    Emulated,
    Bare,
    Child,
}

/// An entry that [`tests!`](crate::tests) makes.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Test {
    pub path: &'static str,
    pub mode: Mode,
    pub run: fn() -> crate::Outcome,
}

inventory::collect!(Test);

impl Test {
    fn name(&self) -> &'static str {
        self.path
            .split_once("::")
            .map_or(self.path, |(_crate, name)| name)
    }
}

/// The error with which [`skip!`](crate::skip) ends a test.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

/// The suite's `main`.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [flag] if flag == worker::PROBE => backend::probe(),
        [flag, backend] if flag == worker::SERVE => worker::serve(backend),
        [flag, backend, name] if flag == worker::CHILD => worker::run_child(backend, name),
        _ => supervisor::run(),
    }
}
