use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;
use std::{fmt, io};

use cuda_sys::{Export, LoaderError, Version};

use crate::base::status::Status;
use crate::base::user_code::log_error;

/// The result of this crate's calls, and of the layers above it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Unless a variant says otherwise, everything stays usable.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "a variant's message explains its fields")]
pub enum Error {
    /// The driver's library could not be loaded.
    #[error(transparent)]
    NoDriver(LoaderError),
    /// The run-time compiler's library could not be loaded, or lacks a function.
    #[error(transparent)]
    NoCompiler(LoaderError),
    /// The library that was found is the toolkit's stub for linking.
    #[error(
        "the CUDA library that was loaded is the toolkit's stub, not a driver; take its `stubs` folder off the library path, or install NVIDIA's driver"
    )]
    StubDriver,
    /// There is a driver, but it sees no GPU.
    #[error(
        "the CUDA driver sees no device; check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that a container was given a GPU"
    )]
    NoDevice,
    /// No device has this number.
    #[error("there is no device {ordinal}: the driver sees {count}")]
    NoSuchDevice { ordinal: usize, count: usize },
    /// The driver lacks a function or feature.
    #[error("{what} needs CUDA {needed}, and this driver{} lacks it; update the driver", in_brackets(.found))]
    #[non_exhaustive]
    DriverTooOld {
        what: &'static str,
        needed: Version,
        found: Option<Version>,
    },
    /// The device or the platform cannot do this.
    #[error("{what} is not supported on this device or platform")]
    Unsupported { what: Cow<'static, str> },
    /// The device has too little free memory, even after all cached memory was released. All
    /// figures are in bytes.
    #[error(
        "out of device memory: asked for {requested} bytes, with {allocated} allocated in this context, {cached} cached and {free} free"
    )]
    #[non_exhaustive]
    OutOfMemory {
        requested: usize,
        free: usize,
        cached: usize,
        allocated: usize,
    },
    /// The host could not provide, or could not pin, this many bytes.
    #[error("out of host memory: asked for {requested} bytes")]
    OutOfHostMemory { requested: usize },
    /// Work on the device has faulted, for example by an illegal address. Every later call fails
    /// too, and the process must restart: a reset does not help.
    #[error(
        "{call} reported {status}{}: earlier work faulted on the device, and the process must restart to use CUDA again",
        in_brackets(.detail)
    )]
    #[non_exhaustive]
    Fault {
        call: &'static str,
        status: Status,
        detail: Option<Box<str>>,
    },
    /// CUDA cannot be used in a child that was forked after CUDA had started.
    #[error(
        "CUDA was used after fork; start the child with exec, or fork before the first CUDA call"
    )]
    Forked,
    /// The driver forbids calls from a host callback.
    #[error("CUDA cannot be called from inside a host callback")]
    InCallback,
    /// The handle was made before its device was reset, and can only be dropped.
    #[error("the device was reset after this handle was made; make a new one")]
    DeviceReset,
    /// Something else is using the resource. Nothing was changed.
    #[error("busy: {reason}")]
    Busy { reason: &'static str },
    /// The operation cannot be captured into a graph, and its stream is being captured.
    #[error("{what} is not possible while the stream is being captured")]
    Capturing { what: &'static str },
    /// The wait ended before the work did.
    #[error("timed out waiting for the device")]
    TimedOut,
    /// The two sides of a copy differ in length.
    #[error("the source has {src} elements and the destination has {dst}")]
    LengthMismatch { src: usize, dst: usize },
    /// Two shapes that must agree do not.
    #[error("shape {found:?} does not fit shape {expected:?}")]
    ShapeMismatch {
        expected: Box<[usize]>,
        found: Box<[usize]>,
    },
    /// The size in bytes of this shape does not fit into the address space.
    #[error("shape {shape:?} of {element_size}-byte elements overflows the address space")]
    SizeOverflow {
        shape: Box<[usize]>,
        element_size: usize,
    },
    /// Data has another element type than the one asked for.
    #[error("the elements are {found}, not {expected}")]
    TypeMismatch {
        expected: &'static str,
        found: &'static str,
    },
    /// A range reaches outside the buffer that it selects from.
    #[error("the range {range:?} does not lie within a length of {len}")]
    OutOfBounds { range: Range<usize>, len: usize },
    /// The stream's context cannot address this memory. Both fields are device numbers.
    #[error(
        "a stream on device {stream} cannot reach memory of another context, on device {memory}; copy it there first"
    )]
    Unreachable { stream: usize, memory: usize },
    /// An argument breaks a rule, which the reason names.
    #[error("{reason}")]
    InvalidArgument { reason: Cow<'static, str> },
    /// Source code or PTX did not compile.
    #[error("compilation failed{}: {log}", in_brackets(.status))]
    #[non_exhaustive]
    Compile { status: Option<Status>, log: String },
    /// A file's contents are not what its format requires.
    #[error("{}: {reason}", .path.display())]
    InvalidFile { path: PathBuf, reason: String },
    /// Reading or writing a file failed.
    #[error("{}{error}", .path.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())))]
    Io {
        path: Option<PathBuf>,
        error: io::Error,
    },
    /// Any other failure of a driver call, with the driver's explanation if it gave one.
    #[error("{call} failed with {status}{}", in_brackets(.detail))]
    #[non_exhaustive]
    Driver {
        call: &'static str,
        status: Status,
        detail: Option<Box<str>>,
    },
}

fn in_brackets(value: &Option<impl fmt::Display>) -> String {
    value
        .as_ref()
        .map_or(String::new(), |value| format!(" ({value})"))
}

impl Error {
    /// The driver's status behind this error, if there is one.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Driver { status, .. } | Self::Fault { status, .. } => Some(*status),
            Self::Compile { status, .. } => *status,
            Self::StubDriver => Some(Status::StubLibrary),
            Self::NoDevice => Some(Status::NoDevice),
            Self::OutOfMemory { .. } => Some(Status::OutOfMemory),
            _ => None,
        }
    }

    #[cold]
    pub(crate) fn from_call(export: Export, status: Status) -> Self {
        let advice = super::advice::for_call(export, status).map(Box::from);
        let detail = advice.or_else(|| super::explanation::explain(export, status));
        Self::classify(export.name(), status, detail)
    }

    /// Makes the error for a `status` that another library got from the driver. `call` names that
    /// library or its function, for the message.
    #[cold]
    pub fn from_status(call: &'static str, status: Status) -> Self {
        Self::classify(call, status, None)
    }

    fn classify(call: &'static str, status: Status, detail: Option<Box<str>>) -> Self {
        match status {
            Status::StubLibrary => Self::StubDriver,
            Status::NoDevice => Self::NoDevice,
            _ if status.is_sticky() => Self::Fault {
                call,
                status,
                detail,
            },
            _ => Self::Driver {
                call,
                status,
                detail: match (detail, super::advice::for_status(status)) {
                    (Some(detail), Some(advice)) => Some(format!("{detail}; {advice}").into()),
                    (detail, advice) => detail.or(advice.map(Box::from)),
                },
            },
        }
    }

    pub(crate) fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        let reason = reason.into();
        Self::InvalidArgument { reason }
    }

    pub(crate) fn unsupported(what: impl Into<Cow<'static, str>>) -> Self {
        Self::Unsupported { what: what.into() }
    }

    /// For a flag or attribute that is newer than the function that takes it.
    pub(crate) fn require_driver(what: &'static str, needed: Version) -> Result<()> {
        if crate::base::process::driver_version()? < needed {
            return Err(Self::too_old(what, needed));
        }
        Ok(())
    }

    pub(crate) fn too_old(what: &'static str, needed: Version) -> Self {
        let found = crate::base::process::driver_version().ok();
        Self::DriverTooOld {
            what,
            needed,
            found,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io { path: None, error }
    }
}

/// Where the errors of `Drop` go.
pub(crate) fn log_drop_failure(what: &str, result: Result<()>) {
    match result {
        Ok(()) | Err(Error::DeviceReset | Error::Forked) => {}
        // The driver shuts down at exit, before statics and thread-locals may drop.
        Err(error) if error.status() == Some(Status::Deinitialized) => {}
        Err(error) => log_error(format!("cannot release {what}: {error}")),
    }
}

/// Shows the message, because this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// An error that hands back the value which the failed call had taken ownership of.
///
/// Use [`into_parts`](Self::into_parts) to get the value back. The `?` operator converts this into
/// a plain [`Error`] and drops the value.
pub struct Recoverable<T>(Box<(Error, T)>);

impl<T> Recoverable<T> {
    /// Pairs an error with the value that the failed call hands back.
    pub fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The error, and the value as it was before the call.
    pub fn into_parts(self) -> (Error, T) {
        *self.0
    }
}

impl<T> From<Recoverable<T>> for Error {
    fn from(failure: Recoverable<T>) -> Self {
        failure.into_parts().0
    }
}

impl<T> fmt::Debug for Recoverable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<T> fmt::Display for Recoverable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<T> std::error::Error for Recoverable<T> {}
