//! The one way in which this crate calls the driver.

use cuda_sys::{CUresult, Driver, Export, LoaderError};

use crate::base::error::{Error, Result};
use crate::base::status::Status;

/// Calls a driver function by its accessor: `call!(cu_init(0))` gives `Result<()>`.
///
/// The caller supplies the `unsafe` block, and a current context if the function needs one. A call
/// that runs out of memory is repeated while we have some to give back, so the arguments must have
/// no side effects.
macro_rules! call {
    ($accessor:ident($($argument:expr),* $(,)?)) => {
        match ::cuda_sys::Driver::global().and_then(::cuda_sys::Driver::$accessor) {
            Ok(function) => {
                let mut shortage = $crate::base::shortage::Shortage::new();
                loop {
                    let status = function($($argument),*);
                    if !shortage.is_relieved(status) {
                        break $crate::base::call::check(::cuda_sys::Export::$accessor, status);
                    }
                }
            }
            Err(error) => Err($crate::base::error::Error::from(error)),
        }
    };
}

/// As `call!`, for a function whose first parameter receives its result:
/// `query!(cu_device_get(_, 0))` gives `Result<CUdevice>`.
macro_rules! query {
    ($accessor:ident(_ $(, $argument:expr)* $(,)?)) => {{
        let mut output = ::std::mem::MaybeUninit::zeroed();
        call!($accessor(output.as_mut_ptr() $(, $argument)*)).map(|()| output.assume_init())
    }};
}

/// Declares a public enum whose variants stand for constants of a raw one, with conversions.
macro_rules! raw_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident: $raw:ident {
            $($(#[$variant_meta:meta])* $variant:ident = $constant:ident,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)*
        }

        #[allow(dead_code, reason = "some enums only go to the driver, and some only come from it")]
        impl $name {
            pub(crate) const fn to_raw(self) -> $raw {
                match self {
                    $(Self::$variant => $raw::$constant,)*
                }
            }

            /// Fails for a value of a newer driver.
            pub(crate) fn from_raw(raw: $raw) -> $crate::base::error::Result<Self> {
                match raw {
                    $($raw::$constant => Ok(Self::$variant),)*
                    other => Err($crate::base::error::Error::unsupported(format!(
                        "the unknown value {} of `{}`",
                        other.0,
                        stringify!($name)
                    ))),
                }
            }
        }
    };
}

#[inline]
pub(crate) fn check(export: Export, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        Ok(())
    } else {
        Err(Error::from_call(export, Status::from_raw(status)))
    }
}

/// Whether the driver has `export`, for choosing between a function and its older form.
pub(crate) fn available(export: Export) -> bool {
    Driver::global().is_ok_and(|driver| driver.address(export).is_some())
}

/// The answer of a query that says "not yet" by failing.
pub(crate) fn is_ready(query: Result<()>) -> Result<bool> {
    match query {
        Ok(()) => Ok(true),
        Err(error) if error.status() == Some(Status::NotReady) => Ok(false),
        Err(error) => Err(error),
    }
}

impl From<LoaderError> for Error {
    #[cold]
    fn from(error: LoaderError) -> Self {
        match error {
            LoaderError::MissingExport(export) => Self::too_old(export.name(), export.since()),
            other => Self::NoDriver(other),
        }
    }
}

/// Whether a wrapper destroys its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    Owned,
    /// Somebody else destroys it.
    Borrowed,
}

/// A driver handle that may cross threads, as the driver allows for all but graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Handle<T>(T);

// SAFETY: the pointer is a name for the driver; every use of it is in an `unsafe` block of its own.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

impl<T> Handle<*mut T> {
    pub(crate) const fn new(raw: *mut T) -> Self {
        Self(raw)
    }

    /// Refuses null, which a shim may return with success and a user may pass to `from_raw`.
    pub(crate) fn non_null(raw: *mut T, what: &str) -> Result<Self> {
        if raw.is_null() {
            return Err(Error::invalid(format!("the {what} handle is null")));
        }
        Ok(Self(raw))
    }

    pub(crate) const fn get(self) -> *mut T {
        self.0
    }
}
