//! The driver of a worker process, and the checks that follow each test on it.

use std::process::ExitCode;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use cuda_driver::Device;
use cuda_emulator::Emulator;

pub(super) const GPU: &str = "gpu";
pub(super) const EMULATOR: &str = "emulator";
pub(super) const NONE: &str = "none";

static BACKEND: OnceLock<String> = OnceLock::new();
static INSTALLED: OnceLock<Emulator> = OnceLock::new();
static LEAKS_ALLOWED: AtomicBool = AtomicBool::new(false);

pub(super) fn current() -> &'static str {
    BACKEND.get().map_or(NONE, String::as_str)
}

/// Whether this test runs on a real GPU.
pub fn on_gpu() -> bool {
    current() == GPU
}

pub(crate) fn installed_emulator() -> Option<Emulator> {
    INSTALLED.get().copied()
}

/// The emulator, for an `emulated` test, or any other when [`on_gpu`] is false.
#[track_caller]
pub fn emulator() -> Emulator {
    installed_emulator().expect("this test must be listed as `emulated`")
}

/// Excuses this test from the check for leaked device memory.
pub fn allow_leaks() {
    LEAKS_ALLOWED.store(true, Ordering::Relaxed);
}

pub(super) fn install(backend: &str) -> Result<()> {
    match BACKEND.get_or_init(|| backend.to_owned()).as_str() {
        GPU => crate::calls::install_counting_driver()?,
        EMULATOR => {
            let emulator = cuda_emulator::install()?;
            crate::weaker::apply_to(*INSTALLED.get_or_init(|| emulator));
        }
        NONE => {}
        other => bail!("{other} is not a backend"),
    }
    Ok(())
}

/// Prints the GPU, or why there is none. It has a process of its own, to start no driver in ours.
pub(super) fn probe() -> ExitCode {
    let describe = || -> cuda_driver::Result<String> {
        Ok(format!(
            "{}, CUDA {}",
            Device::new(0)?.name()?,
            cuda_driver::driver_version()?
        ))
    };
    match describe() {
        Ok(description) => {
            print!("{description}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            print!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Fails if the emulator holds anything against the test that has just ended.
pub(super) fn check_after_test() -> Result<()> {
    let Some(emulator) = installed_emulator() else {
        return Ok(());
    };
    emulator.cancel_failures();
    // After a fault nothing can be freed, so there is nothing to check.
    let trim = |device: Device| match device.is_primary_context_active()? {
        true => device.primary_context()?.trim(),
        false => Ok(()),
    };
    let trimmed = Device::all().and_then(|devices| devices.into_iter().try_for_each(trim));
    let violations = emulator.take_violations();
    ensure!(
        violations.is_empty(),
        "the emulator reported {violations:#?}"
    );
    if trimmed.is_ok() && !LEAKS_ALLOWED.load(Ordering::Relaxed) {
        let mut leaks = emulator.leaks();
        leaks.retain(|leak| leak.what == "device memory");
        ensure!(leaks.is_empty(), "the test leaked {leaks:?}");
    }
    Ok(())
}
