//! External memory and semaphores. The emulator stands in for the API that exported them, so any
//! open descriptor, name or non-null handle can be imported.

mod memory;
mod semaphore;

use std::ffi::{c_int, c_void};
use std::fmt::Arguments;

use crate::Emulator;
use crate::state::{Answer, Call, INVALID_VALUE, ensure, lock};

#[derive(Default)]
struct Transcript(Vec<String>);

/// # Checking calls for other APIs
impl Emulator {
    /// Returns and forgets the calls so far whose arguments are meant for another API, such as
    /// Direct3D. Each is text of the form `name(arguments)`. The emulator cannot check those
    /// arguments, so compare them in your test.
    pub fn take_interop_calls(self) -> Vec<String> {
        std::mem::take(&mut lock().area::<Transcript>().0)
    }
}

impl Call {
    pub(crate) fn transcribe(&mut self, arguments: Arguments<'_>) {
        let line = format!("{}({arguments})", self.export.name());
        self.area::<Transcript>().0.push(line);
    }
}

/// Closes the descriptor, which a successful import makes the driver's.
#[cfg(unix)]
fn take_descriptor(fd: c_int) -> Answer<String> {
    // SAFETY: the API's contract.
    ensure(unsafe { libc::close(fd) } == 0, INVALID_VALUE).map(|()| "fd".into())
}

#[cfg(not(unix))]
fn take_descriptor(_: c_int) -> Answer<String> {
    Err(crate::state::NOT_SUPPORTED)
}

/// # Safety
/// `name` is null, or UTF-16 that ends in NUL.
unsafe fn describe_object(handle: *mut c_void, name: *const c_void) -> Answer<String> {
    ensure(handle.is_null() != name.is_null(), INVALID_VALUE)?;
    if name.is_null() {
        return Ok(format!("{handle:?}"));
    }
    // SAFETY: the caller's promise.
    let units = (0..).map(|index| unsafe { *name.cast::<u16>().add(index) });
    let units: Vec<_> = units.take_while(|&unit| unit != 0).collect();
    Ok(format!("{:?}", String::from_utf16_lossy(&units)))
}
