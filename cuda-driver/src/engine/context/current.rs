//! The thread's current context, for libraries that depend on it.

use std::marker::PhantomData;

use cuda_sys::CUcontext;

use crate::base::error::{Error, Result, log_drop_failure};
use crate::base::process;
use crate::engine::context::Context;

/// On top of this thread's stack of contexts. Unlike a binding, it also undoes a change of the
/// current context that other code makes meanwhile.
pub(crate) struct Pushed(PhantomData<CUcontext>);

impl Pushed {
    /// # Safety
    /// `context` stays alive for as long as the result.
    pub(crate) unsafe fn new(context: CUcontext) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { call!(cu_ctx_push_current(context)) }?;
        Ok(Self(PhantomData))
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        if !process::is_forked() {
            // SAFETY: the only pointer is the output.
            let popped = unsafe { query!(cu_ctx_pop_current(_)) };
            log_drop_failure("the current context", popped.map(drop));
        }
    }
}

/// # The thread's current context
impl Context {
    /// Runs `f` with this context current, for libraries that use the thread's current context.
    ///
    /// Afterwards the thread has its previous context again, even if `f` changed it or panicked.
    /// While `f` runs, a [reset](crate::Device::reset) returns [`Error::Busy`].
    #[doc(alias("cuCtxPushCurrent", "cuCtxPopCurrent"))]
    pub fn with_current<R>(&self, f: impl FnOnce() -> R) -> Result<R> {
        process::ensure_callable()?;
        let _pass = self.core.gate.pass()?;
        // SAFETY: the pass keeps the context alive.
        let _pushed = unsafe { Pushed::new(self.as_raw()) }?;
        Ok(f())
    }

    /// Makes a primary context current on this thread, until other code changes that.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for any other context, which could be destroyed while current.
    #[doc(alias = "cuCtxSetCurrent")]
    pub fn make_current(&self) -> Result<()> {
        process::ensure_callable()?;
        let _pass = self.core.gate.pass()?;
        if !self.is_primary() {
            return Err(Error::invalid(
                "only a primary context may stay current; use `with_current`",
            ));
        }
        // SAFETY: the handle of a primary context stays valid, even across a reset.
        unsafe { call!(cu_ctx_set_current(self.as_raw())) }
    }

    /// Whether it is this thread's current context.
    #[doc(alias = "cuCtxGetCurrent")]
    pub fn is_current(&self) -> Result<bool> {
        process::ensure_callable()?;
        let _pass = self.core.gate.pass()?;
        // SAFETY: the only pointer is the output.
        Ok(unsafe { query!(cu_ctx_get_current(_)) }? == self.as_raw())
    }
}
