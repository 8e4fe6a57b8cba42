//! The addresses of a multicast object.

use std::sync::Arc;

use bytemuck::Pod;

use super::{Multicast, ensure_primary};
use crate::base::error::{Error, Result};
use crate::base::sync::into_inner;
use crate::engine::context::{Cleanup, Context, Cost};
use crate::engine::resource::Backing;
use crate::memory::{Owner, block_len, owns_buffer};
use crate::virtual_memory::Reservation;

/// A [`Multicast`] as a kernel's argument. It dereferences to [`BufferRef`](crate::BufferRef).
pub struct MulticastBuffer<T>(Owner<T>);

owns_buffer!(MulticastBuffer, 0);
crate::kernel::buffer_argument!(MulticastBuffer<T>);

impl Multicast {
    /// Maps the object into the context's device, as a buffer of as many elements as fit.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for a device outside the team, and while the team is not complete.
    ///
    /// # Safety
    /// Only `multimem` instructions access the result, never a copy or fill, and only where memory
    /// is bound. The caller orders them with every other access to that memory, and with a reset of
    /// its device.
    #[doc(alias("cuMemMap", "cuMemSetAccess"))]
    pub unsafe fn map<T: Pod>(&self, context: &Arc<Context>) -> Result<MulticastBuffer<T>> {
        let _hold = self.context().core.hold()?;
        let _active = context.enter()?;
        ensure_primary(context)?;
        self.ensure_usable_by(context.device())?;
        let len = self.bytes.checked_div(block_len::<T>(1)?);
        let len = len.ok_or_else(|| Error::invalid("the elements cannot have a size of 0"))?;
        let alignment = self.options.granularity(context)?.recommended;
        let mut reservation = Reservation::new(context, self.bytes, alignment, 0)?;
        // SAFETY: the object is alive and this long, and aliases are the caller's promise.
        unsafe {
            reservation.map_raw(0, self.as_raw(), self.bytes, None, None)?;
            reservation.owner.set_len(len);
        }
        let resource = reservation.owner.sole_resource()?;
        if let Backing::Cleanup(unmap) = resource.take_backing() {
            let (unmap, shared) = (into_inner(unmap), self.shared.clone());
            // The memory stays bound until the work on the mapping is done.
            let unmap = Cleanup::new(Cost::Synchronizing, move |active| {
                unmap.run(active).map(|()| drop(shared))
            });
            resource.set_backing(unmap.into());
        }
        Ok(MulticastBuffer(reservation.owner))
    }
}
