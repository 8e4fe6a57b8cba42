//! The C entry points. Each calls the method of [`Call`] that has its accessor's name.
//!
//! An inherent method hides the trait's default, which answers "not supported". Such a method may
//! rely on its pointers being what the Driver API requires.

#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use cuda_sys::*;

use crate::ViolationKind;
use crate::state::{Answer, Call, NOT_SUPPORTED, ensure};

macro_rules! entry_points {
    ($($accessor:ident $pointer:ident $export:ident($($name:ident: $type:ty),*);)*) => {
        #[allow(dead_code, unused_variables)]
        trait Unmodelled {
            $(unsafe fn $accessor(&mut self, $($name: $type),*) -> Answer { Err(NOT_SUPPORTED) })*
        }

        impl Unmodelled for Call {}

        $(
            // build.rs adds the plain name, to the shared library alone.
            #[unsafe(export_name = concat!("cuda_emulator_", stringify!($export)))]
            #[allow(unused_unsafe)]
            unsafe extern "C" fn $export($($name: $type),*) -> CUresult {
                // SAFETY: the caller keeps the Driver API's contract.
                dispatch(Export::$accessor, &mut |call| unsafe { Call::$accessor(call, $($name),*) })
            }
        )*

        pub(crate) fn address(export: Export) -> *mut c_void {
            [$($export as $pointer as *mut c_void),*][export.index()]
        }
    };
}

for_each_export!(entry_points);

/// rustc hides every symbol of a shared library that is not on its own list, and GNU ld accepts no
/// second list. Linkers read that list's names as patterns, so this one admits the driver's names.
#[cfg(not(any(windows, target_vendor = "apple")))]
#[unsafe(export_name = "cu[A-Z]*")]
static EXPORT_PATTERN: u8 = 0;

const BEFORE_INIT: [Export; 11] = [
    Export::cu_init,
    Export::cu_driver_get_version,
    Export::cu_get_error_name,
    Export::cu_get_error_string,
    Export::cu_get_proc_address,
    Export::cu_get_proc_address_v1,
    Export::cu_logs_current,
    Export::cu_logs_dump_to_file,
    Export::cu_logs_dump_to_memory,
    Export::cu_logs_register_callback,
    Export::cu_logs_unregister_callback,
];

pub(crate) fn is_forked_child() -> bool {
    static PROCESS: OnceLock<u32> = OnceLock::new();
    *PROCESS.get_or_init(std::process::id) != std::process::id()
}

fn dispatch(export: Export, body: &mut dyn FnMut(&mut Call) -> Answer) -> CUresult {
    if is_forked_child() {
        return CUresult::CUDA_ERROR_NOT_INITIALIZED;
    }
    let mut call = Call::new(export);
    let answer = catch_unwind(AssertUnwindSafe(|| {
        admit(&mut call).and_then(|()| body(&mut call))
    }));
    match answer {
        Ok(Ok(())) => {
            *call.successes.entry(export).or_default() += 1;
            CUresult::CUDA_SUCCESS
        }
        Ok(Err(status)) => status,
        Err(_) => {
            call.violation(ViolationKind::Misuse, format!("{export} panicked"));
            CUresult::CUDA_ERROR_UNKNOWN
        }
    }
}

fn admit(call: &mut Call) -> Answer {
    let export = call.export;
    *call.calls.entry(export).or_default() += 1;
    if crate::kernel::in_host_callback() {
        call.violation(
            ViolationKind::Misuse,
            format!("{export} was called from a host callback"),
        );
        return Err(CUresult::CUDA_ERROR_NOT_PERMITTED);
    }
    // The shared library cannot hide a symbol.
    ensure(call.settings.exports(export), NOT_SUPPORTED)?;
    call.settings.due_failure(export).map_or(Ok(()), Err)?;
    call.obey_capture_modes()?;
    ensure(
        call.initialised || BEFORE_INIT.contains(&export),
        CUresult::CUDA_ERROR_NOT_INITIALIZED,
    )
}
