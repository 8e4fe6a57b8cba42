//! The process that `cargo test` starts: it chooses the driver, and hands tests to workers.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ExitCode, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::backend::{EMULATOR, GPU, NONE};
use super::worker::{PASSED, PROBE, SERVE, SKIPPED, VERDICT, this_program};
use super::{Mode, Test};
use crate::weaker;

/// A context costs a third of a second on a GPU, so the harmless tests share one worker there.
static SHARED_WORKER: Mutex<Option<Worker>> = Mutex::new(None);

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

pub(super) fn run() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let backend = match if arguments.list {
        Ok(EMULATOR)
    } else {
        choose_backend()
    } {
        Ok(backend) => backend,
        Err(reason) => {
            eprintln!("error: a GPU is required, and there is none: {reason}");
            return ExitCode::FAILURE;
        }
    };
    if let Some(weakness) = weaker::describe().filter(|_| !arguments.list) {
        println!("The driver is shown as a weaker one: {weakness}");
    }
    if backend == GPU {
        // Tests that measure the device's memory need it to themselves.
        arguments.test_threads = Some(1);
    }
    let mut tests: Vec<_> = inventory::iter::<Test>()
        .filter(|test| test.mode != Mode::Child)
        .collect();
    tests.sort_by_key(|test| test.name());
    let trials = tests.into_iter().map(|test| trial(test, backend)).collect();
    let conclusion = libtest_mimic::run(&arguments, trials);
    if let Some(worker) = SHARED_WORKER.lock().expect("no test panics here").take()
        && let Err(failure) = worker.finish()
    {
        eprintln!(
            "error: the shared worker {}",
            failure.message().unwrap_or("failed")
        );
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

fn choose_backend() -> Result<&'static str, String> {
    let absent = if is_set("CUDA_TEST_EMULATOR") {
        "CUDA_TEST_EMULATOR is set".to_owned()
    } else {
        let probe = this_program()
            .arg(PROBE)
            .output()
            .map_err(|error| error.to_string())?;
        let said = String::from_utf8_lossy(&probe.stdout).into_owned();
        if probe.status.success() {
            println!("Testing on the GPU: {said}");
            return Ok(GPU);
        }
        said
    };
    if is_set("CUDA_TEST_REQUIRE_GPU") {
        return Err(absent);
    }
    println!("Testing on the emulator, not on a GPU: {absent}");
    Ok(EMULATOR)
}

fn trial(test: &'static Test, suite_backend: &'static str) -> Trial {
    let backend = match test.mode {
        Mode::Emulated => EMULATOR,
        Mode::Bare => NONE,
        _ => suite_backend,
    };
    let trial = Trial::ignorable_test(test.name(), move || {
        if suite_backend == GPU && backend != GPU && is_set("CUDA_TEST_SANITIZER") {
            return Ok(Completion::ignored_with(
                "does not use the GPU, so the sanitizer would see nothing",
            ));
        }
        let started = Instant::now();
        let completion = if test.mode == Mode::Shared && backend == GPU {
            run_shared(test)
        } else {
            let mut worker = Worker::start(backend, test.mode)?;
            worker
                .run(test)
                .and_then(|completion| worker.finish().map(|()| completion))
        };
        if started.elapsed() > Duration::from_secs(3) {
            eprint!("({} took {:.0?}) ", test.name(), started.elapsed());
        }
        completion
    });
    trial.with_kind(if test.mode == Mode::Emulated {
        EMULATOR
    } else {
        ""
    })
}

fn run_shared(test: &Test) -> Result<Completion, Failed> {
    let mut slot = SHARED_WORKER.lock()?;
    let mut worker = slot
        .take()
        .map_or_else(|| Worker::start(GPU, test.mode), Ok)?;
    // A failure may have broken the context, so the next test gets a new worker.
    let completion = worker.run(test)?;
    *slot = Some(worker);
    Ok(completion)
}

struct Worker {
    process: Child,
    lines: Receiver<String>,
}

impl Worker {
    fn start(backend: &str, mode: Mode) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let mut command = this_program();
        command.args([SERVE, backend]).stdin(Stdio::piped());
        if matches!(mode, Mode::Emulated | Mode::Bare) {
            // These describe their own machines.
            for variable in weaker::VARIABLES {
                command.env_remove(variable);
            }
        }
        let process = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        Ok(Self { process, lines })
    }

    fn run(&mut self, test: &Test) -> Result<Completion, Failed> {
        writeln!(
            self.process.stdin.as_ref().expect("stdin is piped"),
            "{}",
            test.name()
        )?;
        let (output, verdict) = self.read_verdict()?;
        match verdict {
            Some(verdict) if verdict == PASSED => Ok(Completion::Completed),
            Some(verdict) => verdict
                .strip_prefix(SKIPPED)
                .map(Completion::ignored_with)
                .ok_or(output.into()),
            None => Err(format!("{output}the process ended with {}", self.process.wait()?).into()),
        }
    }

    /// The output up to the next verdict, or up to its end.
    fn read_verdict(&mut self) -> Result<(String, Option<String>), Failed> {
        let seconds = env::var("CUDA_TEST_TIMEOUT").map_or(Ok(120), |text| text.parse())?;
        let (deadline, mut output) = (Instant::now() + Duration::from_secs(seconds), String::new());
        loop {
            match self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(line) => match line.strip_prefix(VERDICT) {
                    Some(verdict) => return Ok((output, Some(verdict.to_owned()))),
                    None => output += &(line + "\n"),
                },
                Err(RecvTimeoutError::Disconnected) => return Ok((output, None)),
                Err(RecvTimeoutError::Timeout) => {
                    return Err(format!("{output}timed out after {seconds} s").into());
                }
            }
        }
    }

    /// Lets the worker exit, which must go well too.
    fn finish(mut self) -> Result<(), Failed> {
        drop(self.process.stdin.take());
        let (output, _) = self.read_verdict()?;
        match self.process.wait()? {
            status if status.success() => Ok(()),
            status => Err(format!("{output}ended with {status} after its tests").into()),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
