//! The memory behind a multicast object.

use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use super::{Multicast, ensure_primary};
use crate::base::error::{Error, Result};
use crate::base::sync::lock;
use crate::device::Device;
use crate::engine::context::{Finalizer, Lifespan};
use crate::engine::resource::Resource;
use crate::virtual_memory::{AddressRange, PhysicalMemory, ensure_multiple};

pub(super) struct Binding {
    place: Range<usize>,
    memory: Arc<Resource>,
    /// Unbinds, at the latest when the memory's context ends.
    finalizer: Option<Finalizer>,
}

impl Multicast {
    /// Binds these bytes of `memory` at `offset` in the object, for the memory's device. For a
    /// shareable object, it waits until the other processes have added their devices.
    ///
    /// # Errors
    /// [`Error::OutOfBounds`] if the bytes do not fit. [`Error::InvalidArgument`] if an offset or
    /// size is not a multiple of the granularity, something is already bound there, the device is
    /// not in the team, or the team is not yet complete.
    #[doc(alias = "cuMulticastBindMem")]
    pub fn bind(
        &mut self,
        offset: usize,
        memory: &PhysicalMemory,
        bytes: impl RangeBounds<usize>,
    ) -> Result<()> {
        let part = within(bytes, memory.bytes())?;
        self.ensure_fit(memory)?;
        // SAFETY: both handles are alive, and both ranges are checked.
        self.bind_by(offset, memory.resource(), &part, || unsafe {
            call!(cu_multicast_bind_mem(
                self.as_raw(),
                offset,
                memory.as_raw(),
                part.start,
                part.len(),
                0
            ))
        })
    }

    /// Binds mapped bytes of an address range, like [`bind`](Self::bind). They may span several
    /// mappings. The range cannot be unmapped while it is bound.
    #[doc(alias = "cuMulticastBindAddr")]
    pub fn bind_range(
        &mut self,
        offset: usize,
        range: &AddressRange,
        bytes: impl RangeBounds<usize>,
    ) -> Result<()> {
        let part = range.mapped(bytes)?;
        let is_bound = |&(start, memory): &(usize, &PhysicalMemory)| {
            start < part.end && part.start < start + memory.bytes()
        };
        for (_, memory) in range.mappings().filter(is_bound) {
            self.ensure_fit(memory)?;
            if memory.context().device() != range.context().device() {
                return Err(Error::invalid(
                    "the range maps memory of another device; bind that memory itself",
                ));
            }
        }
        let view = range.view::<u8>(part.clone())?;
        // The rule is about the address, and the range's start may be less aligned.
        let part = view.as_raw() as usize..view.as_raw() as usize + part.len();
        // SAFETY: the object is alive, the addresses are mapped, and both ranges are checked.
        self.bind_by(offset, view.span.resource(), &part, || unsafe {
            call!(cu_multicast_bind_addr(
                self.as_raw(),
                offset,
                view.as_raw(),
                part.len(),
                0
            ))
        })
    }

    /// Undoes the binding of `device` that starts at `offset`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if there is none; [`Error::Busy`] while the object has a mapping
    /// or an export. A dropped mapping lasts until its context is synchronized.
    #[doc(alias = "cuMulticastUnbind")]
    pub fn unbind(&mut self, device: Device, offset: usize) -> Result<()> {
        let _hold = self.context().core.hold()?;
        if Arc::strong_count(&self.shared) != 1 {
            let reason = "a mapping or an export still uses the multicast object";
            return Err(Error::Busy { reason });
        }
        let mut bindings = lock(&self.shared.bindings);
        let found = bindings
            .iter()
            .position(|binding| binding.device() == device && binding.place.start == offset);
        let index = found.ok_or_else(|| {
            Error::invalid(format!("no binding of {device} starts at offset {offset}"))
        })?;
        let mut binding = bindings.swap_remove(index);
        let active = binding.memory.context().enter_relaxed()?;
        binding
            .finalizer
            .take()
            .map_or(Ok(()), |unbind| unbind.release(&active))
    }

    fn ensure_fit(&self, memory: &PhysicalMemory) -> Result<()> {
        if self.handle_type().is_some() && memory.options().handle_type().is_none() {
            return Err(Error::invalid(
                "a shareable multicast object binds only shareable memory",
            ));
        }
        Ok(())
    }

    fn bind_by(
        &self,
        offset: usize,
        memory: &Arc<Resource>,
        part: &Range<usize>,
        bind: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _hold = self.context().core.hold()?;
        let _active = memory.context().enter_relaxed()?;
        let device = memory.context().device();
        ensure_primary(memory.context())?;
        self.ensure_usable_by(device)?;
        let place = within(offset..offset.saturating_add(part.len()), self.bytes)?;
        ensure_multiple("an offset", offset, self.granularity)?;
        ensure_multiple("an offset in the memory", part.start, self.granularity)?;
        ensure_multiple("a size", part.len(), self.granularity)?;
        if place.is_empty() {
            return Ok(());
        }
        let mut bindings = lock(&self.shared.bindings);
        bindings.retain(|binding| !binding.memory.context().is_reset());
        let overlaps = |other: &&Binding| {
            other.device() == device
                && other.place.start < place.end
                && place.start < other.place.end
        };
        if let Some(other) = bindings.iter().find(overlaps) {
            return Err(Error::invalid(format!(
                "{device} has bound the bytes {:?} already",
                other.place
            )));
        }
        let object = self.shared.object.upgrade().ok_or(Error::DeviceReset)?;
        bind()?;
        let bytes = place.len();
        // SAFETY: runs once, with the arguments of the binding, and keeps the object until then.
        let unbind = move || unsafe {
            call!(cu_multicast_unbind(
                object.0,
                device.as_raw(),
                offset,
                bytes
            ))
        };
        let finalizer = Some(memory.context().at_end(Lifespan::Process, unbind));
        bindings.push(Binding {
            place,
            memory: memory.clone(),
            finalizer,
        });
        Ok(())
    }
}

fn within(bounds: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match bounds.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match bounds.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    if start <= end && end <= len {
        Ok(start..end)
    } else {
        Err(Error::OutOfBounds {
            range: start..end,
            len,
        })
    }
}

impl Binding {
    fn device(&self) -> Device {
        self.memory.context().device()
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Some(finalizer) = self.finalizer.take() {
            self.memory
                .context()
                .dispose("a multicast binding", move |active| {
                    finalizer.release(active)
                });
        }
    }
}
