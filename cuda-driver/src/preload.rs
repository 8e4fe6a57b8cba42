//! Does ahead of time what first uses would do.

use std::sync::Arc;

use crate::base::error::Result;
use crate::engine::context::Context;
use crate::memory::Fill;
use crate::memory::builtin::Builtin;
use crate::region::CopyPieces;

/// # Avoiding stalls on first use
impl Context {
    /// Loads this crate's kernels, and sets up the staging memory for transfers.
    ///
    /// Without this call, the first [fill](crate::Stream::fill), [batch](crate::Stream::copy_batch)
    /// or transfer sets up what it needs, which may wait for all work on the device. If you use
    /// tensors, call `cuda_tensor::preload` instead, which includes this.
    #[doc(alias("warm_up", "warmup"))]
    pub fn preload(self: &Arc<Self>) -> Result<()> {
        Builtin::<Fill>::if_possible(self)?;
        Builtin::<CopyPieces>::if_possible(self)?;
        self.preload_transfers()
    }
}
