//! A reserved range as one allocation, so that streams are ordered on it as on any buffer.

use std::collections::BTreeMap;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, CUmemGenericAllocationHandle};

use super::mappings::Piece;
use super::{Mappings, PhysicalMemory, PhysicalOptions, ensure_multiple};
use crate::base::error::{Error, Recoverable, Result};
use crate::base::status::Status;
use crate::base::sync::into_inner;
use crate::device::Device;
use crate::engine::allocator::Accounted;
use crate::engine::context::{Cleanup, Context, Cost, Lifespan};
use crate::engine::resource::{Backing, Reach, Resource};
use crate::memory::{Owner, byte_len};

pub(crate) struct Reservation<T> {
    /// Starts at the range's start. Its length is up to the type around it.
    pub(crate) owner: Owner<T>,
    /// By offset.
    pub(super) memories: BTreeMap<usize, PhysicalMemory>,
    pub(super) mappings: Arc<Mappings>,
    pub(super) granularity: usize,
}

impl<T> Reservation<T> {
    /// At least `bytes` of addresses, with an empty span. `alignment` and `hint` may be 0.
    pub(crate) fn new(
        context: &Arc<Context>,
        bytes: usize,
        alignment: usize,
        hint: CUdeviceptr,
    ) -> Result<Self> {
        let _active = context.enter_relaxed()?;
        let granularity = PhysicalOptions::new().granularity(context)?.minimum;
        let bytes = byte_len::<u8>(bytes)?.next_multiple_of(granularity);
        let alignment = alignment.max(granularity);
        let start = match bytes {
            0 => 0,
            // SAFETY: the only pointer is the output.
            _ => unsafe { query!(cu_mem_address_reserve(_, bytes, alignment, hint, 0)) }.map_err(|error| {
                match error.status() {
                    Some(Status::OutOfMemory | Status::InvalidValue) => Error::invalid(format!(
                        "the address space has no room for {bytes} bytes aligned to {alignment}: {error}"
                    )),
                    _ => error,
                }
            })?,
        };
        let mappings = Arc::new(Mappings::new(start, bytes, context.device()));
        let mut backing = Backing::Unowned;
        if bytes != 0 {
            let to_release = mappings.clone();
            // SAFETY: runs once, after all work on the range or when the context has ended.
            let finalizer =
                context.at_end(Lifespan::Process, move || unsafe { to_release.release() });
            // The driver may wait for the device before it unmaps.
            backing =
                Cleanup::new(Cost::Synchronizing, move |active| finalizer.release(active)).into();
        }
        let reach = if bytes == 0 {
            Reach::Everywhere
        } else {
            Reach::OwnContext
        };
        let resource = Resource::device_memory(context, start, bytes, reach, backing)
            .with_provider(mappings.clone());
        // SAFETY: the span is empty.
        let owner = unsafe { Owner::new(Arc::new(resource), 0, 0) };
        Ok(Self {
            owner,
            memories: BTreeMap::new(),
            mappings,
            granularity,
        })
    }

    pub(super) fn resource(&self) -> &Arc<Resource> {
        self.owner.span().resource()
    }

    pub(super) fn context(&self) -> &Arc<Context> {
        self.resource().context()
    }

    pub(super) fn map(
        &mut self,
        offset: usize,
        memory: PhysicalMemory,
    ) -> Result<(), Recoverable<PhysicalMemory>> {
        let mapped = memory.context().core.hold().and_then(|_hold| {
            memory.ensure_not_empty("mapped")?;
            if !memory.options().is_on_host() {
                let device = self.context().device();
                device.ensure_can_access(memory.context().device())?;
            }
            let (accounted, options) = (Some(memory.accounted.clone()), memory.options());
            let rdma = options.rdma.then_some((memory.context().device(), options));
            // SAFETY: the hold keeps the handle alive, and owning the memory rules out other mappings.
            unsafe { self.map_raw(offset, memory.as_raw(), memory.bytes(), accounted, rdma) }
        });
        match mapped {
            Ok(()) => drop(self.memories.insert(offset, memory)),
            Err(error) => return Err(Recoverable::new(error, memory)),
        }
        Ok(())
    }

    /// # Safety
    /// As [`Mappings::map`].
    pub(crate) unsafe fn map_raw(
        &mut self,
        offset: usize,
        handle: CUmemGenericAllocationHandle,
        bytes: usize,
        _accounted: Option<Arc<Accounted>>,
        rdma: Option<(crate::device::Device, super::PhysicalOptions)>,
    ) -> Result<()> {
        let active = self.context().enter_relaxed()?;
        ensure_multiple("an offset", offset, self.granularity)?;
        // SAFETY: the caller's promise.
        unsafe {
            self.mappings.map(
                &active,
                offset,
                handle,
                Piece {
                    bytes,
                    rdma,
                    _accounted,
                },
            )
        }
    }

    /// Waits for the work on the range. The caller sees to it that no span reaches the piece later.
    pub(super) fn unmap(&mut self, offset: usize) -> Result<PhysicalMemory> {
        let context = self.context().clone();
        let active = context.enter_relaxed()?;
        let std::collections::btree_map::Entry::Occupied(entry) = self.memories.entry(offset)
        else {
            return Err(Error::invalid(format!(
                "no mapping starts at offset {offset}"
            )));
        };
        self.owner.idle_resource()?;
        // SAFETY: all work on the range is done, and nothing shares it.
        unsafe { self.mappings.unmap(&active, offset) }?;
        Ok(entry.remove())
    }

    pub(super) fn grant_access(&self, device: Device) -> Result<()> {
        let active = self.context().enter_relaxed()?;
        let on_devices = self
            .memories
            .values()
            .filter(|memory| !memory.options().is_on_host());
        let owners = on_devices.map(PhysicalMemory::context);
        owners
            .chain([self.context()])
            .try_for_each(|owner| device.ensure_can_access(owner.device()))?;
        self.mappings.grant(&active, device)
    }

    /// Waits for the work on the range, and releases it without leaving that to a later call.
    pub(super) fn release_now(mut self) -> Result<()> {
        let context = self.context().clone();
        let active = context.enter_relaxed()?;
        match self.owner.idle_resource()?.take_backing() {
            Backing::Cleanup(cleanup) => into_inner(cleanup).run(&active),
            _ => Ok(()),
        }
    }
}
