//! The handshake: the stream numbers of Python's `__dlpack__(stream=…)`.

use std::ptr;
use std::sync::Arc;

use cuda_driver::{Context, Stream};

use crate::{Result, invalid};

/// The stream on which a consumer will use an export. A `&Stream` converts to it.
#[derive(Clone, Debug)]
pub struct ConsumerStream(Choice);

#[derive(Clone, Debug)]
enum Choice {
    Unordered,
    /// The driver's handles for its two default streams are also their numbers.
    Handle(usize),
    Ours(Stream),
}

impl ConsumerStream {
    /// No stream waits, and the consumer orders its own work. DLPack's number for this is -1.
    pub const UNORDERED: Self = Self(Choice::Unordered);
    /// The legacy default stream. DLPack's number for it is 1, and it is also meant when no number
    /// is given.
    pub const LEGACY: Self = Self(Choice::Handle(1));
    /// The default stream of the thread that exports. DLPack's number for it is 2.
    pub const PER_THREAD: Self = Self(Choice::Handle(2));

    /// Reads the `stream` argument of `__dlpack__`. A number above 2 is a stream's handle.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for 0, which DLPack forbids as
    /// ambiguous, and for a number below -1.
    ///
    /// # Safety
    /// A number above 2 is the handle of a stream in the tensor's context, which is alive during
    /// each export that uses the result.
    pub unsafe fn from_number(number: Option<i64>) -> Result<Self> {
        match number.map(|number| (number, usize::try_from(number))) {
            None => Ok(Self::LEGACY),
            Some((-1, _)) => Ok(Self::UNORDERED),
            Some((_, Ok(handle @ 1..))) => Ok(Self(Choice::Handle(handle))),
            Some((number, _)) => Err(invalid(format!(
                "{number} is no DLPack stream number: pass 1 for the legacy default stream, 2 for \
                 the per-thread one, -1 for no ordering, or a stream's handle"
            ))),
        }
    }

    /// The result must not outlive the export call.
    pub(super) fn resolve(self, context: &Arc<Context>) -> Option<Stream> {
        match self.0 {
            Choice::Unordered => None,
            Choice::Handle(handle) => {
                let raw = ptr::with_exposed_provenance_mut(handle);
                // SAFETY: it is a default stream, or the caller of `from_number` vouched for it.
                Some(unsafe { Stream::borrow_raw(raw, context.clone()) })
            }
            Choice::Ours(stream) => Some(stream),
        }
    }
}

impl From<&Stream> for ConsumerStream {
    fn from(stream: &Stream) -> Self {
        Self(Choice::Ours(stream.clone()))
    }
}

/// The number to pass as the `stream` argument of a producer's `__dlpack__`, to import on `stream`.
pub fn stream_number(stream: &Stream) -> i64 {
    stream.as_raw().expose_provenance() as i64
}
