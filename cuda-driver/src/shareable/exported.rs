//! Keeping alive what another process uses.

use std::any::Any;
use std::fmt;

use crate::base::error::Result;
use crate::engine::context::{Context, Hold};

/// A handle for another process or API, together with the resource that it refers to.
///
/// While this value lives, the resource is not freed, even if its owner is dropped, and a
/// [reset](crate::Device::reset) returns [`Error::Busy`](crate::Error::Busy).
#[must_use = "the handle is valid only while this lives"]
pub struct Exported<H> {
    handle: H,
    // Before the resource, whose drop may end the context and would then wait for this hold.
    _hold: Hold,
    _resource: Box<dyn Any + Send + Sync>,
}

impl<H> Exported<H> {
    /// `resource` owns `context`.
    pub(crate) fn new(
        handle: H,
        context: &Context,
        resource: impl Any + Send + Sync,
    ) -> Result<Self> {
        Ok(Self {
            handle,
            _hold: context.core.hold()?,
            _resource: Box::new(resource),
        })
    }

    /// The handle to send to the other side.
    pub fn handle(&self) -> &H {
        &self.handle
    }
}

impl<H: fmt::Debug> fmt::Debug for Exported<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exported").field(&self.handle).finish()
    }
}
