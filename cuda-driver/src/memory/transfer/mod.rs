//! The transfer engine: copies between buffers and ordinary host memory, or files.
//!
//! The driver stages pageable memory on one thread, at a fraction of the bus's rate. Here a small
//! copy goes through one pinned slot, and a large one is cut into chunks, each of which takes a slot
//! while it is on its way. Worker threads fill and empty the slots, and never call the driver. The
//! caller queues every chunk on the stream that it was given. So a stream that stalls holds up no
//! thread and no other stream, and can keep no more than its share of the slots.

// A type's page lists its methods in the order of the modules, so the basic ones come first.
mod host;

mod file;

mod batch;
mod bus;
mod chunks;
mod cores;
mod large;
mod pipeline;
mod reading;
mod slots;
mod small;
mod streaming;
mod threads;
mod workers;

use std::any::Any;
use std::sync::Arc;

use crate::base::error::Result;
use crate::engine::context::{self, Context};
use crate::engine::stream::Queue;

pub use batch::UploadBatch;
pub(crate) use chunks::Grain;
pub(crate) use host::{HostMemory, bytes_of, copy_on_threads};
pub(crate) use streaming::copy_part;
pub use threads::{set_transfer_threads, transfer_threads};

const UPLOAD: &str = "a copy from a slice or file";
const DOWNLOAD: &str = "a copy to a slice or file";

/// A context's pinned staging memory, which is made on first need.
#[derive(Default)]
struct Staging {
    small: small::SmallSlots,
    large: slots::LargeSlots,
    traffic: bus::Traffic,
}

const _: () = assert!(small::PINNED_BYTES + slots::PINNED_BYTES <= 64 << 20);

impl Staging {
    #[inline]
    fn of(context: &Context) -> &Self {
        let staging: &dyn Any = &**context.staging.get_or_init(|| Box::new(Self::default()));
        staging.downcast_ref().expect("only this module sets it")
    }
}

impl context::Staging for Staging {
    fn stream_closes(&self, _: &Context, queue: &Arc<Queue>) {
        self.small.let_go_of(queue);
    }
}

impl Context {
    /// Pins the 64 MiB of staging memory and starts the [threads](transfer_threads) that copies of
    /// slices and files use. Otherwise the first such copy does that, which is slow and may wait
    /// for running kernels.
    ///
    /// It is not an error if the system refuses to pin the memory, because copies also work without
    /// it.
    pub(crate) fn preload_transfers(&self) -> Result<()> {
        let active = self.enter_relaxed()?;
        let staging = Staging::of(self);
        staging.small.preload(self, &active);
        staging.large.preload(self, &active);
        workers::start(transfer_threads() - 1);
        Ok(())
    }
}
