//! Parts of an owned tensor that streams are ordered on separately.

use std::mem;

use super::Tensor;
use super::storage::Storage;
use crate::layout::Layout;
use crate::{Element, Recoverable, Result, invalid};

/// # Splitting into independent parts
impl<T: Element> Tensor<T> {
    /// Splits the tensor in two along its first axis. This tensor keeps the positions before
    /// `index`, and the rest is returned as a tensor of its own.
    ///
    /// Nothing is copied. From now on each part is tracked separately, so work on one can overlap
    /// with work on the other. The memory is released once both are dropped.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if `index` is beyond the axis's
    /// end or the tensor is not contiguous. [`Error::Busy`](crate::Error::Busy) while a graph,
    /// export or second handle uses it.
    pub fn split_off(&mut self, index: usize) -> Result<Self> {
        let layout = self.parts.layout;
        let (head, tail) = layout.split_at(0, index)?;
        let Some(elements) = layout.contiguous_range() else {
            return Err(invalid(
                "only a contiguous tensor can be cut into parts that own their memory",
            ));
        };
        let buffer = self
            .parts
            .storage
            .owned_mut()
            .split_off(elements.start + head.len())?;
        self.parts.layout = head;
        Ok(Self::assemble(buffer, Layout::of_checked(tail.shape())))
    }

    /// Cuts the tensor along its first axis into parts of `len` positions, such as the pages of a
    /// cache. The last may be shorter. Each is tracked separately, as after
    /// [`split_off`](Self::split_off), whose errors apply.
    ///
    /// ```
    /// # cuda_emulator::install()?;
    /// let cache = cuda_tensor::Tensor::<f32>::zeros([64, 8, 128])?;
    /// let pages = cache.into_chunks(16)?;
    /// assert_eq!((pages.len(), pages[3].shape()), (4, &[16, 8, 128][..]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_chunks(mut self, len: usize) -> Result<Vec<Self>, Recoverable<Self>> {
        let mut chunks = Vec::new();
        let mut cut = || {
            if len == 0 {
                return Err(invalid("a chunk needs at least one position"));
            }
            // An empty tensor can have more positions than the host has room for parts.
            while self.parts.layout.len_of(0)? > len && !self.is_empty() {
                let rest = self.split_off(len)?;
                chunks.push(mem::replace(&mut self, rest));
            }
            Ok(())
        };
        match cut() {
            Ok(()) => chunks.push(self),
            Err(error) => return Err(Recoverable::new(error, self)),
        }
        Ok(chunks)
    }

    /// Returns a second owner of the same elements. Work through one handle does not wait for work
    /// through the other.
    ///
    /// Use it for a kernel that gets a whole cache but touches only some pages, while other pages
    /// are being copied. Work through the new handle runs after the work that is now queued on this
    /// tensor. The memory is released only when both handles are dropped and all their work has
    /// finished.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for managed memory.
    ///
    /// # Safety
    /// No element is written through one handle while it is used through the other. Events or one
    /// common stream can order such work.
    pub unsafe fn second_handle(&self) -> Result<Self> {
        let Storage::Owned(buffer) = &self.parts.storage else {
            unreachable!("a `Tensor` owns its storage");
        };
        // SAFETY: the caller's promise.
        let buffer = unsafe { buffer.second_handle() }?;
        Ok(Self::assemble(buffer, self.parts.layout))
    }
}
