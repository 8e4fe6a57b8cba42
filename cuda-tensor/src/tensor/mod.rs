//! The tensor types: one that owns, two that borrow, and what they dereference to.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod owned;

mod arrange;

mod split;

mod view;

mod reinterpret;

mod any;

mod kernel_view;

mod argument;

mod bridge;
mod parts;
mod storage;

use std::ptr;

use crate::Element;
use crate::layout::Layout;
use storage::Storage;

pub(crate) use any::ALWAYS_BYTES;
pub use any::AnyTensor;
pub use kernel_view::KernelView;
#[cfg(feature = "nvrtc")]
pub use kernel_view::compile;
pub use owned::Tensor;
pub use view::{TensorView, TensorViewMut};

/// Elements on a device, with a shape and strides. This type has the operations that all tensors
/// and views share.
///
/// It is to [`Tensor`], [`TensorView`] and [`TensorViewMut`] what `[T]` is to `Vec<T>`: they all
/// dereference to it. Let your functions take `&TensorRef<T>` to read and `&mut TensorRef<T>` to
/// write, and they accept any tensor or any view of one.
///
/// ```
/// # cuda_emulator::install()?;
/// use cuda_tensor::{Result, Tensor, TensorRef, s};
///
/// fn copy_transposed(dst: &mut TensorRef<u8>, src: &TensorRef<u8>) -> Result<()> {
///     dst.copy_from(&src.transpose(0, 1)?)
/// }
///
/// let square = Tensor::from_host(&[1, 2, 3, 4], [2, 2])?;
/// let mut wide = Tensor::zeros([2, 3])?;
/// copy_transposed(&mut wide.slice_mut(s![.., 1..])?, &square)?;
/// assert_eq!(wide.to_vec()?, [0, 1, 3, 0, 2, 4]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The methods come in groups. The basic ones are first: [shape, type and
/// device](#shape-type-and-device), [copying to and from the host](#copying-to-and-from-the-host),
/// [filling, copying and casting](#filling-copying-and-casting), [gathering and
/// scattering](#gathering-and-scattering), and [slicing and rearranging](#slicing-and-rearranging).
///
/// Copies, fills and casts work on any strides. They are queued on the thread's [current
/// stream](crate::with_stream) for the tensor's device. To pass a contiguous tensor to a kernel,
/// put `&tensor` or `&mut tensor` among the arguments of
/// [`Stream::launch`](cuda_driver::Stream::launch). For a strided one, use
/// [`kernel_view`](Self::kernel_view).
#[repr(C)]
pub struct TensorRef<T: Element> {
    parts: Parts<T>,
    /// Makes the type unsized, so that `mem::swap` cannot trade an owner's parts for a view's.
    unsized_tail: [()],
}

/// The layout lies within the storage, and does not overlap itself unless the storage is shared.
struct Parts<T: Element> {
    storage: Storage<T>,
    layout: Layout,
}

impl<T: Element> TensorRef<T> {
    #[inline]
    fn from_parts(parts: &Parts<T>) -> &Self {
        // SAFETY: with an empty tail, the `repr(C)` struct has the layout of its first field.
        unsafe { &*(ptr::slice_from_raw_parts(parts, 0) as *const Self) }
    }

    #[inline]
    fn from_parts_mut(parts: &mut Parts<T>) -> &mut Self {
        // SAFETY: as in `from_parts`.
        unsafe { &mut *(ptr::slice_from_raw_parts_mut(parts, 0) as *mut Self) }
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.parts.layout
    }
}

macro_rules! dereferences {
    ($name:ident $($lifetime:lifetime)?) => {
        impl<T: Element> std::ops::Deref for $name<$($lifetime,)? T> {
            type Target = TensorRef<T>;

            #[inline]
            fn deref(&self) -> &TensorRef<T> {
                TensorRef::from_parts(&self.parts)
            }
        }

        impl<T: Element> AsRef<TensorRef<T>> for $name<$($lifetime,)? T> {
            fn as_ref(&self) -> &TensorRef<T> {
                self
            }
        }

        impl<T: Element> std::fmt::Display for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(&**self, f)
            }
        }

        impl<T: Element> std::fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.info().debug_as(stringify!($name), f)
            }
        }
    };
    (mut $name:ident $($lifetime:lifetime)?) => {
        dereferences!($name $($lifetime)?);

        impl<T: Element> std::ops::DerefMut for $name<$($lifetime,)? T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut TensorRef<T> {
                TensorRef::from_parts_mut(&mut self.parts)
            }
        }
    };
}

dereferences!(mut Tensor);
dereferences!(TensorView '_);
dereferences!(mut TensorViewMut '_);

impl<T: Element> AsRef<Self> for TensorRef<T> {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// Shows the type, shape and device, and copies nothing.
impl<T: Element> std::fmt::Debug for TensorRef<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.info().debug_as("TensorRef", f)
    }
}
