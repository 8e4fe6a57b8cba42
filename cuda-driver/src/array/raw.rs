//! Arrays to and from raw handles.

use std::sync::Arc;

use cuda_sys::{CUarray, CUmipmappedArray};

use super::{Array, MipmappedArray, Storage};
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::Context;
use crate::engine::order::Access;
use crate::engine::stream::Stream;

macro_rules! raw_handle {
    ($name:ident, $raw:ty, $destroy:ident) => {
        impl $name {
            /// The raw handle, valid while this value lives. This crate does not see work that uses
            /// the handle; [`with_raw`](Self::with_raw) orders such work.
            pub fn as_raw(&self) -> $raw {
                self.raw.get()
            }

            /// Calls `f` with the raw handle, so that it can queue work on `stream` that reads the
            /// array, as a video encoder does. [`BufferRef::with_ptr`](crate::BufferRef::with_ptr)
            /// describes the ordering.
            pub fn with_raw<R>(&self, stream: &Stream, f: impl FnOnce($raw) -> R) -> Result<R> {
                self.storage.lend(stream, Access::Read, || f(self.as_raw()))
            }

            /// Calls `f` with the raw handle, so that it can queue work on `stream` that reads and
            /// writes the array.
            pub fn with_raw_mut<R>(
                &mut self,
                stream: &Stream,
                f: impl FnOnce($raw) -> R,
            ) -> Result<R> {
                self.storage
                    .lend(stream, Access::Write, || f(self.as_raw()))
            }

            /// Uses a raw array that other code owns, and never destroys it.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`] for null.
            ///
            /// # Safety
            /// `raw` is an array of `context`, and stays alive until the work queued on the result
            /// has finished. The caller orders any other access to it with that work.
            pub unsafe fn borrow_raw(raw: $raw, context: Arc<Context>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Self::describe(raw, Storage::unowned(context), false) }
            }

            /// Takes ownership of a raw array, and destroys it on drop. After an error the caller
            /// still owns it.
            ///
            /// # Safety
            /// The requirements of [`borrow_raw`](Self::borrow_raw) apply. The array is not a level
            /// or a plane of another, and nothing else will destroy it.
            pub unsafe fn from_raw(raw: $raw, context: Arc<Context>) -> Result<Self> {
                // SAFETY: the caller's promise.
                let mut array = unsafe { Self::borrow_raw(raw, context) }?;
                let raw = array.raw;
                // SAFETY: runs once, after the last user of the array and all work on it.
                let destroy = move || unsafe { call!($destroy(raw.get())) };
                array.storage.end_with(destroy)?;
                Ok(array)
            }

            /// Waits for the work on the array, then gives up ownership and returns the raw handle.
            ///
            /// # Errors
            /// [`Error::Busy`] while anything shares its memory; [`Error::InvalidArgument`] if it
            /// is part of something else, as a level or a plane is.
            pub fn into_raw(mut self) -> Result<$raw, Recoverable<Self>> {
                let disowned = match self.is_part {
                    true => Err(Error::invalid(
                        "the array is part of another resource, and ends with it",
                    )),
                    false => self.storage.disown(),
                };
                match disowned {
                    Ok(()) => Ok(self.as_raw()),
                    Err(error) => Err(Recoverable::new(error, self)),
                }
            }
        }
    };
}

raw_handle!(Array, CUarray, cu_array_destroy);
raw_handle!(MipmappedArray, CUmipmappedArray, cu_mipmapped_array_destroy);
