//! What each function returns.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda_driver::Error;

/// `odla_status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub enum Status {
    /// The call did its work.
    Success = 0,
    /// No usable CUDA driver could be loaded.
    DlError = 1,
    /// An argument is wrong, and nothing was changed.
    InvalidParam = 3,
    /// Out of device or pinned memory.
    MemError = 4,
    /// Anything else, such as no device or a device fault.
    Failure = 14,
}

pub(crate) type Outcome<T = ()> = Result<T, Status>;

pub(crate) const INVALID: Outcome = Err(Status::InvalidParam);

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::NoDriver(_) | Error::StubDriver | Error::DriverTooOld { .. } => Self::DlError,
            Error::InvalidArgument { .. } => Self::InvalidParam,
            Error::OutOfMemory { .. }
            | Error::OutOfHostMemory { .. }
            | Error::SizeOverflow { .. } => Self::MemError,
            _ => match error.status() {
                Some(cuda_driver::Status::InvalidValue) => Self::InvalidParam,
                Some(cuda_driver::Status::OutOfMemory) => Self::MemError,
                _ => Self::Failure,
            },
        }
    }
}

/// Keeps panics from crossing into C.
pub(crate) fn guarded(body: impl FnOnce() -> Outcome) -> Status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(outcome) => outcome.err().unwrap_or(Status::Success),
        Err(payload) => {
            // Dropping it could panic again.
            std::mem::forget(payload);
            Status::Failure
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_failure() {
        assert_eq!(guarded(|| panic!("on purpose")), Status::Failure);
    }
}
