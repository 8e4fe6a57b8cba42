//! How a resource ends. No step waits for the device, or queues anything on a stream of the user's.

use std::mem;
use std::sync::Arc;

use cuda_sys::{CUdeviceptr, Driver};

use super::{MemoryKind, Reach, Resource};
use crate::base::error::{Result, log_drop_failure};
use crate::base::sync::{Mutex, into_inner};
use crate::base::{process, user_code};
use crate::engine::allocator::{self, Block, PoolBlock};
use crate::engine::context::{Active, Cleanup, Context};
use crate::engine::order::{Access, History, Use};

#[derive(Default)]
pub(crate) enum Backing {
    /// It is empty, or somebody else frees it.
    #[default]
    Unowned,
    /// From a pool, and so freed in stream order.
    Pool(PoolBlock),
    /// A part of this other resource. It frees nothing itself, and only keeps the other alive.
    Part(Arc<Resource>),
    /// Anything else. The lock only makes the closure `Sync`.
    Cleanup(Mutex<Cleanup>),
}

impl From<Cleanup> for Backing {
    fn from(cleanup: Cleanup) -> Self {
        Self::Cleanup(Mutex::new(cleanup))
    }
}

impl Resource {
    /// An owner lets go: the block is cached, released, or left to those who share it.
    #[inline]
    pub(crate) fn give_up(self: Arc<Self>) -> Result<()> {
        allocator::recycle(self).map_or(Ok(()), Self::give_up_uncached)
    }

    #[inline(never)]
    fn give_up_uncached(self: Arc<Self>) -> Result<()> {
        if self.is_used_by_a_graph() && !process::is_forked() {
            self.leave_to_graphs();
        }
        match Arc::into_inner(self) {
            Some(mut resource) if !matches!(resource.backing, Backing::Unowned) => {
                // On failure the resource stays whole, and its `Drop` postpones or leaks it.
                process::ensure_callable()?;
                resource.take_unreleased().release()
            }
            _ => Ok(()),
        }
    }

    fn leave_to_graphs(self: &Arc<Self>) {
        if let Some(block) = &self.block {
            self.context.allocator.leave_to_graphs(block);
        }
        let capture = self.history().scratch_of.clone();
        if let Some(dropped) = capture.and_then(|dropped| dropped.upgrade()) {
            dropped.add(self);
        }
    }

    pub(crate) fn is_part(&self) -> bool {
        matches!(self.backing, Backing::Part(_))
    }

    pub(crate) fn is_pooled(&self) -> bool {
        match &self.backing {
            Backing::Part(whole) => whole.is_pooled(),
            backing => matches!(backing, Backing::Pool(_)),
        }
    }

    /// Stops counting and releasing memory that the user takes over.
    pub(crate) fn disown(&mut self) {
        self.block = None;
        let is_from_the_driver = self.reach == Reach::Peers || self.kind == MemoryKind::Managed;
        match self.take_backing() {
            Backing::Pool(block) => block.disown(&self.context),
            // Dropping a cleanup only ends its accounting, unless it holds the memory's owner.
            backing if is_from_the_driver => drop(backing),
            backing => mem::forget(backing),
        }
    }

    fn take_unreleased(&mut self) -> Unreleased {
        Unreleased {
            context: self.context.clone(),
            address: self.address,
            bytes: self.bytes,
            backing: self.take_backing(),
            block: self.block.take(),
            history: mem::take(self.history.get_mut()),
        }
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        if !matches!(self.backing, Backing::Unowned) {
            let unreleased = self.take_unreleased();
            user_code::run_drop(move || log_drop_failure("memory", unreleased.release()));
        }
    }
}

/// What is left of a resource that nothing refers to.
struct Unreleased {
    history: History,
    backing: Backing,
    address: CUdeviceptr,
    bytes: usize,
    block: Option<Block>,
    // This field drops last, because the others may hold streams of the context.
    context: Arc<Context>,
}

impl Unreleased {
    fn release(self) -> Result<()> {
        if let Backing::Part(whole) = self.backing {
            whole.history().inherit(&self.history);
            // Only the last part's drop counts as the owner's.
            return if whole.is_shared() {
                Ok(())
            } else {
                whole.give_up()
            };
        }
        // Every early return leaks, because the device may still be using the memory.
        let backing = mem::ManuallyDrop::new(self.backing);
        let active = self.context.enter_relaxed();
        if self.context.is_reset() {
            drop(mem::ManuallyDrop::into_inner(backing));
            return active.map(drop);
        }
        let active = active?;
        if self.history.is_leaked {
            return Ok(());
        }
        if let Some(block) = &self.block {
            self.context.allocator.note_dropped(block);
            Driver::set_usable_bytes(self.address, 0);
        }
        let unfinished = self.history.unfinished(Access::Write);
        let remains = Remains {
            backing: mem::ManuallyDrop::into_inner(backing),
            address: self.address,
            unfinished,
        };
        if self.history.has_untracked_work {
            self.context.release_after_all_work(remains, self.bytes);
            return Ok(());
        }
        remains.release(&self.context, &active)
    }
}

/// What is left to release. It does not keep its context alive, so the context can keep it.
pub(crate) struct Remains {
    pub(crate) backing: Backing,
    address: CUdeviceptr,
    unfinished: Vec<Use>,
}

impl Remains {
    pub(crate) fn release(self, context: &Context, active: &Active<'_>) -> Result<()> {
        match self.backing {
            Backing::Pool(block) => {
                return context.free_after(active, self.unfinished, self.address, block);
            }
            Backing::Cleanup(cleanup) => {
                context.clean_up_after(active, self.unfinished, into_inner(cleanup));
            }
            Backing::Unowned | Backing::Part(_) => {}
        }
        Ok(())
    }
}
