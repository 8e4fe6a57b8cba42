//! Our tensors as Python objects.

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use super::capsule;
use crate::dlpack::ffi::DLManagedTensorVersioned;
use crate::dlpack::{ConsumerStream, device_of};
use crate::{DynTensor, Element, Tensor};

/// A Python object that holds a tensor made in Rust. `torch.from_dlpack` and similar functions
/// share its memory without a copy.
#[pyclass(name = "Tensor", module = "cuda_tensor")]
#[derive(Debug)]
pub struct PyTensor(pub DynTensor);

#[pymethods]
impl PyTensor {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The name of the element type, such as "f32".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        let device = device_of(&self.0.as_dyn());
        (device.device_type, device.device_id)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &mut self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let device = self.__dlpack_device__();
        if let Some(wanted) = dl_device.filter(|&wanted| wanted != device) {
            return Err(PyBufferError::new_err(format!(
                "the tensor is on device {device:?}, and cannot be exported to {wanted:?}"
            )));
        }
        // SAFETY: DLPack's protocol makes the consumer answer for its stream number.
        let consumer = unsafe { ConsumerStream::from_number(stream) }?;
        let export = match copy {
            Some(true) => {
                let mut export = self.0.try_clone()?.into_dlpack(consumer)?;
                export.flags |= DLManagedTensorVersioned::IS_COPIED;
                export
            }
            _ => self.0.to_dlpack_mut(consumer)?,
        };
        capsule::wrap(py, export, max_version.is_some_and(|(major, _)| major >= 1))
    }
}

impl<'py> IntoPyObject<'py> for DynTensor {
    type Target = PyTensor;
    type Output = Bound<'py, PyTensor>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Bound::new(py, PyTensor(self))
    }
}

impl<'py, T: Element> IntoPyObject<'py> for Tensor<T> {
    type Target = PyTensor;
    type Output = Bound<'py, PyTensor>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        DynTensor::from(self).into_pyobject(py)
    }
}
