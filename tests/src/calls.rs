//! Counts the calls that reach a real driver, through a proxy in front of it.

#![allow(non_snake_case, clippy::missing_transmute_annotations)]

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_sys::*;

static REAL: OnceLock<Driver> = OnceLock::new();

#[derive(Default)]
struct Counts {
    made: AtomicUsize,
    succeeded: AtomicUsize,
}

fn counts(export: Export) -> &'static Counts {
    static COUNTS: OnceLock<Vec<Counts>> = OnceLock::new();
    &COUNTS.get_or_init(|| Export::all().map(|_| Counts::default()).collect())[export.index()]
}

/// How often this process has called `export`, on either driver. Compare two readings.
pub fn calls(export: Export) -> usize {
    match crate::harness::backend::installed_emulator() {
        Some(emulator) => emulator.calls(export),
        None => counts(export).made.load(Ordering::Relaxed),
    }
}

/// As [`calls`], for all exports together.
pub fn total_calls() -> usize {
    Export::all().map(calls).sum()
}

/// How often `export` has returned success.
pub(crate) fn successes(export: Export) -> usize {
    match crate::harness::backend::installed_emulator() {
        Some(emulator) => emulator.successes(export),
        None => counts(export).succeeded.load(Ordering::Relaxed),
    }
}

fn real(export: Export) -> Option<ptr::NonNull<c_void>> {
    REAL.get()?.address(export)
}

fn count(export: Export, status: CUresult) -> CUresult {
    let counts = counts(export);
    counts.made.fetch_add(1, Ordering::Relaxed);
    counts
        .succeeded
        .fetch_add((status == CUresult::CUDA_SUCCESS).into(), Ordering::Relaxed);
    status
}

macro_rules! proxies {
    ($($accessor:ident $pointer:ident $export:ident($($name:ident: $type:ty),*);)*) => {
        $(
            /// # Safety
            /// The arguments are valid for the export of this name.
            pub(crate) unsafe extern "C" fn $export($($name: $type),*) -> CUresult {
            // SAFETY: a proxy is handed out only if the export exists, and has its signature.
            count(Export::$accessor, unsafe {
                std::mem::transmute::<_, $pointer>(real(Export::$accessor))($($name),*)
            })
        })*

        fn proxy(export: Export) -> *mut c_void {
            [$($export as *mut c_void),*][export.index()]
        }
    };
}

for_each_export!(proxies);

/// Makes the system's driver the process's, behind the proxy.
pub(crate) fn install_counting_driver() -> Result<(), LoaderError> {
    let driver = Driver::load()?;
    let origin = REAL.get_or_init(|| driver).origin();
    let resolve = |name: &std::ffi::CStr| {
        let export = name.to_str().ok().and_then(Export::from_name);
        export
            .filter(|&export| real(export).is_some())
            .map_or(ptr::null_mut(), |export| {
                crate::weaker::replace(export, proxy(export))
            })
    };
    // SAFETY: each proxy passes its arguments on to the export of its name.
    unsafe { Driver::from_resolver(origin, resolve) }
        .install()
        .map(drop)
}
