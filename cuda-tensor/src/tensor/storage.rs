//! The memory behind a tensor, owned or borrowed.

use std::mem;

use cuda_driver::{BufferRef, BufferView, BufferViewMut, DeviceBuffer};

use crate::Element;

/// One type for all three, so that they can dereference to the same thing. The lifetime of a borrow
/// is kept by the view that holds it.
pub(super) enum Storage<T: Element> {
    Owned(DeviceBuffer<T>),
    Shared(BufferView<'static, T>),
    Exclusive(BufferViewMut<'static, T>),
}

impl<T: Element> Storage<T> {
    /// # Safety
    /// The result is not used after the borrow ends.
    #[inline]
    pub(super) unsafe fn shared(view: BufferView<'_, T>) -> Self {
        // SAFETY: only the lifetime changes, which the caller answers for.
        Self::Shared(unsafe { mem::transmute::<BufferView<'_, T>, BufferView<'static, T>>(view) })
    }

    /// # Safety
    /// The result is not used after the borrow ends.
    #[inline]
    pub(super) unsafe fn exclusive(view: BufferViewMut<'_, T>) -> Self {
        // SAFETY: as in `shared`.
        Self::Exclusive(unsafe {
            mem::transmute::<BufferViewMut<'_, T>, BufferViewMut<'static, T>>(view)
        })
    }

    /// A second handle to a mutable view's memory, whose parts may interleave.
    ///
    /// # Safety
    /// The two are used for different elements.
    pub(super) unsafe fn alias(&self) -> Self {
        match self {
            // SAFETY: the caller's promise.
            Self::Exclusive(view) => Self::Exclusive(unsafe { view.alias() }),
            _ => unreachable!("only `TensorViewMut` is shared out"),
        }
    }

    #[inline]
    pub(super) fn get(&self) -> &BufferRef<T> {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Shared(view) => view,
            Self::Exclusive(view) => view,
        }
    }

    #[inline]
    pub(super) fn get_mut(&mut self) -> &mut BufferRef<T> {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Exclusive(view) => view,
            Self::Shared(_) => unreachable!("`TensorView` has no `DerefMut`"),
        }
    }

    /// The result must not be used after the borrow ends, so only a view may call this.
    pub(super) fn into_shared(self) -> BufferView<'static, T> {
        match self {
            Self::Shared(view) => view,
            Self::Exclusive(view) => view.into(),
            Self::Owned(_) => unreachable!("a view owns no storage"),
        }
    }

    /// As [`into_shared`](Self::into_shared), for a mutable view.
    pub(super) fn into_exclusive(self) -> BufferViewMut<'static, T> {
        match self {
            Self::Exclusive(view) => view,
            _ => unreachable!("only `TensorViewMut` gives an exclusive borrow up"),
        }
    }

    pub(super) fn owned_mut(&mut self) -> &mut DeviceBuffer<T> {
        match self {
            Self::Owned(buffer) => buffer,
            _ => unreachable!("only `Tensor` divides its storage"),
        }
    }

    #[inline]
    pub(super) fn into_owned(self) -> DeviceBuffer<T> {
        match self {
            Self::Owned(buffer) => buffer,
            _ => unreachable!("only `Tensor` gives its storage up"),
        }
    }
}
