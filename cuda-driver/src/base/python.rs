//! Errors as Python's exceptions.

use std::io;

use pyo3::PyErr;
use pyo3::exceptions::{
    PyIndexError, PyMemoryError, PyNotImplementedError, PyOverflowError, PyRuntimeError,
    PyTimeoutError, PyTypeError, PyValueError,
};

use super::error::{Error, Recoverable};
use super::status::Status;

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::OutOfHostMemory { .. } => PyMemoryError::new_err(message),
            _ if error.status() == Some(Status::OutOfMemory) => PyMemoryError::new_err(message),
            Error::TypeMismatch { .. } => PyTypeError::new_err(message),
            Error::InvalidArgument { .. }
            | Error::InvalidFile { .. }
            | Error::LengthMismatch { .. }
            | Error::NoSuchDevice { .. }
            | Error::ShapeMismatch { .. }
            | Error::Unreachable { .. } => PyValueError::new_err(message),
            Error::OutOfBounds { .. } => PyIndexError::new_err(message),
            Error::SizeOverflow { .. } => PyOverflowError::new_err(message),
            Error::TimedOut => PyTimeoutError::new_err(message),
            Error::DriverTooOld { .. } | Error::Unsupported { .. } => {
                PyNotImplementedError::new_err(message)
            }
            // The kind picks the subclass of `OSError`, and our message has the path.
            Error::Io { error, .. } => io::Error::new(error.kind(), message).into(),
            _ => PyRuntimeError::new_err(message),
        }
    }
}

impl<T> From<Recoverable<T>> for PyErr {
    fn from(failure: Recoverable<T>) -> Self {
        Error::from(failure).into()
    }
}
