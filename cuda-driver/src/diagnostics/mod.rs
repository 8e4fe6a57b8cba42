//! Finding out what the driver and the device are doing: profiler ranges, core dumps and the
//! driver's log.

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
