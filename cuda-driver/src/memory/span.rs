//! A typed range of an allocation: what every buffer and view is made of.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cuda_sys::CUdeviceptr;

use crate::base::error::{Error, Result, log_drop_failure};
use crate::engine::allocator;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;

/// The size of `len` elements, which must fit an address.
#[inline]
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    match len.checked_mul(size_of::<T>()) {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
        _ => Err(Error::SizeOverflow {
            shape: Box::new([len]),
            element_size: size_of::<T>(),
        }),
    }
}

/// As [`byte_len`], for a new block, whose alignment is the driver's.
#[inline]
pub(crate) fn block_len<T>(len: usize) -> Result<usize> {
    ensure_block_aligns::<T>()?;
    byte_len::<T>(len)
}

#[inline]
pub(crate) fn ensure_block_aligns<T>() -> Result<()> {
    if align_of::<T>() > allocator::ALIGNMENT {
        return Err(Error::invalid(
            "elements cannot need an alignment above 256 bytes",
        ));
    }
    Ok(())
}

/// Lies within its allocation, at an address that is aligned for `T`.
///
/// It does not count as a reference, so that a view costs no atomic operation. Whatever holds a
/// span either is an [`Owner`] or borrows from one.
pub(crate) struct Span<T> {
    resource: ManuallyDrop<Arc<Resource>>,
    offset: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Span<T> {
    #[inline]
    pub(crate) fn resource(&self) -> &Arc<Resource> {
        &self.resource
    }

    /// In bytes from the allocation's start.
    #[inline]
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }

    #[inline]
    pub(crate) fn address(&self) -> CUdeviceptr {
        self.resource.address() + self.offset as u64
    }

    #[inline]
    pub(crate) fn usage(&self, access: Access) -> Usage<'_> {
        Usage::new(&self.resource, access)
    }

    pub(crate) fn overlaps<U>(&self, other: &Span<U>) -> bool {
        let (start, other_start) = (self.address(), other.address());
        start < other_start + other.bytes() as u64 && other_start < start + self.bytes() as u64
    }

    /// # Safety
    /// The result does not outlive the owner behind `self`, and `elements` lies within `self`.
    #[inline]
    pub(super) unsafe fn part(&self, elements: Range<usize>) -> Self {
        Self {
            // SAFETY: the copy is never dropped, and the caller keeps the original alive.
            resource: unsafe { ptr::read(&self.resource) },
            offset: self.offset + elements.start * size_of::<T>(),
            len: elements.len(),
            element: PhantomData,
        }
    }

    /// # Safety
    /// The result does not outlive the owner behind `self`, unless it takes that owner's place.
    pub(super) unsafe fn cast<U: Pod>(&self) -> Result<Span<U>> {
        let (bytes, size, align) = (self.bytes(), size_of::<U>(), align_of::<U>());
        let name = std::any::type_name::<U>();
        if size == 0 || !bytes.is_multiple_of(size) {
            return Err(Error::invalid(format!(
                "{bytes} bytes are no whole number of `{name}`"
            )));
        }
        let host_address = self.resource.host().addr() + self.offset;
        let host_aligned = self.resource.host().is_null() || host_address.is_multiple_of(align);
        if bytes != 0 && !(self.address().is_multiple_of(align as u64) && host_aligned) {
            return Err(Error::invalid(format!(
                "`{name}` needs an address aligned to {align} bytes"
            )));
        }
        Ok(Span {
            // SAFETY: the caller sees to it that the two count as one reference.
            resource: unsafe { ptr::read(&self.resource) },
            offset: self.offset,
            len: bytes / size,
            element: PhantomData,
        })
    }
}

/// A span that counts as a reference to its allocation.
pub(crate) struct Owner<T>(Span<T>);

impl<T> Owner<T> {
    /// # Safety
    /// `len` elements fit from `offset` on, at an aligned address. Any other owner of those bytes
    /// shares this resource, or has its work ordered in some other way.
    #[inline]
    pub(crate) unsafe fn new(resource: Arc<Resource>, offset: usize, len: usize) -> Self {
        Self(Span {
            resource: ManuallyDrop::new(resource),
            offset,
            len,
            element: PhantomData,
        })
    }

    #[inline]
    pub(crate) fn span(&self) -> &Span<T> {
        &self.0
    }

    #[inline]
    pub(crate) fn span_mut(&mut self) -> &mut Span<T> {
        &mut self.0
    }

    /// # Safety
    /// `len` elements fit the allocation, from the span's offset on.
    pub(crate) unsafe fn set_len(&mut self, len: usize) {
        self.0.len = len;
    }

    #[inline]
    pub(crate) fn into_resource(self) -> Arc<Resource> {
        // SAFETY: `self` is not dropped, so its reference moves to the result.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0.resource) }
    }

    /// The resource, if nothing shares it.
    pub(crate) fn sole_resource(&mut self) -> Result<&mut Resource> {
        let reason = "a graph, texture, batch, export or second handle still uses this memory";
        Arc::get_mut(&mut self.0.resource).ok_or(Error::Busy { reason })
    }

    /// `Drop` that reports its error.
    pub(crate) fn free(self) -> Result<()> {
        if self.0.resource.context().is_reset() {
            return Err(Error::DeviceReset);
        }
        self.into_resource().give_up()
    }

    pub(crate) fn cast<U: Pod>(self) -> Result<Owner<U>, (Error, Self)> {
        // SAFETY: the result takes the place of `self`, which is forgotten.
        match unsafe { self.0.cast() } {
            Ok(span) => {
                std::mem::forget(self);
                Ok(Owner(span))
            }
            Err(error) => Err((error, self)),
        }
    }
}

impl<T> Drop for Owner<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the span is not used again, and borrows of it have ended.
        let resource = unsafe { ManuallyDrop::take(&mut self.0.resource) };
        match resource.give_up() {
            // In a callback, the resource's own `Drop` has postponed the release.
            Ok(()) | Err(Error::InCallback) => {}
            failure => log_drop_failure("memory", failure),
        }
    }
}
