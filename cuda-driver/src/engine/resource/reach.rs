//! Which contexts can address an allocation.

use super::{Allocation, Backing, Origin};
use crate::base::error::{Error, Result};
use crate::engine::context::Context;

impl Allocation {
    /// Whether kernels and fills of `context` can use its address.
    #[inline]
    pub(crate) fn is_reachable(&self, context: &Context) -> bool {
        *self.context == *context
            || self.bytes == 0
            || self.is_host_visible()
            || self.is_open_to(context)
    }

    /// For device memory of another context. Pools and mappings belong to a device, not to a context.
    #[cold]
    fn is_open_to(&self, context: &Context) -> bool {
        let device = context.device();
        let same_device = self.context.device() == device;
        match (&self.origin, &self.backing) {
            (Origin::Reserved(mappings), _) => mappings.is_open_to(device),
            (Origin::Pool(Some(pool)), _) => same_device || pool.is_open_to(device),
            (Origin::Pool(None), _) => same_device,
            (_, Backing::Pool) => same_device || self.context.is_open_to(context),
            (Origin::Plain | Origin::Exportable, _) => self.context.is_open_to(context),
            (Origin::Other | Origin::Foreign, _) => false,
        }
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
