//! Finding out what the driver and the device are doing.
//!
//! - [`ProfilerRange`] marks the part of a run that a profiler should record.
//! - [`CoreDump`] makes the driver save the device's state after a fault, or when a kernel hangs.
//! - [`DriverLog`] reads the driver's explanations of failed calls, including those of other
//!   libraries, and [`LogForwarder`] sends them to the `log` crate as they happen.

mod core_dump;
mod driver_log;
mod profiler;

pub use core_dump::{CoreDump, CoreDumpFlags};
pub use driver_log::{DriverLog, LogForwarder};
pub use profiler::ProfilerRange;

use std::ffi::CString;
use std::path::Path;

use crate::base::error::{Error, Result};

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes())
        .map_err(|_| Error::invalid(format!("the path {path:?} contains a NUL byte")))
}
