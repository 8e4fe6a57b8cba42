//! DLPack's C exchange API: a table of functions on a tensor's type, which need no Python calls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use cuda_driver::sys::CUstream;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError};
use pyo3::ffi::PyObject;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

use super::capsule::{delete, describe_versioned};
use crate::DType;
use crate::dlpack::VERSION;
use crate::dlpack::ffi::{DLDevice, DLManagedTensorVersioned, DLPackVersion, DLTensor};

type Managed = *mut DLManagedTensorVersioned;
type SetError = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char);

#[repr(C)]
struct Header {
    version: DLPackVersion,
    older: *const Header,
}

/// Each function returns 0 on success. All but the first set a Python exception otherwise.
#[repr(C)]
pub(super) struct ExchangeApi {
    header: Header,
    allocate: unsafe extern "C" fn(*mut DLTensor, *mut Managed, *mut c_void, SetError) -> c_int,
    manage: unsafe extern "C" fn(*mut PyObject, *mut Managed) -> c_int,
    wrap: unsafe extern "C" fn(Managed, *mut *mut PyObject) -> c_int,
    describe: Option<unsafe extern "C" fn(*mut PyObject, *mut DLTensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut CUstream) -> c_int,
}

// SAFETY: the table never changes.
unsafe impl Sync for ExchangeApi {}

fn check(py: Python<'_>, status: c_int) -> PyResult<()> {
    if status != 0 {
        return Err(PyErr::fetch(py));
    }
    Ok(())
}

impl ExchangeApi {
    /// `None` if the type has no table of our major version.
    pub(super) fn of(class: &Bound<'_, PyType>) -> Option<&'static Self> {
        let capsule = class
            .getattr(intern!(class.py(), "__dlpack_c_exchange_api__"))
            .ok()?;
        let table = capsule
            .cast::<PyCapsule>()
            .ok()?
            .pointer_checked(Some(c"dlpack_exchange_api"));
        let mut header = table.ok()?.cast::<Header>().as_ptr().cast_const();
        // SAFETY: a capsule of this name holds a chain of tables, which live as long as the process.
        unsafe {
            while header.as_ref()?.version.major != VERSION.major {
                header = (*header).older;
            }
            Some(&*header.cast::<Self>())
        }
    }

    /// Calls `f` with the description and flags of an object. Without `needs_flags`, they may be 0.
    ///
    /// # Safety
    /// The table is that of the object's type.
    pub(super) unsafe fn with_description<R>(
        &self,
        object: &Bound<'_, PyAny>,
        needs_flags: bool,
        f: impl FnOnce(&DLTensor, u64) -> PyResult<R>,
    ) -> PyResult<R> {
        let py = object.py();
        // SAFETY: the caller's promise, and each function fills its output if it succeeds.
        unsafe {
            if let Some(describe) = self.describe.filter(|_| !needs_flags) {
                let mut tensor = MaybeUninit::zeroed();
                check(py, describe(object.as_ptr(), tensor.as_mut_ptr()))?;
                return f(tensor.assume_init_ref(), 0);
            }
            let mut managed = ptr::null_mut();
            check(py, (self.manage)(object.as_ptr(), &mut managed))?;
            let managed = NonNull::new(managed).ok_or_else(|| PyErr::fetch(py))?;
            let result = describe_versioned(managed).and_then(|(tensor, flags)| f(&tensor, flags));
            delete(managed.as_ptr().cast(), true);
            result
        }
    }

    pub(super) fn current_stream(&self, py: Python<'_>, device: i32) -> PyResult<CUstream> {
        let mut stream = ptr::null_mut();
        // SAFETY: the pointer is valid for the write.
        check(py, unsafe {
            (self.current_stream)(DLDevice::CUDA, device, &mut stream)
        })?;
        Ok(stream)
    }

    /// A new tensor of the library's. The lengths of `shape` fit an `isize`.
    pub(super) fn empty<'py>(
        &self,
        py: Python<'py>,
        dtype: DType,
        shape: &[usize],
        device: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        /// # Safety
        /// `slot` is an `Option<PyErr>`, and the others are C strings.
        unsafe extern "C" fn set_error(
            slot: *mut c_void,
            kind: *const c_char,
            text: *const c_char,
        ) {
            // SAFETY: the caller's promise.
            unsafe {
                let text = CStr::from_ptr(text).to_string_lossy().into_owned();
                *slot.cast() = Some(match CStr::from_ptr(kind) == c"MemoryError" {
                    true => PyMemoryError::new_err(text),
                    false => PyRuntimeError::new_err(text),
                });
            }
        }
        let mut shape: Vec<_> = shape.iter().map(|&len| len as i64).collect();
        let mut prototype = DLTensor {
            data: ptr::null_mut(),
            device: DLDevice {
                device_type: DLDevice::CUDA,
                device_id: device as i32,
            },
            ndim: shape.len() as i32,
            dtype: dtype.into(),
            shape: shape.as_mut_ptr(),
            strides: ptr::null_mut(),
            byte_offset: 0,
        };
        let mut managed = ptr::null_mut();
        let mut object = ptr::null_mut();
        let mut error: Option<PyErr> = None;
        // SAFETY: the pointers are valid for the calls, and the second takes the tensor over.
        unsafe {
            if (self.allocate)(
                &mut prototype,
                &mut managed,
                (&raw mut error).cast(),
                set_error,
            ) != 0
            {
                return Err(error.unwrap_or_else(|| PyErr::fetch(py)));
            }
            check(py, (self.wrap)(managed, &mut object))?;
            Bound::from_owned_ptr_or_err(py, object)
        }
    }
}
