//! One block of memory: the unit that is tracked, cached and freed.

mod reach;

use std::mem;
use std::sync::{Arc, Condvar, Mutex};

use cuda_sys::CUdeviceptr;

use crate::base::call::Handle;
use crate::base::error::{Result, log_drop_failure};
use crate::base::process;
use crate::base::sync::{into_inner, unlocked};
use crate::engine::allocator;
use crate::engine::context::{Cleanup, Context, Relaxed, Remnant};
use crate::engine::order::{Access, Record};
use crate::pool::MemoryPool;
use crate::virtual_memory::Mappings;

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On a device. The host reaches it only by copies.
    Device,
    /// On the host, locked in place so that devices can reach it.
    Pinned,
    /// Moved by the driver to whichever side uses it.
    Managed,
}

/// How an allocation ends.
#[derive(Default)]
pub(crate) enum Backing {
    /// It is empty, or somebody else frees it.
    #[default]
    Unowned,
    /// From the context's pool, and so freed in stream order.
    Pool,
    /// From another pool. The remnant frees it if the context ends first.
    OtherPool(Remnant),
    /// Anything else. The lock only makes the closure `Sync`.
    Cleanup(Mutex<Cleanup>),
}

impl From<Cleanup> for Backing {
    fn from(cleanup: Cleanup) -> Self {
        Self::Cleanup(Mutex::new(cleanup))
    }
}

/// Where device memory came from, which decides who can reach it and how it is exported.
#[derive(Default)]
pub(crate) enum Origin {
    /// Nothing is known beyond its backing.
    #[default]
    Other,
    /// From `cuMemAlloc`, so peer access covers it.
    Plain,
    /// As `Plain`, and the driver's block holds nothing else.
    Exportable,
    /// Adopted from a raw address, or opened from another process.
    Foreign,
    /// From a pool of the user's, or from the device's current one if there is none.
    Pool(Option<MemoryPool>),
    /// A reserved range of addresses, of which only parts may be mapped.
    Reserved(Arc<Mappings>),
}

/// Buffers, graphs and exports share it. It is released after the last of them, and after all
/// work in its record. Anything that queued work uses can be one, with an address of 0.
///
/// Aligned so that threads never contend for two neighbouring allocations.
#[repr(align(64))]
pub(crate) struct Allocation {
    pub(crate) context: Arc<Context>,
    pub(crate) kind: MemoryKind,
    pub(crate) address: CUdeviceptr,
    /// Null unless the host can access it. Its bytes are always initialised.
    pub(crate) host: Handle<*mut u8>,
    /// The whole block, which may be more than its buffer shows.
    pub(crate) bytes: usize,
    pub(crate) backing: Backing,
    pub(crate) origin: Origin,
    /// The stream whose free list may take the block.
    pub(crate) home: Option<u64>,
    pub(crate) record: Mutex<Record>,
    pub(crate) claim_ended: Condvar,
}

impl Allocation {
    pub(crate) fn new(
        context: Arc<Context>,
        address: CUdeviceptr,
        bytes: usize,
        backing: Backing,
    ) -> Self {
        Self {
            context,
            kind: MemoryKind::Device,
            address,
            host: Handle::new(std::ptr::null_mut()),
            bytes,
            backing,
            origin: Origin::Other,
            home: None,
            record: Mutex::default(),
            claim_ended: Condvar::new(),
        }
    }

    pub(crate) fn with_origin(mut self, origin: Origin) -> Self {
        self.origin = origin;
        self
    }

    /// # Safety
    /// `host` is valid for the allocation's bytes, which are initialised, until it is released.
    pub(crate) unsafe fn visible_at(mut self, kind: MemoryKind, host: *mut u8) -> Self {
        self.kind = kind;
        self.host = Handle::new(host);
        self
    }

    #[inline]
    pub(crate) fn is_host_visible(&self) -> bool {
        self.kind != MemoryKind::Device
    }

    /// An owner lets go: the block is cached, released, or left to those who share it.
    #[inline]
    pub(crate) fn give_up(self: Arc<Self>) -> Result<()> {
        match allocator::recycle(self).and_then(Arc::into_inner) {
            Some(mut allocation) => allocation.release(),
            None => Ok(()),
        }
    }

    fn release(&mut self) -> Result<()> {
        if matches!(self.backing, Backing::Unowned) {
            return Ok(());
        }
        // On failure the allocation stays whole, and its `Drop` postpones or leaks it.
        process::ensure_callable()?;
        self.take_remains().release()
    }

    fn take_remains(&mut self) -> Unreleased {
        Unreleased {
            context: self.context.clone(),
            address: self.address,
            backing: mem::take(&mut self.backing),
            record: mem::take(unlocked(&mut self.record)),
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !matches!(self.backing, Backing::Unowned) {
            let remains = self.take_remains();
            process::run_drop(move || log_drop_failure("memory", remains.release()));
        }
    }
}

struct Unreleased {
    context: Arc<Context>,
    address: CUdeviceptr,
    backing: Backing,
    record: Record,
}

impl Unreleased {
    fn release(mut self) -> Result<()> {
        // Every early return leaks, because the device may still be using the memory.
        let backing = mem::ManuallyDrop::new(self.backing);
        let active = self.context.enter();
        if self.context.is_reset() {
            drop(mem::ManuallyDrop::into_inner(backing));
            return active.map(drop);
        }
        let (_active, _relaxed) = (active?, Relaxed::new());
        if self.record.leaked {
            return Ok(());
        }
        if matches!(*backing, Backing::Pool | Backing::OtherPool(_)) {
            if let Backing::OtherPool(remnant) = mem::ManuallyDrop::into_inner(backing) {
                // First, because the driver may give the address to another thread at once.
                remnant.withdraw();
            }
            return self.context.free_to_pool(self.address, &mut self.record);
        }
        let after = self.record.markers(Access::Write)?;
        if let Backing::Cleanup(cleanup) = mem::ManuallyDrop::into_inner(backing) {
            self.context.clean_up_after(after, into_inner(cleanup));
        }
        Ok(())
    }
}
