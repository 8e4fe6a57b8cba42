//! Stream memory operations: a stream writes a word, or waits until one meets a condition.
//!
//! | The word is in | Who can end a wait | Ordering |
//! |---|---|---|
//! | a [`Signal`] | the host, any stream, a kernel | none but the waits that you queue |
//! | a buffer | another process or a network card | automatic, as for a copy |
//!
//! A wait on a buffer counts as reading it, so this crate's later writes queue behind the wait and
//! can never end it. Within one process, use a [`Signal`].
//!
//! The driver cannot wait for, or batch, a word of managed or pooled memory, and [`Stream::alloc`]
//! gives the latter. Pinned, virtual and [exportable](crate::AllocOptions::exportable) memory work.
//!
//! # Deadlocks
//!
//! A wait blocks all later work on its stream, all work that shares a buffer with that work, and
//! every call that waits for the whole device, such as loading a module. The write that ends the
//! wait must come behind none of those. The driver may also run two streams through one hardware
//! queue, so queue a stream's write before another stream's wait for it.

mod batch;
mod cell;
mod operation;
mod signal;
mod word;

pub use batch::{BarrierScope, MemOpBatch};
pub use signal::Signal;
pub use word::{Condition, Word};

use operation::{Operation, takes_words};

use crate::base::error::Result;
use crate::engine::stream::Stream;
use crate::memory::BufferRef;

impl Stream {
    /// Queues a write of `value` to `signal`. Whoever sees it also sees the stream's earlier work.
    #[doc(alias("cuStreamWriteValue32", "cuStreamWriteValue64"))]
    pub fn signal<T: Word>(&self, signal: &Signal<T>, value: T) -> Result<()> {
        Operation::signal(signal, value).submit(self)
    }

    /// Makes later work on this stream wait until `signal` meets `condition`. The host does not
    /// wait. Mind the [deadlocks](self#deadlocks).
    #[doc(alias("cuStreamWaitValue32", "cuStreamWaitValue64"))]
    pub fn wait_signal<T: Word>(&self, signal: &Signal<T>, condition: Condition<T>) -> Result<()> {
        Operation::wait_signal(signal, condition).submit(self)
    }

    /// Queues a write of `value` to `dst[index]`. Whoever sees it also sees the stream's earlier
    /// work. In pooled or managed memory it is a fill, which need not write a `u64` at once.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds), or as [`fill`](Self::fill).
    #[doc(alias("cuStreamWriteValue32", "cuStreamWriteValue64"))]
    pub fn write_value<T: Word>(
        &self,
        dst: &mut BufferRef<T>,
        index: usize,
        value: T,
    ) -> Result<()> {
        if !takes_words(dst) {
            return self.fill(&mut dst.slice_mut(index..=index)?, value);
        }
        Operation::write_value(dst, index, value)?.submit(self)
    }

    /// Makes later work on this stream wait until `src[index]` meets `condition`, for memory that
    /// another process or device writes. The host does not wait.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for pooled or managed memory, or as
    /// [`write_value`](Self::write_value).
    #[doc(alias("cuStreamWaitValue32", "cuStreamWaitValue64"))]
    pub fn wait_value<T: Word>(
        &self,
        src: &BufferRef<T>,
        index: usize,
        condition: Condition<T>,
    ) -> Result<()> {
        Operation::wait_value(src, index, condition)?.submit(self)
    }
}
