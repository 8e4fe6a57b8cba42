//! What every other level stands on: calls into the driver, errors, locks and the process's state.

#[macro_use]
pub(crate) mod call;

mod advice;
pub(crate) mod error;
pub(crate) mod explanation;
pub(crate) mod process;
#[cfg(feature = "pyo3")]
mod python;
pub(crate) mod shortage;
pub(crate) mod status;
pub(crate) mod sync;
pub(crate) mod user_code;
