//! Stream memory operations: a stream writes a 32- or 64-bit word, or waits until one meets a
//! condition, without a kernel or a host thread.
//!
//! The word can be in one of two places:
//!
//! - A [`Signal`] is for use within one process. The host, any stream or a kernel can end a wait on
//!   it. Its accesses are ordered only by the waits that you queue.
//! - A word in a buffer is for waits that another process or a network card ends. Its accesses are
//!   ordered automatically, like a copy's.
//!
//! A wait on a buffer counts as reading it. Later writes through this crate therefore queue behind
//! the wait, and can never end it.
//!
//! The driver cannot wait for a word in managed or pooled memory, or use one in a batch. Memory
//! from [`Stream::alloc`] is pooled, so use pinned, virtual or
//! [exportable](crate::AllocOptions::exportable) memory instead.
//!
//! Before CUDA 11.7 the driver refuses all of these operations, unless its kernel module was loaded
//! with the option `NVreg_EnableStreamMemOPs=1`.
//!
//! # Deadlocks
//!
//! A wait blocks all later work on its stream, all work that shares a buffer with that work, and
//! every call that waits for the whole device, such as loading a module. The write that ends the
//! wait must not depend on any of those. The driver may also run two streams through one hardware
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

/// # Writing and waiting for a word
impl Stream {
    /// Queues a write of `value` to `signal`. Whoever sees the new value also sees the results of
    /// the stream's earlier work.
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

    /// Queues a write of `value` to `dst[index]`. Whoever sees the new value also sees the results
    /// of the stream's earlier work. In pooled or managed memory the write is done by a fill, which
    /// may not write a `u64` atomically.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`](crate::Error::OutOfBounds) if `index` is outside the buffer, and the
    /// errors of [`fill`](Self::fill).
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
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for pooled or managed memory, and
    /// the errors of [`write_value`](Self::write_value).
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
