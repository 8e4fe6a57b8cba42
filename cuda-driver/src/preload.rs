//! Does ahead of time what first uses would do.

use std::sync::Arc;

use crate::base::error::Result;
use crate::engine::context::Context;
use crate::memory::Fill;
use crate::memory::builtin::Builtin;
use crate::region::CopyPieces;

impl Context {
    /// Loads this crate's kernels, and sets up the staging memory for transfers.
    ///
    /// Without it, the first [fill](crate::Stream::fill), [batch](crate::Stream::copy_batch) or
    /// transfer that needs one of these sets it up, which may wait for all work on the device.
    /// With tensors, call `cuda_tensor::preload`, which includes this.
    #[doc(alias("warm_up", "warmup"))]
    pub fn preload(self: &Arc<Self>) -> Result<()> {
        Builtin::<Fill>::if_possible(self)?;
        Builtin::<CopyPieces>::if_possible(self)?;
        self.preload_transfers()
    }
}
