//! Python's tensors as the arguments and results of a function.

use std::ops::{Deref, DerefMut};
use std::{fmt, mem};

use cuda_driver::{Argument, AsArgument};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use super::PyTensor;
use super::capsule::Capsule;
use super::library::{Library, device_of};
use crate::current::{self, StreamGuard};
use crate::dlpack::{Borrowed, Import, stream_number};
use crate::layout::Layout;
use crate::{DynTensor, Element, Result, TensorRef, TensorView, TensorViewMut};

/// A Python tensor for reading, as an argument of a `#[pyfunction]`. It dereferences to
/// [`TensorRef`], and may have any strides. Autograd does not see what is done with it.
///
/// While it lives, the current stream of the tensor's library is also [this crate's current
/// stream](crate::current_stream). It does not keep the memory alive beyond the call. Some
/// libraries, such as JAX, do not reveal their stream. Their tensors are [imported](Import) on this
/// crate's current stream instead.
///
/// Extracting one raises `TypeError` for another element type or an object that is not a tensor,
/// and `ValueError` for a tensor that is not on a CUDA device.
pub struct PyView<'py, T: Element> {
    view: TensorView<'py, T>,
    source: Source<'py>,
}

/// A Python tensor for reading and writing, as an argument or the result of a `#[pyfunction]`. It
/// behaves like a [`PyView`], and returning it gives Python the tensor behind it.
///
/// Besides the exceptions of `PyView`, extracting one raises `ValueError` for a tensor that is
/// read-only or whose strides may overlap, and `TypeError` if its library does not reveal its
/// stream.
///
/// Python may pass the same memory for two arguments. Copies, casts, gathers and scatters between
/// them then read all of their source before they write. A kernel of your own must handle that case
/// itself.
pub struct PyViewMut<'py, T: Element> {
    view: TensorViewMut<'py, T>,
    source: Source<'py>,
}

/// What keeps a view's memory valid. The fields drop in order.
struct Source<'py> {
    memory: Memory<'py>,
    object: Bound<'py, PyAny>,
    library: Option<Library>,
    _stream: Option<StreamGuard>,
}

enum Memory<'py> {
    Borrowed(Borrowed),
    Imported(Import),
    Shared(PyRef<'py, PyTensor>),
    Exclusive(PyRefMut<'py, PyTensor>),
    /// A copy or a result of our own. The object is then the argument that it was made from.
    Owned(DynTensor),
}

impl<'py> Source<'py> {
    fn new(object: Bound<'py, PyAny>, is_for_writing: bool) -> PyResult<Self> {
        let library = Library::of(&object)?;
        let (memory, _stream) = if let Some(library) = library {
            // SAFETY: it is the object's library, and the object is kept beside the borrow.
            let (borrowed, stream) = unsafe { library.borrow(&object, is_for_writing) }?;
            (Memory::Borrowed(borrowed), Some(stream))
        } else if let Ok(ours) = object.cast::<PyTensor>() {
            match is_for_writing {
                true => (Memory::Exclusive(ours.try_borrow_mut()?), None),
                false => (Memory::Shared(ours.try_borrow()?), None),
            }
        } else {
            (Memory::Imported(import(&object, is_for_writing)?), None)
        };
        Ok(Self {
            memory,
            object,
            library,
            _stream,
        })
    }

    fn into_view<T: Element>(self) -> PyResult<PyView<'py, T>> {
        let view = match &self.memory {
            Memory::Borrowed(borrowed) => borrowed.view(),
            Memory::Imported(import) => import.view(),
            Memory::Shared(ours) => ours.0.view(),
            Memory::Exclusive(ours) => ours.0.view(),
            Memory::Owned(tensor) => tensor.view(),
        }?;
        // SAFETY: a view points into the heap and not into its owner, so it survives the move. The
        // owner outlives it, and it is only ever lent out.
        let view = unsafe { mem::transmute::<TensorView<'_, T>, TensorView<'py, T>>(view) };
        Ok(PyView { view, source: self })
    }

    fn into_view_mut<T: Element>(mut self) -> PyResult<PyViewMut<'py, T>> {
        let view = match &mut self.memory {
            Memory::Borrowed(borrowed) => borrowed.view_mut(),
            Memory::Exclusive(ours) => ours.0.view_mut(),
            Memory::Owned(tensor) => tensor.view_mut(),
            Memory::Imported(_) | Memory::Shared(_) => unreachable!("these are only for reading"),
        }?;
        // SAFETY: as in `into_view`.
        let view = unsafe { mem::transmute::<TensorViewMut<'_, T>, TensorViewMut<'py, T>>(view) };
        Ok(PyViewMut { view, source: self })
    }

    fn new_empty<T: Element, U: Element>(
        &self,
        like: &TensorRef<T>,
        shape: &[usize],
    ) -> PyResult<PyViewMut<'py, U>> {
        Layout::checked_len(shape, size_of::<U>())?;
        let source = match self.library {
            Some(library) => {
                let object =
                    library.empty((&self.object, T::DTYPE), U::DTYPE, shape, like.device())?;
                Self::new(object, true)?
            }
            None => Self {
                memory: Memory::Owned(DynTensor::empty_on(&like.stream()?, U::DTYPE, shape)?),
                object: self.object.clone(),
                library: None,
                _stream: None,
            },
        };
        let result = source.into_view_mut::<U>()?;
        // A subclass can override the method that allocates, and a kernel would trust its result.
        if result.shape() != shape {
            let (expected, found) = (shape.into(), result.shape().into());
            return Err(crate::Error::ShapeMismatch { expected, found }.into());
        }
        Ok(result)
    }
}

fn import(object: &Bound<'_, PyAny>, is_for_writing: bool) -> PyResult<Import> {
    let device = device_of(object)?;
    if is_for_writing {
        let class = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "a {class} cannot be written in place, because its library does not tell its stream"
        )));
    }
    let stream = current::on_device(device, |stream| Ok(stream.clone()))?;
    // SAFETY: it is requested for this stream.
    unsafe { Capsule::request(object, stream_number(&stream))?.import(&stream) }
}

impl<'py, T: Element> PyView<'py, T> {
    /// Returns this view if it is [contiguous](TensorRef::is_contiguous), and otherwise a view of a
    /// row-major copy.
    pub fn into_contiguous(self) -> PyResult<Self> {
        if self.is_contiguous() {
            return Ok(self);
        }
        let copy = Memory::Owned(self.contiguous()?.into());
        let Self { view, mut source } = self;
        drop(view);
        source.memory = copy;
        source.into_view()
    }
}

macro_rules! view {
    ($name:ident, $is_for_writing:literal, $into_view:ident) => {
        impl<'py, T: Element> $name<'py, T> {
            /// Creates a row-major tensor of the same Python library, on the same device. Its
            /// memory is not cleared.
            ///
            /// If that library reveals its stream, it allocates the tensor itself. Otherwise this
            /// crate allocates it, and passes it to the library's `from_dlpack` when you return it.
            pub fn new_empty<U: Element>(
                &self,
                shape: impl AsRef<[usize]>,
            ) -> PyResult<PyViewMut<'py, U>> {
                self.source.new_empty(self, shape.as_ref())
            }
        }

        impl<'py, T: Element> FromPyObject<'_, 'py> for $name<'py, T> {
            type Error = PyErr;

            fn extract(object: pyo3::Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                Source::new(object.to_owned(), $is_for_writing)?.$into_view()
            }
        }

        impl<T: Element> Deref for $name<'_, T> {
            type Target = TensorRef<T>;

            #[inline]
            fn deref(&self) -> &TensorRef<T> {
                &self.view
            }
        }

        impl<T: Element> AsRef<TensorRef<T>> for $name<'_, T> {
            fn as_ref(&self) -> &TensorRef<T> {
                self
            }
        }

        impl<T: Element> crate::AnyTensor for $name<'_, T> {
            fn as_dyn(&self) -> crate::DynView<'_> {
                self.view.as_dyn()
            }
        }

        impl<T: Element> AsArgument for &$name<'_, T> {
            #[inline]
            fn as_argument(&mut self) -> Result<Argument<'_>> {
                self.layout().ensure_suits_any_kernel()?;
                Ok(self.strided_argument())
            }
        }

        impl<T: Element> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.info().debug_as(stringify!($name), f)
            }
        }
    };
}

view!(PyView, false, into_view);
view!(PyViewMut, true, into_view_mut);

impl<T: Element> DerefMut for PyViewMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut TensorRef<T> {
        &mut self.view
    }
}

impl<T: Element> AsArgument for &mut PyViewMut<'_, T> {
    #[inline]
    fn as_argument(&mut self) -> Result<Argument<'_>> {
        self.layout().ensure_suits_any_kernel()?;
        Ok(self.strided_argument_mut())
    }
}

impl<'py, T: Element> IntoPyObject<'py> for PyViewMut<'py, T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        drop(self.view);
        let Source { memory, object, .. } = self.source;
        let Memory::Owned(tensor) = memory else {
            return Ok(object);
        };
        let ours = tensor.into_pyobject(py)?.into_any();
        match object.getattr_opt(intern!(py, "__array_namespace__"))? {
            Some(namespace) => namespace
                .call0()?
                .call_method1(intern!(py, "from_dlpack"), (ours,)),
            None => Ok(ours),
        }
    }
}
