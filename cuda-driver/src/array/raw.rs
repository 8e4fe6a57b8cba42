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
            /// The raw handle, valid while this value lives. Nothing orders or tracks work that
            /// uses it: for that, see [`with_raw`](Self::with_raw).
            pub fn as_raw(&self) -> $raw {
                self.raw.get()
            }

            /// Lends the handle to code that queues reads of it on `stream`, such as a video
            /// encoder. See [`BufferRef::with_ptr`](crate::BufferRef::with_ptr).
            pub fn with_raw<R>(&self, stream: &Stream, f: impl FnOnce($raw) -> R) -> Result<R> {
                self.storage.lend(stream, Access::Read, || f(self.as_raw()))
            }

            /// As [`with_raw`](Self::with_raw), for code that also writes.
            pub fn with_raw_mut<R>(
                &mut self,
                stream: &Stream,
                f: impl FnOnce($raw) -> R,
            ) -> Result<R> {
                self.storage
                    .lend(stream, Access::Write, || f(self.as_raw()))
            }

            /// Uses an array that somebody else destroys.
            ///
            /// # Errors
            /// [`Error::InvalidArgument`] for null.
            ///
            /// # Safety
            /// `raw` is an array of `context` until our work on it is done. Any other access to it
            /// is ordered with ours.
            pub unsafe fn borrow_raw(raw: $raw, context: Arc<Context>) -> Result<Self> {
                // SAFETY: the caller's promise.
                unsafe { Self::describe(raw, Storage::unowned(context), false) }
            }

            /// Takes over an array, to destroy it on drop. On an error it stays the caller's.
            ///
            /// # Safety
            /// As [`borrow_raw`](Self::borrow_raw). It is no level or plane, and nothing else will
            /// destroy it.
            pub unsafe fn from_raw(raw: $raw, context: Arc<Context>) -> Result<Self> {
                // SAFETY: the caller's promise.
                let mut array = unsafe { Self::borrow_raw(raw, context) }?;
                let raw = array.raw;
                // SAFETY: runs once, after the last user of the array and all work on it.
                let destroy = move || unsafe { call!($destroy(raw.get())) };
                array.storage.end_with(destroy)?;
                Ok(array)
            }

            /// Waits for the work on the array, and gives it up without destroying it.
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
