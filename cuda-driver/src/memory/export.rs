//! Memory that another library holds for as long as it likes.

use std::sync::Arc;
use std::{fmt, mem};

use cuda_sys::CU_STREAM_LEGACY;

use super::BufferRef;
use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::user_code;
use crate::engine::context::{Active, Cleanup, Cost, Hold};
use crate::engine::event::Event;
use crate::engine::order::{Access, Usage};
use crate::engine::resource::Resource;
use crate::engine::stream::Stream;

/// Keeps memory alive for another library, from [`BufferRef::export_ptr`]. While it lives, a
/// [reset](crate::Device::reset) answers [`Error::Busy`].
///
/// Dropping it does not wait. The memory is reused only after what the other library has queued by
/// then: on the legacy stream if that was the consumer, and else anywhere in the context, since any
/// other stream may be gone.
pub struct ExportedMemory(Option<Loan>);

struct Loan {
    // Before the allocation, whose drop may end the context and would then wait for this hold.
    hold: Hold,
    resource: Arc<Resource>,
    access: Access,
    is_for_legacy_stream: bool,
}

impl<T> BufferRef<T> {
    /// As [`with_ptr`](Self::with_ptr), for a library that keeps the [address](Self::as_raw) beyond
    /// a call. `consumer`, if given, waits for the writes that are queued now.
    ///
    /// Nothing orders that library's work with later writes through this buffer.
    ///
    /// # Errors
    /// As [`with_ptr`](Self::with_ptr); [`Error::InvalidArgument`] for memory that is only lent for
    /// a scope.
    pub fn export_ptr(&self, consumer: Option<&Stream>) -> Result<ExportedMemory> {
        self.export_for(consumer, Access::Read)
    }

    /// As [`export_ptr`](Self::export_ptr), for a library that also writes.
    pub fn export_ptr_mut(&mut self, consumer: Option<&Stream>) -> Result<ExportedMemory> {
        self.export_for(consumer, Access::Write)
    }

    fn export_for(&self, consumer: Option<&Stream>, access: Access) -> Result<ExportedMemory> {
        let resource = self.span.resource();
        let hold = resource.context().core.hold()?;
        if resource.is_scoped() {
            return Err(Error::invalid(
                "memory that is registered or mapped for a scope cannot be exported",
            ));
        }
        if let Some(stream) = consumer {
            stream.context().ensure_owns(resource.context())?;
            stream.submit(&[self.span.usage(access)], |_| Ok(()))?;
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
        if self.note_foreign_work().is_ok() {
            return;
        }
        // The driver is older than 12.5, or a capture is open: wait for a call that may synchronize.
        let (context, resource) = (self.resource.context().clone(), self.resource);
        let _hold = self.hold;
        let active = match context.enter() {
            Ok(active) => active,
            Err(error) => return log_drop_failure("exported memory", leak(resource, error)),
        };
        // SAFETY: a cleanup runs with its context current.
        let release = move |_: &Active<'_>| match unsafe { call!(cu_ctx_synchronize()) } {
            Ok(()) => resource.give_up(),
            Err(error) => leak(resource, error),
        };
        context.clean_up_after(
            &active,
            Vec::new(),
            Cleanup::new(Cost::Synchronizing, release),
        );
    }

    /// Enters what the other library has queued into the resource's history.
    fn note_foreign_work(&self) -> Result<()> {
        let context = self.resource.context();
        let _active = context.enter_relaxed()?;
        let stream = if self.is_for_legacy_stream {
            Stream::legacy(context)
        } else {
            let _no_capture = context.ensure_no_capture()?;
            let (event, stream) = (Event::new(context)?, Stream::new(context)?);
            // SAFETY: the context is active, and the event is one of its own.
            unsafe { call!(cu_ctx_record_event(context.as_raw(), event.as_raw())) }?;
            stream.wait(&event)?;
            stream
        };
        stream.submit(&[Usage::new(&self.resource, self.access)], |_| Ok(()))
    }
}

/// For memory that the other library may still be using.
fn leak(resource: Arc<Resource>, cause: Error) -> Result<()> {
    mem::forget(resource);
    Err(cause)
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
