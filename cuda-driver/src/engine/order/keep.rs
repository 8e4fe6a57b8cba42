//! Host values that queued work refers to.

use std::sync::Arc;

use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::resource::Allocation;

impl Allocation {
    /// Drops `value` once the result is gone, and all work that has listed it as a usage is done.
    pub(crate) fn keeping(context: &Arc<Context>, value: impl Send + 'static) -> Arc<Self> {
        let release = Cleanup::new(Cost::Quick, move || {
            drop(value);
            Ok(())
        });
        Arc::new(Self::new(context.clone(), 0, 0, release.into()))
    }
}
