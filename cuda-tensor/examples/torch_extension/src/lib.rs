//! An extension for PyTorch, CuPy and JAX with a kernel of its own: `pip install .`

#[pyo3::pymodule]
mod torch_extension {
    use cuda_tensor::Tensor;
    use cuda_tensor::driver::{LaunchConfig, Module};
    use cuda_tensor::python::{PyView, PyViewMut};
    use pyo3::prelude::*;

    static PTX: &str = include_str!("multiply.ptx");

    /// The product of two float32 tensors, element by element.
    #[pyfunction]
    fn multiply<'py>(x: PyView<'py, f32>, y: PyView<'py, f32>) -> PyResult<PyViewMut<'py, f32>> {
        if x.shape() != y.shape() {
            return Err(pyo3::exceptions::PyValueError::new_err("the shapes differ"));
        }
        let x = x.into_contiguous()?;
        let y = y.into_contiguous()?;
        let mut product = x.new_empty(x.shape())?;
        let kernel = Module::from_static_ptx(x.context(), PTX)?.function("multiply")?;
        let config = LaunchConfig::for_elements(x.len());
        let stream = x.stream()?;
        // SAFETY: the kernel touches `len` elements of each, and writes only the product.
        unsafe { stream.launch(&kernel, config, (&mut product, &x, &y, x.len())) }?;
        Ok(product)
    }

    /// Sets every element of a float32 tensor, in place.
    #[pyfunction]
    fn fill(mut x: PyViewMut<'_, f32>, value: f32) -> PyResult<()> {
        Ok(x.fill(value)?)
    }

    /// A tensor of the extension's own, which any `from_dlpack` takes.
    #[pyfunction]
    fn full(shape: Vec<usize>, value: f32) -> PyResult<Tensor<f32>> {
        Ok(Tensor::full(shape, value)?)
    }
}
