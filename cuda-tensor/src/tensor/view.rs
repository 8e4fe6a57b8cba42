//! The tensors that borrow their memory.

use std::marker::PhantomData;

use cuda_driver::{BufferView, BufferViewMut};

use super::{Parts, Storage, TensorRef};
use crate::Element;
use crate::layout::Layout;

/// A read-only view of a tensor. It dereferences to [`TensorRef`], which has most of its methods.
pub struct TensorView<'a, T: Element> {
    pub(super) parts: Parts<T>,
    borrow: PhantomData<&'a [T]>,
}

/// A mutable view of a tensor. It dereferences to [`TensorRef`], which has most of its methods. No
/// two of its positions refer to the same element.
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

    pub(crate) fn into_whole_storage(self) -> BufferView<'a, T> {
        self.parts.storage.into_shared()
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

    pub(crate) fn into_whole_storage(self) -> BufferViewMut<'a, T> {
        self.parts.storage.into_exclusive()
    }
}

/// # Views of the whole tensor
impl<T: Element> TensorRef<T> {
    /// A view of the whole tensor.
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::assemble(self.whole_storage().view(), self.parts.layout)
    }

    /// A mutable view of the whole tensor.
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        let layout = self.parts.layout;
        TensorViewMut::assemble(self.whole_storage_mut().view_mut(), layout)
    }
}

impl<T: Element> TensorView<'_, T> {
    /// The same memory under `layout`, which must select from the view's.
    pub(super) fn part(&self, layout: Layout) -> Self {
        // SAFETY: a shared borrow may be copied, and the result has its lifetime.
        let storage = unsafe { Storage::shared(self.whole_storage().view()) };
        let (parts, borrow) = (Parts { storage, layout }, PhantomData);
        Self { parts, borrow }
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// # Safety
    /// `layout` selects elements that the view has borrowed, and that no other view goes on using.
    pub(super) unsafe fn part(&self, layout: Layout) -> Self {
        // SAFETY: the caller's promise.
        let storage = unsafe { self.parts.storage.alias() };
        let (parts, borrow) = (Parts { storage, layout }, PhantomData);
        Self { parts, borrow }
    }
}

impl<T: Element> Clone for TensorView<'_, T> {
    fn clone(&self) -> Self {
        self.part(self.parts.layout)
    }
}

impl<'a, T: Element> From<TensorViewMut<'a, T>> for TensorView<'a, T> {
    fn from(view: TensorViewMut<'a, T>) -> Self {
        let (parts, borrow) = (view.parts, PhantomData);
        Self { parts, borrow }
    }
}
