//! Parts of an owned buffer that streams are ordered on separately.

use std::sync::Arc;

use super::{DeviceBuffer, Owner, PinnedBuffer};
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::resource::MemoryKind;

impl<T> Owner<T> {
    fn ensure_divisible(&self) -> Result<()> {
        let resource = self.span().resource();
        resource.context().core.hold()?;
        // On some systems the host's access takes the whole block away from the devices.
        if resource.kind() == MemoryKind::Managed {
            return Err(Error::invalid("managed memory is tracked only as a whole"));
        }
        // A part would be free of the refusal, which is lifted or kept for the whole alone.
        resource
            .refusal()
            .map_or(Ok(()), |refusal| Err(refusal.error()))
    }

    /// # Safety
    /// The elements lie within `self`. Work on them through any other owner does not conflict with
    /// that through the result, unless it is in the history of `self` now, or the user orders it.
    unsafe fn part(&self, first: usize, len: usize) -> Self {
        let part = Arc::new(self.span().resource().part());
        // SAFETY: the caller's promise, and whole elements keep the alignment.
        unsafe { Self::new(part, self.span().offset() + first * size_of::<T>(), len) }
    }

    fn split_off(&mut self, at: usize) -> Result<Self> {
        let len = self.span().len();
        if at > len {
            return Err(Error::OutOfBounds {
                range: at..len,
                len,
            });
        }
        self.ensure_divisible()?;
        self.sole_resource()?;
        // SAFETY: nothing else uses the elements, and the two disjoint parts take their place.
        let (head, tail) = unsafe { (self.part(0, at), self.part(at, len - at)) };
        *self = head;
        Ok(tail)
    }

    fn chunks(&mut self, chunk_len: usize) -> Result<Vec<Self>> {
        let len = self.span().len();
        if chunk_len == 0 {
            return Err(Error::invalid("a chunk needs at least one element"));
        }
        self.ensure_divisible()?;
        self.sole_resource()?;
        let starts = (0..len).step_by(chunk_len);
        // SAFETY: nothing else uses the elements, and the caller drops `self` for these parts.
        Ok(starts
            .map(|first| unsafe { self.part(first, chunk_len.min(len - first)) })
            .collect())
    }
}

macro_rules! divisible {
    ($buffer:ident) => {
        /// # Splitting into independent parts
        impl<T> $buffer<T> {
            /// Splits the buffer in two. This buffer keeps the elements before `at`, and the rest
            /// is returned as a buffer of its own.
            ///
            /// Nothing is copied. From now on each part is tracked separately, so work on one can
            /// overlap with work on the other. The memory is released once both are dropped.
            ///
            /// # Errors
            /// [`Error::OutOfBounds`]; [`Error::Busy`] while a graph, texture, batch, export or
            /// second handle uses the buffer; [`Error::InvalidArgument`] for managed memory, and for
            /// a [shared temporary](crate::graph::SharedTemporaries).
            pub fn split_off(&mut self, at: usize) -> Result<Self> {
                self.0.split_off(at).map(Self)
            }

            /// Cuts the buffer into parts of `chunk_len` elements, such as the pages of a cache.
            /// The last may be shorter. Each is tracked separately, as after
            /// [`split_off`](Self::split_off), whose errors apply.
            pub fn into_chunks(mut self, chunk_len: usize) -> Result<Vec<Self>, Recoverable<Self>> {
                match self.0.chunks(chunk_len) {
                    Ok(chunks) => Ok(chunks.into_iter().map(Self).collect()),
                    Err(error) => Err(Recoverable::new(error, self)),
                }
            }

            /// Returns a second owner of the same elements. Work through one handle does not wait
            /// for work through the other.
            ///
            /// Use it for a kernel that gets a whole cache but touches only some pages, while other
            /// pages are being copied. Work through the new handle runs after the work that is now
            /// queued on this buffer. The memory is released only when both handles are dropped and
            /// all their work has finished.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`] for managed memory, and for a shared temporary.
            ///
            /// # Safety
            /// No element is written through one handle while it is used through the other, on
            /// the device or on the host. Events or one common stream can order such work.
            pub unsafe fn second_handle(&self) -> Result<Self> {
                self.0.ensure_divisible()?;
                // SAFETY: the caller's promise.
                Ok(Self(unsafe { self.0.part(0, self.len()) }))
            }
        }
    };
}

divisible!(DeviceBuffer);
divisible!(PinnedBuffer);
