//! The pinned words behind signals.
//!
//! Pinning is slow, and unpinning waits for the device. So words share pages, the word of a dropped
//! signal goes to the next, and the pages stay pinned until their context ends.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use cuda_sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE, CUdeviceptr};

use crate::base::error::Result;
use crate::base::sync::{Mutex, lock, rank};
use crate::engine::context::{Active, Cleanup, Context, Cost, Lifespan};
use crate::memory::device_address;

/// On a cache line of its own, so that polling one signal does not slow down another.
#[repr(align(64))]
struct Line(AtomicU64);

/// Our own memory, not the driver's, so that the host can end a wait that a reset is behind.
#[repr(align(4096))]
struct Page([Line; 64]);

/// One word of a registered page. A narrow signal is its low half.
#[derive(Clone)]
pub(super) struct Cell {
    page: Arc<Page>,
    index: usize,
    pub(super) address: CUdeviceptr,
}

#[derive(Default)]
struct SpareCells(Mutex<Vec<Cell>, { rank::LEAF }>);

impl Cell {
    /// A cell that nothing uses, and the cleanup that gives it back.
    pub(super) fn take(active: &Active<'_>, context: &Context) -> Result<(Self, Cleanup)> {
        let spare = context.extension(|| Ok(SpareCells::default()))?;
        context.collect(active, Cost::Quick);
        let cell = loop {
            if let Some(cell) = lock(&spare.0).pop() {
                break cell;
            }
            let cells = Self::of_a_new_page(active, context)?;
            lock(&spare.0).extend(cells);
        };
        let returning = cell.clone();
        let give_back = Cleanup::new(Cost::Quick, move |_| {
            lock(&spare.0).push(returning);
            Ok(())
        });
        Ok((cell, give_back))
    }

    fn of_a_new_page(active: &Active<'_>, context: &Context) -> Result<Vec<Self>> {
        let page = Arc::new(Page([const { Line(AtomicU64::new(0)) }; _]));
        let start = |page: &Arc<Page>| Arc::as_ptr(page).cast_mut();
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the page is ours, and the finalizer keeps it until it is unregistered.
        unsafe {
            call!(cu_mem_host_register(
                start(&page).cast(),
                size_of::<Page>(),
                flags
            ))
        }?;
        let kept = page.clone();
        context.at_end(Lifespan::Context, move || {
            // SAFETY: this runs once, after all work of the context and of its peers.
            unsafe { call!(cu_mem_host_unregister(start(&kept).cast())) }
                .inspect_err(|_| std::mem::forget(kept))
        });
        let first = device_address(active, start(&page).cast())?;
        let cell = |index| Self {
            page: page.clone(),
            index,
            address: first + (index * size_of::<Line>()) as u64,
        };
        Ok((0..page.0.len()).map(cell).collect())
    }

    pub(super) fn word(&self) -> &AtomicU64 {
        &self.page.0[self.index].0
    }
}
