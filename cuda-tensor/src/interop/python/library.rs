//! What each array library offers: its tensors' descriptions, its current stream, and new tensors.

use std::ptr;
use std::sync::{Mutex, PoisonError};

use cuda_driver::sys::{CU_STREAM_LEGACY, CUstream};
use cuda_driver::{Device, Stream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple, PyType};

use super::capsule::Capsule;
use super::exchange::ExchangeApi;
use crate::DType;
use crate::current::StreamGuard;
use crate::dlpack::Borrowed;
use crate::dlpack::ffi::{DLDevice, DLTensor};

/// DLPack's stream number for "order nothing", since we work on the producer's own stream.
const UNORDERED: i64 = -1;
/// How many types are remembered. Each is kept alive, so that its address stays its own.
const MOST_KNOWN: usize = 32;

static KNOWN: Mutex<Vec<(Py<PyType>, Option<Library>)>> = Mutex::new(Vec::new());

/// A library whose current stream can be found, so that its tensors can be borrowed.
#[derive(Clone, Copy)]
pub(super) enum Library {
    /// Older versions have no exchange API.
    Torch(Option<&'static ExchangeApi>),
    CuPy,
    Other(&'static ExchangeApi),
}

impl Library {
    pub(super) fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let class = object.get_type();
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, library)) = known().iter().find(|(known, _)| known.is(&class)) {
            return Ok(library);
        }
        let api = ExchangeApi::of(&class);
        let library = if is_subclass(&class, "torch", "Tensor")? {
            Some(Self::Torch(api))
        } else if api.is_none() && is_subclass(&class, "cupy", "ndarray")? {
            Some(Self::CuPy)
        } else {
            api.map(Self::Other)
        };
        let mut known = known();
        if known.len() < MOST_KNOWN {
            known.push((class.unbind(), library));
        }
        Ok(library)
    }

    fn api(self) -> Option<&'static ExchangeApi> {
        match self {
            Self::Torch(api) => api,
            Self::CuPy => None,
            Self::Other(api) => Some(api),
        }
    }

    /// Borrows a tensor on the library's current stream, and makes that stream ours.
    ///
    /// # Safety
    /// This is the object's library, and the object outlives the borrow.
    pub(super) unsafe fn borrow(
        self,
        object: &Bound<'_, PyAny>,
        is_for_writing: bool,
    ) -> PyResult<(Borrowed, StreamGuard)> {
        let borrow = |tensor: &DLTensor, flags| {
            let device = cuda_device(tensor.device)?;
            let guard = StreamGuard::new(self.current_stream(object.py(), device)?);
            // SAFETY: the library describes its own tensor, which it orders on its current stream.
            Ok((
                unsafe { Borrowed::new(tensor, flags, guard.stream()) }?,
                guard,
            ))
        };
        // PyTorch has no read-only tensors.
        let needs_flags = is_for_writing && !matches!(self, Self::Torch(_));
        if let Some(api) = self.api() {
            // SAFETY: the caller's promise.
            return unsafe { api.with_description(object, needs_flags, borrow) };
        }
        device_of(object)?;
        let capsule = Capsule::request(object, UNORDERED)?;
        let (tensor, flags) = capsule.describe()?;
        borrow(&tensor, flags)
    }

    fn current_stream(self, py: Python<'_>, device: usize) -> PyResult<Stream> {
        let ask = |module: &str, function: &str, handle: &str| -> PyResult<(CUstream, _)> {
            let stream = py.import(module)?.call_method1(function, (device,))?;
            let handle = ptr::with_exposed_provenance_mut(stream.getattr(handle)?.extract()?);
            Ok((handle, Some(stream.unbind())))
        };
        let (handle, owner) = match (self.api(), self) {
            (Some(api), _) => (api.current_stream(py, device as i32)?, None),
            (None, Self::CuPy) => ask("cupy.cuda", "get_current_stream", "ptr")?,
            (None, _) => ask("torch.cuda", "current_stream", "cuda_stream")?,
        };
        let handle = if handle.is_null() {
            CU_STREAM_LEGACY
        } else {
            handle
        };
        // The arguments of one call share a stream, on which they need no events.
        let is_it = |known: &Stream| known.device().ordinal() == device && known.as_raw() == handle;
        if let Some(stream) = StreamGuard::innermost().filter(is_it) {
            return Ok(stream);
        }
        let context = Device::new(device)?.primary_context()?;
        // SAFETY: these libraries work in the primary context. The owner keeps CuPy's stream alive,
        // and PyTorch never destroys one.
        Ok(unsafe { Stream::lease(handle, context, owner) })
    }

    /// A new row-major tensor on the device of `like`, whose elements are `like_dtype`.
    pub(super) fn empty<'py>(
        self,
        (like, like_dtype): (&Bound<'py, PyAny>, DType),
        dtype: DType,
        shape: &[usize],
        device: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = like.py();
        match self {
            Self::Other(api) => api.empty(py, dtype, shape, device),
            // Its exchange API would wrap the memory as foreign, for which `record_stream` does nothing.
            Self::Torch(_) => {
                let method = intern!(py, "new_empty");
                // It parses separate lengths faster than a tuple, but must get some argument.
                let shape = match shape {
                    [] => PyTuple::new(py, [PyTuple::empty(py)])?,
                    _ => PyTuple::new(py, shape)?,
                };
                if dtype == like_dtype {
                    return like.call_method1(method, shape);
                }
                let options = PyDict::new(py);
                options.set_item("dtype", py.import("torch")?.getattr(python_name(dtype))?)?;
                like.call_method(method, shape, Some(&options))
            }
            Self::CuPy => {
                let current = like.getattr(intern!(py, "device"))?;
                current.call_method0(intern!(py, "__enter__"))?;
                let arguments = (PyTuple::new(py, shape)?, python_name(dtype));
                let array = py
                    .import("cupy")
                    .and_then(|cupy| cupy.call_method1("empty", arguments));
                current.call_method1(intern!(py, "__exit__"), (py.None(), py.None(), py.None()))?;
                array
            }
        }
    }
}

/// It imports nothing: a library that is not loaded has no instances.
fn is_subclass(class: &Bound<'_, PyType>, module: &str, name: &str) -> PyResult<bool> {
    let modules = class.py().import("sys")?.getattr("modules")?;
    match modules
        .get_item(module)
        .and_then(|module| module.getattr(name))
    {
        Ok(base) => class.is_subclass(&base),
        Err(_) => Ok(false),
    }
}

/// The name that PyTorch, CuPy and NumPy give the type.
fn python_name(dtype: DType) -> &'static str {
    match dtype {
        DType::U8 => "uint8",
        DType::U16 => "uint16",
        DType::U32 => "uint32",
        DType::U64 => "uint64",
        DType::I8 => "int8",
        DType::I16 => "int16",
        DType::I32 => "int32",
        DType::I64 => "int64",
        DType::F16 => "float16",
        DType::BF16 => "bfloat16",
        DType::F32 => "float32",
        DType::F64 => "float64",
        DType::F8E4M3 => "float8_e4m3fn",
        DType::F8E5M2 => "float8_e5m2",
        other => other.name(),
    }
}

/// The number of the device that `__dlpack_device__` names.
pub(super) fn device_of(object: &Bound<'_, PyAny>) -> PyResult<usize> {
    let Some(method) = object.getattr_opt(intern!(object.py(), "__dlpack_device__"))? else {
        let class = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "expected a tensor that supports DLPack, not {class}"
        )));
    };
    let (device_type, device_id) = method.call0()?.extract()?;
    cuda_device(DLDevice {
        device_type,
        device_id,
    })
}

fn cuda_device(device: DLDevice) -> PyResult<usize> {
    match (device.device_type, usize::try_from(device.device_id)) {
        (DLDevice::CUDA | DLDevice::CUDA_MANAGED, Ok(ordinal)) => Ok(ordinal),
        (DLDevice::CPU | DLDevice::CUDA_HOST, _) => Err(PyValueError::new_err(
            "the tensor is in host memory; move it to a CUDA device",
        )),
        _ => Err(PyValueError::new_err(format!(
            "the tensor is not on a CUDA device, but on {device:?}"
        ))),
    }
}
