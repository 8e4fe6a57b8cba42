//! Modules, libraries, launches and host callbacks.

mod arguments;
mod attributes;
mod callbacks;
mod features;
mod globals;
pub(crate) mod heap;
mod images;
mod libraries;
mod linking;
mod modules;
mod nvrtc;
mod occupancy;
mod ordering;
mod shapes;
mod signatures;

use cuda_driver::{Error, Result, Status};

/// Asserts that a call was refused with a reason that contains `words`.
#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    cuda_tests::assert_err!(result, Error::InvalidArgument { reason } if reason.contains(words));
}

#[track_caller]
fn assert_status<T>(result: Result<T>, status: Status) -> Error {
    cuda_tests::assert_err!(result, error if error.status() == Some(status))
}
