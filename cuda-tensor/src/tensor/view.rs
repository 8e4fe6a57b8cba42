//! The tensors that borrow their memory.

use std::marker::PhantomData;

use cuda_driver::{BufferView, BufferViewMut};

use super::{Parts, Storage, TensorRef};
use crate::Element;
use crate::layout::Layout;

/// Borrowed elements, for reading. It dereferences to [`TensorRef`].
pub struct TensorView<'a, T: Element> {
    pub(super) parts: Parts<T>,
    borrow: PhantomData<&'a [T]>,
}

/// Borrowed elements, for reading and writing. It dereferences to [`TensorRef`], and never names an
/// element twice.
pub struct TensorViewMut<'a, T: Element> {
    pub(super) parts: Parts<T>,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Element> TensorView<'a, T> {
    /// `layout` must lie within `buffer`.
    pub(crate) fn assemble(buffer: BufferView<'a, T>, layout: Layout) -> Self {
        // SAFETY: the view keeps the lifetime.
        let storage = unsafe { Storage::shared(buffer) };
        let (parts, borrow) = (Parts { storage, layout }, PhantomData);
        Self { parts, borrow }
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// `layout` must lie within `buffer`, and not overlap itself.
    pub(crate) fn assemble(buffer: BufferViewMut<'a, T>, layout: Layout) -> Self {
        // SAFETY: the view keeps the lifetime.
        let storage = unsafe { Storage::exclusive(buffer) };
        let (parts, borrow) = (Parts { storage, layout }, PhantomData);
        Self { parts, borrow }
    }
}

impl<T: Element> TensorRef<T> {
    /// A view of all of it.
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::assemble(self.storage().view(), self.parts.layout)
    }

    /// A mutable view of all of it.
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        let layout = self.parts.layout;
        TensorViewMut::assemble(self.whole_storage_mut().view_mut(), layout)
    }
}

impl<T: Element> Parts<T> {
    /// # Safety
    /// The memory is borrowed for `'a`, and `layout` lies within it.
    pub(super) unsafe fn view_as<'a>(&self, layout: Layout) -> TensorView<'a, T> {
        // SAFETY: the caller's promise.
        let storage = unsafe { Storage::shared(self.storage.get().view()) };
        let (parts, borrow) = (Parts { storage, layout }, PhantomData);
        TensorView { parts, borrow }
    }
}

impl<T: Element> Clone for TensorView<'_, T> {
    fn clone(&self) -> Self {
        // SAFETY: a shared borrow may be copied.
        unsafe { self.parts.view_as(self.parts.layout) }
    }
}

impl<'a, T: Element> From<TensorViewMut<'a, T>> for TensorView<'a, T> {
    fn from(view: TensorViewMut<'a, T>) -> Self {
        // SAFETY: the result takes over the borrow.
        unsafe { view.parts.view_as(view.parts.layout) }
    }
}
