//! Memory that another library holds for as long as it likes.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CU_STREAM_LEGACY;

use super::BufferRef;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::user_code;
use crate::engine::context::Hold;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Keeps memory alive for another library. It comes from [`BufferRef::export_ptr`]. While it lives,
/// a [reset](crate::Device::reset) returns [`Error::Busy`].
///
/// Dropping it does not wait, and does not disturb a graph capture of another library. The memory
/// is reused only after the work that the other library has queued by then:
///
/// - If the consumer was the legacy stream, that is the work on the legacy stream.
/// - Any other stream may have been destroyed by then, so the memory stays allocated until some
///   call waits for all work in the context. An allocation or export makes such a wait once 128 MiB
///   of this memory have gathered.
pub struct ExportedMemory(Option<Loan>);

struct Loan {
    // Before the allocation, whose drop may end the context and would then wait for this hold.
    hold: Hold,
    resource: Arc<Resource>,
    access: Access,
    is_for_legacy_stream: bool,
}

/// # Sharing the address beyond a call
impl<T> BufferRef<T> {
    /// Keeps the memory alive for a library that reads its [address](Self::as_raw) for longer than
    /// one [`with_ptr`](Self::with_ptr) call. If `consumer` is given, that stream waits for the
    /// writes that are queued now.
    ///
    /// Nothing orders that library's work with later writes through this buffer.
    ///
    /// # Errors
    /// Those of [`with_ptr`](Self::with_ptr), and [`Error::InvalidArgument`] for memory that is
    /// itself only borrowed, such as a [`BorrowedBuffer`](crate::BorrowedBuffer).
    pub fn export_ptr(&self, consumer: Option<&Stream>) -> Result<ExportedMemory> {
        self.export_for(consumer, Access::Read)
    }

    /// Keeps the memory alive for a library that reads and writes it. It works like
    /// [`export_ptr`](Self::export_ptr), but `consumer` also waits for the reads that are queued
    /// now.
    pub fn export_ptr_mut(&mut self, consumer: Option<&Stream>) -> Result<ExportedMemory> {
        self.export_for(consumer, Access::Write)
    }

    fn export_for(&self, consumer: Option<&Stream>, access: Access) -> Result<ExportedMemory> {
        let resource = self.span.resource();
        let hold = resource.context().core.hold()?;
        if resource.is_scoped() {
            return Err(Error::invalid(
                "memory that is registered, mapped or borrowed for a scope cannot be exported",
            ));
        }
        let active = resource.context().enter()?;
        active.core().note_company();
        resource.context().bound_untracked(&active);
        match consumer {
            Some(stream) => {
                stream.context().ensure_owns(resource.context())?;
                stream.ensure_no_capture_misses(&active, resource)?;
                stream.submit(&[self.span.usage(access)], |_| Ok(()))?;
            }
            // A capture cannot tell which of its streams could use the block again.
            None => resource.history().scratch_of = None,
        }
        Ok(ExportedMemory(Some(Loan {
            resource: resource.clone(),
            access,
            is_for_legacy_stream: consumer.is_some_and(|s| s.queue().raw() == CU_STREAM_LEGACY),
            hold,
        })))
    }
}

impl Loan {
    fn end(self) {
        let usage = Usage::new(&self.resource, self.access);
        let is_tracked = self.is_for_legacy_stream && {
            let legacy = Stream::legacy(self.resource.context());
            legacy.submit(&[usage], |_| Ok(())).is_ok()
        };
        if !is_tracked {
            self.resource.history().has_untracked_work = true;
        }
        drop(self.hold);
        log_drop_failure("exported memory", self.resource.give_up());
    }
}

impl Drop for ExportedMemory {
    fn drop(&mut self) {
        if let Some(loan) = self.0.take() {
            user_code::run_drop(move || loan.end());
        }
    }
}

impl fmt::Debug for ExportedMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExportedMemory").finish_non_exhaustive()
    }
}
