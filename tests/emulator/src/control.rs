//! What a test can ask of the emulator.

use std::ptr;
use std::sync::OnceLock;

use cuda_sys::{CUresult, Driver, Export, LoaderError, Version};

use crate::settings::PlannedFailure;
use crate::state::{Call, lock};
use crate::{Leak, Violation, entry, memory};

/// Makes the emulator the process's driver. Doing so again gives the same emulator.
///
/// # Errors
/// [`LoaderError::AlreadyInstalled`] if another driver is loaded. A failed load does not count.
pub fn install() -> Result<Emulator, LoaderError> {
    static INSTALLED: OnceLock<Result<Emulator, LoaderError>> = OnceLock::new();
    let resolve = |name: &std::ffi::CStr| {
        let export = name.to_str().ok().and_then(Export::from_name);
        let export = export.filter(|&export| lock().settings.exports(export));
        export.map_or(ptr::null_mut(), entry::address)
    };
    // SAFETY: each address is the entry point of that name, with the type that cuda-sys gives it.
    let driver = || unsafe { Driver::from_resolver("the emulator", resolve) };
    let driver = || driver().with_usable_bytes(memory::cuEmulatorSetUsableBytes);
    INSTALLED
        .get_or_init(|| driver().install().map(|_| Emulator(())))
        .clone()
}

/// The installed emulator. It is global to the process, so a test that changes it or counts its
/// calls needs a process of its own. Describe the machine before the first CUDA call.
#[derive(Clone, Copy, Debug)]
pub struct Emulator(());

impl Emulator {
    /// Sets the number of devices. With none, `cuInit` fails as it does on hardware.
    pub fn set_device_count(self, count: usize) {
        lock().settings.device_count = count;
    }

    /// Sets each device's memory, 16 GiB by default. The host pays only for what is allocated.
    pub fn set_device_memory(self, bytes: usize) {
        lock().settings.device_memory = bytes;
    }

    /// Sets the driver's version, and hides the exports that are newer.
    pub fn set_driver_version(self, version: Version) {
        lock().settings.version = version;
    }

    /// Hides one export, as a profiler's shim might.
    pub fn hide(self, export: Export) {
        lock().settings.hidden.insert(export);
    }

    /// Lets `calls_before` calls pass, and makes the next return `status` without any effect.
    /// With an `export`, only its calls count.
    pub fn fail_call(self, export: Option<Export>, calls_before: usize, status: CUresult) {
        lock().settings.failures.push(PlannedFailure {
            export,
            calls_before,
            status,
        });
    }

    /// Withdraws the failures that have not happened yet, and says how many there were.
    pub fn cancel_failures(self) -> usize {
        std::mem::take(&mut lock().settings.failures).len()
    }

    /// How often `export` has been called.
    pub fn calls(self, export: Export) -> usize {
        lock().calls.get(&export).copied().unwrap_or(0)
    }

    /// How often `export` has returned success.
    pub fn successes(self, export: Export) -> usize {
        lock().successes.get(&export).copied().unwrap_or(0)
    }

    /// How many calls there have been in all.
    pub fn total_calls(self) -> usize {
        lock().calls.values().sum()
    }

    /// Runs the queued work that can run, and hands over the violations so far.
    pub fn take_violations(self) -> Vec<Violation> {
        std::mem::take(&mut settled().violations)
    }

    /// Runs the queued work that can run, and lists the memory and handles that exist. That
    /// includes caches of the code under test, until it trims them or resets the device.
    pub fn leaks(self) -> Vec<Leak> {
        let state = settled();
        state.space.leaks().chain(state.objects.leaks()).collect()
    }
}

fn settled() -> Call {
    let mut call = Call::new(Export::cu_ctx_synchronize);
    call.advance_all();
    call
}
