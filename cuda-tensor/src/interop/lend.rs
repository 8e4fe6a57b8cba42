//! Lending several tensors in one call.

use cuda_driver::Stream;
use cuda_driver::sys::CUdeviceptr;

use crate::{
    DynTensor, DynView, DynViewMut, Element, Result, Tensor, TensorRef, TensorView, TensorViewMut,
};

/// Tensors that [`with_ptrs`] can lend: a `&` to a tensor or view for reading, a `&mut` for reading
/// and writing, or a tuple of up to eight of these. The tensors may be typed or untyped, and tuples
/// may nest.
pub trait Lend: Sealed {
    /// An address for each tensor, in the same arrangement.
    type Pointers;

    #[doc(hidden)]
    fn lend<R>(self, stream: &Stream, f: impl FnOnce(Self::Pointers) -> R) -> Result<R>;
}

/// Keeps other crates from implementing [`Lend`].
pub trait Sealed {}

/// Lends the addresses of several tensors to code that queues work on `stream`. Ordering and errors
/// are those of [`TensorRef::with_ptr`].
///
/// ```
/// # cuda_emulator::install()?;
/// # fn gemm(_: u64, _: u64, _: u64) {}
/// use cuda_tensor::{Tensor, current_stream, with_ptrs};
///
/// let a = Tensor::<f32>::zeros([2, 3])?;
/// let b = Tensor::<f32>::zeros([3, 4])?;
/// let mut c = Tensor::<f32>::empty([2, 4])?;
/// with_ptrs(&current_stream()?, (&a, &b, &mut c), |(a, b, c)| gemm(a, b, c))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn with_ptrs<L: Lend, R>(
    stream: &Stream,
    tensors: L,
    f: impl FnOnce(L::Pointers) -> R,
) -> Result<R> {
    tensors.lend(stream, f)
}

macro_rules! references {
    ($method:ident $generics:tt: $($type:ty),*) => {
        $(references!(@one $method $generics $type);)*
    };
    (@one $method:ident [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Sealed for $type {}

        impl<$($generics)*> Lend for $type {
            type Pointers = CUdeviceptr;

            fn lend<R>(self, stream: &Stream, f: impl FnOnce(CUdeviceptr) -> R) -> Result<R> {
                self.$method(stream, f)
            }
        }
    };
}

references!(with_ptr [T: Element]: &TensorRef<T>, &Tensor<T>, &TensorView<'_, T>, &TensorViewMut<'_, T>);
references!(with_ptr_mut [T: Element]: &mut TensorRef<T>, &mut Tensor<T>, &mut TensorViewMut<'_, T>);
references!(with_ptr []: &DynTensor, &DynView<'_>, &DynViewMut<'_>);
references!(with_ptr_mut []: &mut DynTensor, &mut DynViewMut<'_>);

/// Calls `$implement!` with the types and names of each length of tuple.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $crate::interop::lend::for_each_tuple!($implement: A a, B b, C c, D d, E e, F g, G h, H i);
    };
    ($implement:ident:) => {};
    ($implement:ident: $first_type:ident $first:ident $(, $type:ident $name:ident)*) => {
        $implement!($first_type $first $(, $type $name)*);
        $crate::interop::lend::for_each_tuple!($implement: $($type $name),*);
    };
}
pub(super) use for_each_tuple;

/// Opens one scope within the other, in which each name stands for its pointers.
macro_rules! nested {
    ($stream:ident, $call:expr;) => {
        Ok($call)
    };
    ($stream:ident, $call:expr; $first:ident $($rest:ident)*) => {
        $first.lend($stream, |$first| nested!($stream, $call; $($rest)*))?
    };
}

macro_rules! tuple {
    ($($type:ident $name:ident),*) => {
        impl<$($type: Lend),*> Sealed for ($($type,)*) {}

        impl<$($type: Lend),*> Lend for ($($type,)*) {
            type Pointers = ($($type::Pointers,)*);

            fn lend<R>(self, stream: &Stream, f: impl FnOnce(Self::Pointers) -> R) -> Result<R> {
                let ($($name,)*) = self;
                nested!(stream, f(($($name,)*)); $($name)*)
            }
        }
    };
}

for_each_tuple!(tuple);
