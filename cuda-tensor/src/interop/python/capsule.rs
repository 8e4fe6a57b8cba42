//! The capsules of `__dlpack__`.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use cuda_driver::Stream;
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::dlpack::ffi::{DLManagedTensor, DLManagedTensorVersioned, DLTensor};
use crate::dlpack::{Export, Import, VERSION};

const VERSIONED: &CStr = c"dltensor_versioned";
const LEGACY: &CStr = c"dltensor";

/// A producer's capsule. Unless it is imported, its drop calls the deleter.
pub(super) struct Capsule<'py> {
    capsule: Bound<'py, PyCapsule>,
    managed: NonNull<c_void>,
    is_versioned: bool,
}

impl<'py> Capsule<'py> {
    /// `stream` is one of DLPack's stream numbers.
    pub(super) fn request(producer: &Bound<'py, PyAny>, stream: i64) -> PyResult<Self> {
        let py = producer.py();
        let method = intern!(py, "__dlpack__");
        let max_version = intern!(py, "max_version");
        let options = PyDict::new(py);
        options.set_item(intern!(py, "stream"), stream)?;
        options.set_item(max_version, (VERSION.major, VERSION.minor))?;
        let capsule = match producer.call_method(method, (), Some(&options)) {
            // This is how a producer from before DLPack 1.0 shows itself.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                options.del_item(max_version)?;
                producer.call_method(method, (), Some(&options))
            }
            result => result,
        };
        let capsule = capsule?.cast_into::<PyCapsule>()?;
        let is_versioned = capsule.is_valid_checked(Some(VERSIONED));
        let managed =
            capsule.pointer_checked(Some(if is_versioned { VERSIONED } else { LEGACY }))?;
        Ok(Self {
            capsule,
            managed,
            is_versioned,
        })
    }

    /// The description and its flags. Its pointers are valid while the capsule lives.
    pub(super) fn describe(&self) -> PyResult<(DLTensor, u64)> {
        // SAFETY: a capsule of this name holds this structure, which it keeps alive.
        unsafe {
            match self.is_versioned {
                true => describe_versioned(self.managed.cast()),
                false => Ok((self.managed.cast::<DLManagedTensor>().as_ref().dl_tensor, 0)),
            }
        }
    }

    /// # Safety
    /// It was requested with the number of `stream`.
    pub(super) unsafe fn import(self, stream: &Stream) -> PyResult<Import> {
        let used = match self.is_versioned {
            true => c"used_dltensor_versioned",
            false => c"used_dltensor",
        };
        // SAFETY: the name is static. Once renamed, the capsule leaves the deleter to us.
        unsafe {
            if ffi::PyCapsule_SetName(self.capsule.as_ptr(), used.as_ptr()) != 0 {
                return Err(PyErr::fetch(self.capsule.py()));
            }
            Ok(match self.is_versioned {
                true => Import::from_versioned(self.managed.cast(), stream),
                false => Import::from_legacy(self.managed.cast(), stream),
            }?)
        }
    }
}

/// # Safety
/// `managed` follows some version of DLPack.
pub(super) unsafe fn describe_versioned(
    managed: NonNull<DLManagedTensorVersioned>,
) -> PyResult<(DLTensor, u64)> {
    let managed = managed.as_ptr();
    // SAFETY: every version starts with this field, and ours has the others.
    unsafe {
        let major = (*managed).version.major;
        if major != VERSION.major {
            return Err(PyBufferError::new_err(format!(
                "DLPack {major}.x is unsupported"
            )));
        }
        Ok(((*managed).dl_tensor, (*managed).flags))
    }
}

/// A capsule for a consumer, which calls the deleter by itself if no consumer takes it.
pub(super) fn wrap(
    py: Python<'_>,
    export: Export,
    is_versioned: bool,
) -> PyResult<Bound<'_, PyCapsule>> {
    let (managed, name) = match is_versioned {
        true => (export.into_versioned().cast(), VERSIONED),
        false => (export.into_legacy().cast(), LEGACY),
    };
    // SAFETY: the name says what the pointer is, and exactly one of the two deletes it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(py, managed, name, Some(delete_if_unused))
            .inspect_err(|_| delete(managed.as_ptr(), is_versioned))
    }
}

/// # Safety
/// `capsule` came from [`wrap`], and is being destroyed.
unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    for (name, is_versioned) in [(VERSIONED, true), (LEGACY, false)] {
        // SAFETY: a consumer would have changed the name, so the tensor is still the capsule's.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, name.as_ptr()) != 0 {
                delete(
                    ffi::PyCapsule_GetPointer(capsule, name.as_ptr()),
                    is_versioned,
                );
            }
        }
    }
}

/// # Safety
/// `managed` is a tensor of this form, which the caller gives up.
pub(super) unsafe fn delete(managed: *mut c_void, is_versioned: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        if is_versioned {
            let managed = managed.cast::<DLManagedTensorVersioned>();
            (*managed).deleter.inspect(|deleter| deleter(managed));
        } else {
            let managed = managed.cast::<DLManagedTensor>();
            (*managed).deleter.inspect(|deleter| deleter(managed));
        }
    }
}
