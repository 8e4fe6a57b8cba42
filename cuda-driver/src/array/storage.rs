//! The memory behind an array, which its levels, planes and textures share.

use std::mem;
use std::sync::Arc;

use super::sparse::Residency;
use super::{ArrayDescriptor, ArrayFlags};
use crate::base::error::{Error, Result};
use crate::base::status::Status;
use crate::base::sync::{Mutex, lock};
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::order::{Access, Claim, Claimant};
use crate::engine::resource::{Backing, Resource};
use crate::engine::stream::Stream;
use crate::memory::{BufferRef, Owner};

#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) resource: Arc<Resource>,
    /// For an array that we made without memory.
    pub(super) residency: Option<Arc<Mutex<Residency>>>,
    /// Its memory comes all at once. The flags of a level or a plane need not say so.
    is_deferred: bool,
}

impl Storage {
    /// Memory that `allocation` keeps valid.
    pub(super) fn over(resource: Arc<Resource>) -> Self {
        Self {
            resource,
            residency: None,
            is_deferred: false,
        }
    }

    pub(super) fn unowned(context: Arc<Context>) -> Self {
        Self::over(Arc::new(Resource::object(&context, Backing::Unowned)))
    }

    /// Makes an array of about `bytes` with `create`, to end it with `destroy`.
    pub(super) fn create<H: Copy + Send + 'static>(
        context: &Arc<Context>,
        descriptor: ArrayDescriptor,
        bytes: usize,
        create: impl FnMut() -> Result<H>,
        destroy: impl FnOnce(H) -> Result<()> + Send + 'static,
    ) -> Result<(H, Self)> {
        let active = context.enter_relaxed()?;
        context.collect(&active, Cost::Synchronizing);
        let is_mapped_later = descriptor.flags.intersects(ArrayFlags::MAPPED_LATER);
        let bytes = if is_mapped_later { 0 } else { bytes };
        let handle = context.allocating(&active, bytes, create).map_err(|error| {
            match error.status() {
                Some(Status::InvalidValue) if descriptor.lacks_video_flag() => Error::invalid(format!(
                    "an array of {:?} needs ArrayFlags::VIDEO", descriptor.format
                )),
                Some(Status::InvalidValue) => Error::invalid(format!(
                    "{descriptor:?} is beyond the device's limits, or its shape, format and flags do not go together"
                )),
                _ => error,
            }
        })?;
        let accounted = context.allocator.account(0, bytes);
        let mut storage = Self::unowned(context.clone());
        storage.residency = is_mapped_later.then(Arc::default);
        storage.is_deferred = descriptor.flags.contains(ArrayFlags::DEFERRED_MAPPING);
        let residency = storage.residency.clone();
        storage.end_with(move || {
            destroy(handle)?;
            drop((
                accounted,
                residency.map(|tiles| mem::take(&mut *lock(&tiles))),
            ));
            Ok(())
        })?;
        Ok((handle, storage))
    }

    /// Takes ownership: `destroy` runs after the last user and all work.
    pub(super) fn end_with(
        &mut self,
        destroy: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let destroy = Cleanup::new(Cost::Synchronizing, move |_| destroy());
        self.sole_resource()?.set_backing(destroy.into());
        Ok(())
    }

    /// Waits for all work, and gives ownership up.
    pub(super) fn disown(&mut self) -> Result<()> {
        if self
            .residency
            .as_ref()
            .is_some_and(|tiles| lock(tiles).has_used_a_pool())
        {
            return Err(Error::invalid(
                "an array that was mapped to a pool cannot be given up",
            ));
        }
        self.resource.claim(Claimant::Call, Access::Write)?;
        let resource = self.sole_resource()?;
        if resource.history_mut().is_leaked {
            let reason = "another library's graph uses this array";
            return Err(Error::Busy { reason });
        }
        resource.take_backing();
        Ok(())
    }

    fn sole_resource(&mut self) -> Result<&mut Resource> {
        let reason = "a level, plane, texture, batch or graph still uses this array";
        Arc::get_mut(&mut self.resource).ok_or(Error::Busy { reason })
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        self.resource.context()
    }

    /// Keeps the handle valid for a call outside a submission: a mapped resource's may be revoked.
    pub(crate) fn hold(&self) -> Result<Claim> {
        self.resource.open_scope(Access::Read)
    }

    /// Work on an array whose mapping is still deferred would fault.
    pub(crate) fn ensure_mapped(&self) -> Result<()> {
        let is_bare = |tiles: &Arc<Mutex<Residency>>| lock(tiles).is_empty();
        if self.is_deferred && self.residency.as_ref().is_some_and(is_bare) {
            return Err(Error::invalid("the array has no memory yet; map it first"));
        }
        Ok(())
    }

    /// Orders `stream` around what `f` queues, as a pointer scope does.
    pub(super) fn lend<R>(
        &self,
        stream: &Stream,
        access: Access,
        f: impl FnOnce() -> R,
    ) -> Result<R> {
        // SAFETY: no bytes fit anywhere, and the allocation is shared.
        let mut scope = unsafe { Owner::<u8>::new(self.resource.clone(), 0, 0) };
        let scope = BufferRef::from_span_mut(scope.span_mut());
        match access {
            Access::Read => scope.with_ptr(stream, |_| f()),
            Access::Write => scope.with_ptr_mut(stream, |_| f()),
        }
    }
}
