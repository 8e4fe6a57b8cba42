//! Which contexts can address an allocation.

use super::{Allocation, Backing};
use crate::{Context, Error, Result};

impl Allocation {
    /// Whether kernels and fills of `context` can use its address.
    #[inline]
    pub(crate) fn is_reachable(&self, context: &Context) -> bool {
        // A pool belongs to the device, not to a context.
        let pooled_here =
            || matches!(self.backing, Backing::Pool) && self.context.device() == context.device();
        *self.context == *context || self.bytes == 0 || self.is_host_visible() || pooled_here()
    }

    #[inline]
    pub(crate) fn ensure_reachable(&self, context: &Context) -> Result<()> {
        if self.is_reachable(context) {
            Ok(())
        } else if self.context.is_reset() || context.is_reset() {
            Err(Error::DeviceReset)
        } else {
            Err(Error::Unreachable {
                stream: context.device().ordinal(),
                memory: self.context.device().ordinal(),
            })
        }
    }
}
