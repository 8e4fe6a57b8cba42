//! The stream-ordered pool behind the free lists. It is our own, so that its settings and its
//! end affect no other library.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cuda_sys::{
    CUdeviceptr, CUevent_wait_flags, CUmemAllocationType, CUmemPool_attribute, CUmemPoolProps,
    CUmemoryPool, CUstream,
};

use super::{Accounted, Allocator};
use crate::base::call::Handle;
use crate::base::error::Result;
use crate::base::sync::lock;
use crate::engine::context::{Context, Scope};
use crate::engine::order::{Access, Record};
use crate::engine::stream::NON_BLOCKING;

/// The release threshold follows the bytes in use in steps of this, to save driver calls.
const THRESHOLD_STEP: usize = 64 << 20;

#[derive(Default)]
struct Ledger {
    /// Pool memory survives a reset, which frees it from this list.
    blocks: HashMap<CUdeviceptr, Accounted>,
    bytes: usize,
    threshold: usize,
}

/// Its methods need its context active.
pub(super) struct Pool {
    raw: Handle<CUmemoryPool>,
    /// Frees blocks that several streams have used, so that none of them waits for the others.
    janitor: Handle<CUstream>,
    ledger: Arc<Mutex<Ledger>>,
}

impl Pool {
    pub(super) fn create(context: &Context) -> Result<Self> {
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: context.device().location(),
            ..Default::default()
        };
        let janitor = context.internal_stream()?;
        // SAFETY: the properties are initialised, and the other pointer is the output.
        let raw = Handle::new(unsafe { query!(cu_mem_pool_create(_, &properties)) }?);
        let ledger = Arc::<Mutex<Ledger>>::default();
        let remaining = ledger.clone();
        // SAFETY: once the context has ended, no handle can use or free these blocks.
        context.at_end(Scope::Process, move || unsafe {
            let blocks = std::mem::take(&mut lock(&remaining).blocks);
            let freed = blocks
                .into_keys()
                .map(|address| call!(cu_mem_free(address)));
            freed
                .fold(Ok(()), Result::and)
                .and(call!(cu_mem_pool_destroy(raw.get())))
        });
        Ok(Self {
            raw,
            janitor,
            ledger,
        })
    }

    pub(super) fn raw(&self) -> CUmemoryPool {
        self.raw.get()
    }

    /// # Safety
    /// `stream` is a live stream of the context, and is not being captured.
    pub(super) unsafe fn allocate(
        &self,
        allocator: &Allocator,
        bytes: usize,
        stream: CUstream,
    ) -> Result<CUdeviceptr> {
        // SAFETY: the caller's promise, and the only pointer is the output.
        let address =
            unsafe { query!(cu_mem_alloc_from_pool_async(_, bytes, self.raw(), stream)) }?;
        let mut ledger = lock(&self.ledger);
        ledger.blocks.insert(address, allocator.account(bytes));
        ledger.bytes += bytes;
        Ok(address)
    }

    /// Frees the block after the work in its record.
    pub(super) fn free(
        &self,
        address: CUdeviceptr,
        record: &mut Record,
        context: &Context,
    ) -> Result<()> {
        let own_stream = record
            .sole_stream()
            .filter(|timeline| *timeline.context == *context);
        let stream = match own_stream {
            Some(timeline) if !timeline.is_in_foreign_capture()? => timeline.raw(),
            _ => {
                for marker in record.markers(Access::Write)? {
                    // SAFETY: the janitor lives as long as the context, which is active.
                    unsafe {
                        marker.block(
                            self.janitor.get(),
                            CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT,
                        )
                    }?;
                }
                self.janitor.get()
            }
        };
        // Struck off first, because the driver may give the address to another thread at once.
        let accounted = self.strike_off(address);
        // SAFETY: the stream comes after all work on the block, and nothing refers to it any more.
        unsafe { call!(cu_mem_free_async(address, stream)) }.inspect_err(|_| {
            let mut ledger = lock(&self.ledger);
            ledger.bytes += accounted.as_ref().map_or(0, |accounted| accounted.bytes);
            ledger
                .blocks
                .extend(accounted.map(|accounted| (address, accounted)));
        })?;
        self.keep_idle(context.allocator.pool_limit())
    }

    pub(super) fn strike_off(&self, address: CUdeviceptr) -> Option<Accounted> {
        let mut ledger = lock(&self.ledger);
        let accounted = ledger.blocks.remove(&address)?;
        ledger.bytes -= accounted.bytes;
        Some(accounted)
    }

    /// Lets the pool keep about `limit` idle bytes. The driver's threshold counts those in use too.
    pub(super) fn keep_idle(&self, limit: usize) -> Result<()> {
        let mut ledger = lock(&self.ledger);
        let wanted = ledger.bytes / THRESHOLD_STEP * THRESHOLD_STEP + limit;
        if wanted != ledger.threshold {
            let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            let mut value = wanted as u64;
            // SAFETY: this attribute is a 64-bit integer.
            unsafe {
                call!(cu_mem_pool_set_attribute(
                    self.raw(),
                    attribute,
                    (&raw mut value).cast()
                ))
            }?;
            ledger.threshold = wanted;
        }
        Ok(())
    }

    /// What the pool has taken from the device and not handed out.
    pub(super) fn idle_bytes(&self) -> Result<usize> {
        let attribute = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        let mut reserved = 0u64;
        // SAFETY: this attribute is a 64-bit integer.
        unsafe {
            call!(cu_mem_pool_get_attribute(
                self.raw(),
                attribute,
                (&raw mut reserved).cast()
            ))
        }?;
        Ok((reserved as usize).saturating_sub(lock(&self.ledger).bytes))
    }

    pub(super) fn trim(&self) -> Result<()> {
        // SAFETY: the pool is alive.
        unsafe { call!(cu_mem_pool_trim_to(self.raw(), 0)) }
    }
}

impl Context {
    /// The pool behind the free lists, if the device has pools. The context must be active.
    pub(crate) fn allocator_pool(&self) -> Result<Option<CUmemoryPool>> {
        Ok(self.allocator.source(self)?.pool.as_ref().map(Pool::raw))
    }

    /// A stream for the crate's own use, which lives as long as the context. That must be active.
    pub(crate) fn internal_stream(&self) -> Result<Handle<CUstream>> {
        // SAFETY: the only pointer is the output, and the stream is destroyed once, at the end.
        unsafe {
            let stream = Handle::new(query!(cu_stream_create(_, NON_BLOCKING))?);
            self.at_end(Scope::Context, move || {
                call!(cu_stream_destroy(stream.get()))
            });
            Ok(stream)
        }
    }
}
