//! One loaded image: what a library, its module, their functions and their globals share.

use std::sync::{Arc, Mutex};

use super::signature::Signatures;
use crate::context::{Cleanup, Cost, Remnant, Scope};
use crate::memory::Allocation;
use crate::sync::lock;
use crate::{Context, Result};

pub(super) struct Code {
    /// Each launch reads it, which keeps the code loaded without ordering two launches.
    pub(super) allocation: Arc<Allocation>,
    /// Empty unless the driver cannot tell a kernel's parameters.
    pub(super) signatures: Signatures,
}

impl Code {
    /// `unload` runs once: after the last handle and the last launch, or when the context ends.
    pub(super) fn new(
        context: &Arc<Context>,
        signatures: Signatures,
        scope: Scope,
        unload: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Arc<Self> {
        let remnant = Arc::new(Mutex::new(Some(context.at_end(scope, unload))));
        let cleanup = Cleanup::new(Cost::Quick, move || {
            let remnant = lock(&remnant).take();
            remnant.map_or(Ok(()), Remnant::release)
        });
        let allocation = Arc::new(Allocation::new(context.clone(), 0, 0, cleanup.into()));
        Arc::new(Self {
            allocation,
            signatures,
        })
    }

    #[inline]
    pub(super) fn context(&self) -> &Arc<Context> {
        &self.allocation.context
    }
}
