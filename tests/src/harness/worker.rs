//! A process that runs the tests whose names it reads, and prints a verdict after each.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::process::{Command, ExitCode};
use std::{env, thread};

use anyhow::{Context, Result};
use cuda_emulator::Emulator;
use cuda_sys::Export;

use super::{Mode, Skipped, Test, backend};

pub(super) const PROBE: &str = "--probe";
pub(super) const SERVE: &str = "--serve";
pub(super) const CHILD: &str = "--child";

/// Starts a verdict's line, apart from what the test itself prints.
pub(super) const VERDICT: &str = "\u{1}verdict ";
pub(super) const PASSED: &str = "passed";
pub(super) const SKIPPED: &str = "skipped: ";

pub(super) fn this_program() -> Command {
    Command::new(env::current_exe().expect("the suite knows its path"))
}

/// A command that runs the function listed as `child name`, with the kind of driver that this test
/// has. It exits with 0 if the function succeeds, and prints nothing of its own then.
pub fn child_process(name: &str) -> Command {
    let mut command = this_program();
    command.args([CHILD, backend::current(), name]);
    command
}

pub(super) fn run_child(backend: &str, name: &str) -> ExitCode {
    let is_it =
        |test: &&Test| test.mode == Mode::Child && test.path.ends_with(&format!("::{name}"));
    let test = inventory::iter::<Test>()
        .find(is_it)
        .context("no such child");
    // On the main thread and without the checks, so that it can leave things for the exit.
    match backend::install(backend)
        .and(test)
        .and_then(|test| recorded(test.run))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {error:?}");
            ExitCode::FAILURE
        }
    }
}

pub(super) fn serve(backend: &str) -> ExitCode {
    let installed = backend::install(backend);
    for name in io::stdin().lines().map_while(Result::ok) {
        let outcome = match &installed {
            Ok(()) => run(&name),
            Err(error) => Err(anyhow::anyhow!("no driver: {error}")),
        };
        match outcome.map_err(anyhow::Error::downcast::<Skipped>) {
            Ok(()) => println!("\n{VERDICT}{PASSED}"),
            Err(Ok(reason)) => println!("\n{VERDICT}{SKIPPED}{reason}"),
            Err(Err(error)) => println!("{error:?}\n{VERDICT}failed"),
        }
    }
    ExitCode::SUCCESS
}

fn run(name: &str) -> Result<()> {
    let test = inventory::iter::<Test>()
        .find(|test| test.name() == name)
        .context("no such test")?;
    recorded(|| {
        // A thread for each test, so that thread-local state ends with it.
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .stack_size(8 << 20)
            .spawn(test.run)?;
        thread.join().ok().context("the test panicked")??;
        backend::check_after_test()
    })
}

/// Runs a test and, if it passes, appends to the call log the calls that succeeded in it, and the
/// kernels whose PTX the emulator ran.
fn recorded(test: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(log) = env::var_os("CUDA_TEST_CALL_LOG") else {
        return test();
    };
    let before: Vec<_> = Export::all().map(crate::calls::successes).collect();
    test()?;
    let called =
        Export::all().filter(|&export| crate::calls::successes(export) > before[export.index()]);
    let calls = called.map(|export| format!("{} {export}\n", backend::current()));
    let kernels = backend::installed_emulator().map(Emulator::executed_kernels);
    let kernels = kernels.iter().flatten();
    let lines: String = calls
        .chain(kernels.map(|name| format!("kernel {name}\n")))
        .collect();
    Ok(OpenOptions::new()
        .create(true)
        .append(true)
        .open(log)?
        .write_all(lines.as_bytes())?)
}
