//! What a test can ask of the emulator.

use std::ptr;
use std::sync::OnceLock;

use cuda_sys::{CUresult, Driver, Export, LoaderError, Version};

use crate::settings::PlannedFailure;
use crate::state::{Call, lock};
use crate::{Leak, Violation, entry, memory};

/// Makes the emulator the process's driver. Call it before the first CUDA call. Calling it again
/// returns the same emulator. In a test, prefer [`isolated`](crate::isolated), which also checks
/// for mistakes at the end.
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

/// A handle to the installed emulator, from [`isolated`](crate::isolated) or [`install`].
///
/// Use it to describe the machine, to make driver calls fail, and to ask what the code under test
/// did. Describe the machine before the first CUDA call. The emulator is global to its process, so
/// a test that changes it or counts its calls needs a process of its own, which `isolated`
/// provides.
///
/// ```
/// use cuda_sys::{CUresult, Driver, Export};
///
/// cuda_emulator::isolated(|emulator| {
///     emulator.fail_call(Some(Export::cu_init), 0, CUresult::CUDA_ERROR_NO_DEVICE);
///
///     let init = Driver::global()?.cu_init()?;
///     // SAFETY: `cuInit` takes no pointers.
///     let (first, second) = unsafe { (init(0), init(0)) };
///
///     assert_eq!(first, CUresult::CUDA_ERROR_NO_DEVICE);
///     assert_eq!(second, CUresult::CUDA_SUCCESS);
///     assert_eq!(emulator.calls(Export::cu_init), 2);
///     Ok(())
/// });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Emulator(());

/// # Describing the machine
impl Emulator {
    /// Sets the number of devices. With none, `cuInit` fails as it does on hardware.
    pub fn set_device_count(self, count: usize) {
        lock().settings.device_count = count;
    }

    /// Sets the size of each device's memory, 16 GiB by default. Only the memory that is allocated
    /// takes up host memory.
    pub fn set_device_memory(self, bytes: usize) {
        lock().settings.device_memory = bytes;
    }

    /// Sets the driver's CUDA version, and hides the functions that are newer. PTX from a newer
    /// toolkit is then refused, whereas by default that of any CUDA 13 is accepted.
    pub fn set_driver_version(self, version: Version) {
        let settings = &mut lock().settings;
        settings.version = version;
        settings.newest_toolkit = version;
    }

    /// Hides one function of the driver, as a profiler that stands in for the driver might.
    pub fn hide(self, export: Export) {
        lock().settings.hidden.insert(export);
    }
}

/// # Making calls fail, and counting them
impl Emulator {
    /// Makes a later driver call fail. The next `calls_before` calls work as usual, and the one
    /// after them returns `status` without any effect. If `export` is given, only calls of that
    /// function count.
    pub fn fail_call(self, export: Option<Export>, calls_before: usize, status: CUresult) {
        lock().settings.failures.push(PlannedFailure {
            export,
            calls_before,
            status,
        });
    }

    /// Cancels the failures that have not happened yet, and returns how many there were.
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
}

/// # Finding mistakes and leaks
impl Emulator {
    /// Runs all queued work that can run, and returns the violations so far. They are then
    /// forgotten, so [`isolated`](crate::isolated) does not fail on them.
    pub fn take_violations(self) -> Vec<Violation> {
        std::mem::take(&mut settled().violations)
    }

    /// Runs all queued work that can run, and lists the memory and handles that still exist. That
    /// includes the caches of the code under test, until it trims them or resets the device.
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
