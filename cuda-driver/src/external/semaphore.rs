//! Semaphores that another API created.

use std::fmt;
use std::sync::Arc;

use cuda_sys::CUexternalSemaphore;

use super::handle::{Family, SemaphoreHandle};
use super::{Batch, SemaphoreValue};
use crate::base::call::Handle;
use crate::base::error::{Error, Recoverable, Result};
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::order::{Access, Claimant};
use crate::engine::resource::{Backing, Resource};
use crate::engine::stream::Stream;

/// A Vulkan semaphore, Direct3D fence or keyed mutex, or NvSciSync object, with which streams and
/// that API take turns on [`ExternalMemory`](super::ExternalMemory).
///
/// It may be dropped at any time: it is destroyed after the queued signals and waits.
pub struct ExternalSemaphore {
    pub(super) resource: Arc<Resource>,
    raw: Handle<CUexternalSemaphore>,
    /// `None` for a raw handle, whose kind the driver does not tell.
    pub(super) family: Option<Family>,
}

impl ExternalSemaphore {
    /// Imports the object behind `handle`. The caller still owns the handle.
    ///
    /// # Errors
    /// [`Error::Driver`] if the driver does not accept the handle.
    ///
    /// # Safety
    /// `handle` refers to an object of the kind that it names, which outlives the result if the
    /// handle holds no reference (KMT, NvSciSync). Signals and waits keep the other API's rules:
    /// a counter only grows, and each wait for a binary semaphore follows a signal of its own.
    #[doc(alias("cuImportExternalSemaphore", "cuDestroyExternalSemaphore"))]
    pub unsafe fn import(context: &Arc<Context>, handle: SemaphoreHandle<'_>) -> Result<Self> {
        let active = context.enter()?;
        context.collect(&active, Cost::Quick);
        // SAFETY: the caller vouches for the handle, and the descriptor outlives the call.
        let raw = handle.import(|desc| unsafe { query!(cu_import_external_semaphore(_, desc)) })?;
        // SAFETY: just imported, and ours alone.
        let mut semaphore = unsafe { Self::from_raw(raw, context.clone()) }?;
        semaphore.family = Some(handle.family());
        Ok(semaphore)
    }

    /// Takes ownership of a raw imported semaphore, and destroys it on drop.
    ///
    /// # Safety
    /// The requirements of [`borrow_raw`](Self::borrow_raw) apply, and nothing else will use or
    /// destroy the semaphore.
    pub unsafe fn from_raw(raw: CUexternalSemaphore, context: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(raw, "semaphore")?;
        // SAFETY: the cleanup runs once, after all signals and waits.
        let destroy = Cleanup::new(Cost::Quick, move |_| unsafe {
            call!(cu_destroy_external_semaphore(raw.get()))
        });
        let backing = destroy.into();
        Ok(Self::assemble(raw, context, backing))
    }

    /// Uses a semaphore that another library imported, and never destroys it.
    ///
    /// # Safety
    /// `raw` belongs to `context`, and outlives the signals and waits that are queued on the
    /// result. Every [`SemaphoreValue`] used with it suits its kind, and the rules of
    /// [`import`](Self::import) are kept.
    pub unsafe fn borrow_raw(raw: CUexternalSemaphore, context: Arc<Context>) -> Result<Self> {
        let raw = Handle::non_null(raw, "semaphore")?;
        Ok(Self::assemble(raw, context, Backing::Unowned))
    }

    fn assemble(raw: Handle<CUexternalSemaphore>, context: Arc<Context>, backing: Backing) -> Self {
        Self {
            resource: Arc::new(Resource::keep_alive(&context, backing)),
            raw,
            family: None,
        }
    }

    /// The raw handle, valid while this semaphore lives.
    pub fn as_raw(&self) -> CUexternalSemaphore {
        self.raw.get()
    }

    /// Waits for its queued signals and waits, then gives up ownership and returns the raw handle.
    ///
    /// # Errors
    /// [`Error::Busy`] while a graph uses it.
    pub fn into_raw(mut self) -> Result<CUexternalSemaphore, Recoverable<Self>> {
        match self.disown() {
            Ok(()) => Ok(self.as_raw()),
            Err(error) => Err(Recoverable::new(error, self)),
        }
    }

    fn disown(&mut self) -> Result<()> {
        const IN_USE: Error = Error::Busy {
            reason: "a graph still uses the semaphore",
        };
        Arc::get_mut(&mut self.resource).ok_or(IN_USE)?;
        self.resource.claim(Claimant::Call, Access::Write)?;
        let resource = Arc::get_mut(&mut self.resource).ok_or(IN_USE)?;
        if resource.history_mut().is_leaked {
            return Err(IN_USE);
        }
        resource.take_backing();
        Ok(())
    }

    /// The context that it was imported into.
    pub fn context(&self) -> &Arc<Context> {
        self.resource.context()
    }
}

/// # Semaphores of other APIs
impl Stream {
    /// Signals each semaphore once the work before it on this stream is done.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with nothing queued, if a value does not suit its semaphore.
    #[doc(alias = "cuSignalExternalSemaphoresAsync")]
    pub fn signal_semaphores(
        &self,
        signals: &[(&ExternalSemaphore, SemaphoreValue)],
    ) -> Result<()> {
        let batch = Batch::signals(signals)?;
        let (semaphores, params) = (batch.semaphores.as_ptr(), batch.params.as_ptr());
        self.submit(&batch.usages(), |stream| match batch.count {
            0 => Ok(()),
            // SAFETY: both lists are this long, and the submission keeps the semaphores alive.
            count => unsafe {
                call!(cu_signal_external_semaphores_async(
                    semaphores, params, count, stream
                ))
            },
        })
    }

    /// Makes later work on this stream wait for each semaphore. The host does not wait.
    ///
    /// Until the semaphores are signalled, work on other streams also waits if it uses device
    /// memory that this stream used last. The signal must not depend on such work, or both wait for
    /// ever.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with nothing queued, if a value does not suit its semaphore.
    #[doc(alias = "cuWaitExternalSemaphoresAsync")]
    pub fn wait_semaphores(&self, waits: &[(&ExternalSemaphore, SemaphoreValue)]) -> Result<()> {
        let batch = Batch::waits(waits)?;
        let (semaphores, params) = (batch.semaphores.as_ptr(), batch.params.as_ptr());
        self.submit(&batch.usages(), |stream| match batch.count {
            0 => Ok(()),
            // SAFETY: both lists are this long, and the submission keeps the semaphores alive.
            count => unsafe {
                call!(cu_wait_external_semaphores_async(
                    semaphores, params, count, stream
                ))
            },
        })
    }
}

impl fmt::Debug for ExternalSemaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalSemaphore")
            .field("device", &self.context().device())
            .field("raw", &self.as_raw())
            .finish_non_exhaustive()
    }
}
