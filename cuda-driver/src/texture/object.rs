//! What textures and surfaces have in common.

use std::sync::Arc;

use cuda_sys::CUDA_RESOURCE_DESC;

use super::{Resource, TextureSource};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::order::Access;
use crate::engine::resource::Resource as Tracked;
use crate::kernel::Argument;

/// A handle that kernels use, and the memory that they reach through it.
pub(super) struct Object {
    pub(super) raw: u64,
    /// Destroys the handle after the last launch. It does not keep `memory`, for that would make
    /// the context's queue of cleanups own the context.
    handle: Arc<Tracked>,
    memory: Arc<Tracked>,
}

impl Object {
    /// `rules` says why the driver may refuse the arguments.
    pub(super) fn new(
        source: &TextureSource<'_>,
        rules: &'static str,
        create: impl FnOnce() -> Result<u64>,
        destroy: fn(u64) -> Result<()>,
    ) -> Result<Self> {
        source.ensure_mapped()?;
        let (memory, context) = (source.memory.clone(), source.memory.context());
        // A mapped resource's handle may be revoked.
        let _held = memory.open_scope(Access::Read)?;
        let active = context.enter_relaxed()?;
        context.collect(&active, Cost::Quick);
        let raw = create().map_err(|error| match error.status() {
            Some(Status::InvalidValue) => Error::invalid(rules),
            _ => error,
        })?;
        let cleanup = Cleanup::new(Cost::Quick, move |_| destroy(raw));
        let handle = Arc::new(Tracked::object(context, cleanup.into()));
        Ok(Self {
            raw,
            handle,
            memory,
        })
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        self.handle.context()
    }

    /// `ask` is called with the handle, and the context current.
    pub(super) fn query<R>(&self, ask: impl FnOnce(u64) -> Result<R>) -> Result<R> {
        let _held = self.memory.open_scope(Access::Read)?;
        let _active = self.context().enter()?;
        ask(self.raw)
    }

    /// # Safety
    /// `ask` gives the driver's description of the handle.
    pub(super) unsafe fn resource(
        &self,
        ask: fn(u64) -> Result<CUDA_RESOURCE_DESC>,
    ) -> Result<Resource> {
        // SAFETY: the caller's promise.
        self.query(|raw| unsafe { Resource::from_raw(&ask(raw)?, &self.memory) })
    }

    /// Adds the uses of a launch to an argument.
    pub(super) fn used_by<'a>(&'a self, argument: Argument<'a>, access: Access) -> Argument<'a> {
        argument
            .using(&self.handle, Access::Read)
            .using(&self.memory, access)
    }

    pub(super) fn argument(&self, access: Access) -> Result<Argument<'_>> {
        Ok(self.used_by(Argument::word(self.raw), access))
    }
}
